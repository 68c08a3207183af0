"""CUDA tensors of this process, read in place by a server. Both run on the simulator."""

import asyncio
import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import cuda_owner
import warpfold
from harness import PATIENCE, Scripted, wait_until
from warpfold import Step, Take
from warpfold._channel import Channel
from warpfold._gpu import driver

X = np.random.default_rng(1).integers(-50, 50, size=(37, 21)).astype(np.float32)


@pytest.fixture(scope="module")
def simulator(build):
    if not (build / "sim").is_dir():
        pytest.skip("the simulator is not built")
    ctypes.CDLL(str(build / "sim" / "libcuda.so.1"))  # The client then finds it by its name.
    return {"LD_LIBRARY_PATH": str(build / "sim")}


@pytest.fixture(scope="module")
def start(start_server, simulator):
    return lambda **options: start_server(
        "--allow-cuda-ipc", device="cuda", variables=simulator, **options
    )


@pytest.fixture(scope="module")
def server(start):
    return start()


@pytest.fixture(autouse=True)
def no_memory_is_freed_early_or_kept(simulator):
    yield
    wait_until(lambda: not allocations())
    faults, cuda_owner.faults[:] = list(cuda_owner.faults), []
    assert not faults


def allocations():
    gc.collect()  # An exception's frames can hold a tensor in a cycle.
    return len(cuda_owner.live)


@pytest.fixture
def mappings(monkeypatch):
    """Every MapGpuMemory call that is made."""
    calls, lasting_call = [], Channel.lasting_call

    def noting(*arguments):
        calls.append(lasting_call(*arguments))
        return calls[-1]

    monkeypatch.setattr(Channel, "lasting_call", noting)
    return calls


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[1:, 3:],
        lambda x: x.T,
        lambda x: x[::-1, ::-2],
        lambda x: x[-1:, -1:],
        lambda x: np.broadcast_to(x[5], (3, 21)),
        lambda x: x[:0],
    ],
    ids=["whole", "odd offset", "transposed", "reversed", "last element", "broadcast", "empty"],
)
def test_a_view_is_read_in_place(client, view):
    x = cuda_owner.tensor(X).view(view)
    assert_array_equal(client.reduce("sum", x, axes=1), view(X).sum(1))


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16])
def test_narrow_elements_at_both_ends_of_an_allocation(client, dtype):
    values = np.arange(101).astype(dtype)
    x = cuda_owner.tensor(values)
    for part in (slice(None), slice(1, None), slice(3), slice(-3, None)):
        greatest = client.reduce("max", x[part])
        assert (greatest.dtype, greatest) == (dtype, values[part][-1])


def test_a_view_that_leaves_its_allocation_is_refused(client):
    x = cuda_owner.tensor(X.ravel())
    with pytest.raises(warpfold.InvalidArgumentError, match="region"):
        client.reduce("sum", x.view(lambda host: as_strided(host[1:], host.shape)))
    assert client.reduce("sum", x) == X.sum()


def test_it_goes_wherever_an_input_does(client):
    x, ids = cuda_owner.tensor(X), cuda_owner.tensor(np.arange(37) % 3)
    resident = client.put(x.view(np.transpose), capacity=22)
    resident.append(x[:, 0])
    assert_array_equal(resident.numpy(), [*X.T, X[:, 0]])
    assert_array_equal(resident.take(ids[:3]), X.T[:3])
    grouped = [X[k::3, 0].sum() for k in range(3)]
    assert_array_equal(client.reduce("sum", x[:, 0], groups=ids), grouped)
    assert_array_equal(client.reduce("dot", iter([X[:9], X[9:]]), x[0], axes=1), X @ X[0])
    assert_array_equal(client.search(x, x[4], k=2)[1], np.argsort(-X @ X[4], stable=True)[:2])
    explained = client.explain("sum", x.view(np.transpose), axes=1)
    assert explained.strategy == client.explain("sum", X, axes=0).strategy

    total = client.running("total", "sum")
    total.feed(x)
    _, rows, sums = client.batch([total.step(x), Take(x, ids[1:3]), Step("sum", x, axes=1)])
    assert total.read() == 2 * X.sum()
    assert_array_equal(rows, X[1:3])
    assert_array_equal(sums, X.sum(1))


def test_each_call_waits_for_the_owners_pending_work(client):
    x = client.share(cuda_owner.tensor(X))
    step = Step("sum", x)
    assert client.reduce("sum", x.fill(1)) == X.size
    x.fill(2)
    assert client.batch([step]) == [2 * X.size]
    assert_array_equal(client.put(x.fill(3)).numpy(), np.full_like(X, 3))


def test_the_wait_for_pending_work_ends_at_the_timeout(client, monkeypatch):
    monkeypatch.setattr(driver.Event, "is_done", lambda _: False)
    with pytest.raises(warpfold.DeadlineExceededError, match="pending work"):
        client.reduce("sum", cuda_owner.tensor(X), timeout=0.05)


def test_a_tensor_is_unmapped_by_the_time_its_call_returns(client, mappings):
    client.reduce("sum", cuda_owner.tensor(X))
    assert not cuda_owner.live
    with pytest.raises(warpfold.InvalidArgumentError):
        client.reduce("no_such_operation", cuda_owner.tensor(X))
    assert [call.ended.done() for call in mappings] == [True, True]


def test_share_keeps_one_mapping_for_a_tensor_and_its_views(client, mappings):
    x = cuda_owner.tensor(X)
    top, bottom = client.share(x[:9]), client.share(x[9:])
    assert client.batch([Step("sum", top), Step("sum", x)]) == [X[:9].sum(), X.sum()]
    client.unshare(top)
    with pytest.raises(ValueError, match="does not share"):
        client.unshare(top)
    assert client.reduce("sum", bottom[1:]) == X[10:].sum()
    assert [call.ended.done() for call in mappings] == [False]
    client.unshare(bottom[1])
    assert [call.ended.done() for call in mappings] == [True]


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "collected"])
def test_a_shared_tensor_is_held_as_long_as_its_client(server, closed):
    client = warpfold.Client(server.address)
    client.share(cuda_owner.tensor(X))
    assert allocations() == 1
    if closed:
        client.close()
        assert not cuda_owner.live
    del client
    wait_until(lambda: not allocations())


def test_threads_and_tasks_read_one_allocation_at_once(server, client):
    x = cuda_owner.tensor(X)
    with ThreadPoolExecutor(4) as threads:
        sums = list(threads.map(lambda row: client.reduce("sum", x[row]), range(len(X))))
    assert_array_equal(sums, X.sum(1))

    async def main():
        async with warpfold.aio.Client(server.address) as client:
            await client.share(x)
            sums = await asyncio.gather(*(client.reduce("sum", x[row]) for row in range(8)))
            await client.unshare(x)
            return sums

    assert_array_equal(asyncio.run(main()), X[:8].sum(1))


def test_a_batch_maps_its_allocations_a_few_at_a_time(client, mappings, monkeypatch):
    open_at_once, lasting_call = [], Channel.lasting_call

    def counting(*arguments):
        open_at_once.append(1 + sum(not call.ended.done() for call in mappings))
        return lasting_call(*arguments)

    monkeypatch.setattr(Channel, "lasting_call", counting)
    steps = [Step("sum", cuda_owner.tensor([n, n], np.float32)) for n in range(40)]
    assert client.batch(steps) == list(range(0, 80, 2))
    assert max(open_at_once) == 32


def time_out(address, x, *, share):
    client = warpfold.Client(address)
    client.reduce("sum", client.share(x) if share else x)
    yield
    with pytest.raises(warpfold.DeadlineExceededError):
        client.reduce("sum", x, timeout=0.1)
    if share:
        client.unshare(x)


def interrupt(address, x, *, share):
    client = warpfold.Client(address)
    client.reduce("sum", client.share(x) if share else x)
    yield
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        client.reduce("sum", x)


def cancel(address, x, *, share):
    client = warpfold.aio.Client(address)
    asyncio.run(client.reduce("sum", asyncio.run(client.share(x)) if share else x))
    yield
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(client.reduce("sum", x), 0.1))


@pytest.mark.parametrize("share", [False, True], ids=["while mapping", "while reading"])
@pytest.mark.parametrize("give_up", [time_out, interrupt, cancel])
def test_a_tensor_is_held_after_its_caller_gives_up(server, give_up, share):
    caller = give_up(server.address, cuda_owner.tensor(X), share=share)
    next(caller)
    with frozen(server):
        assert list(caller) == []
        assert allocations() == 1
    wait_until(lambda: not allocations())


def test_a_shared_tensor_is_mapped_again_after_a_timeout_and_a_restart(start, mappings):
    server = start()
    with warpfold.Client(server.address) as client:
        x = client.share(cuda_owner.tensor(X))
        assert client.reduce("sum", x) == X.sum()
        with frozen(server), pytest.raises(warpfold.DeadlineExceededError):
            client.reduce("sum", x, timeout=0.1)
        assert client.batch([Step("sum", x)]) == [X.sum()]
        server.kill()
        start(address=server.address)
        assert_array_equal(client.put(x).numpy(), X)
        assert [call.ended.done() for call in mappings] == [True, True, False]


OWNER = """
import sys, numpy, cuda_owner, warpfold
client = warpfold.Client(sys.argv[1])
x = client.share(cuda_owner.tensor(numpy.ones(1 << 16, numpy.float32)))
while True:
    print(client.reduce("sum", x), flush=True)
"""


def test_an_owner_that_dies_in_mid_call_does_not_harm_the_server(server, client, simulator):
    resident = client.put(X)
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, server.address],
        cwd=Path(__file__).parent,
        env=os.environ | simulator,
        stdout=subprocess.PIPE,
    ) as owner:
        try:
            assert [float(owner.stdout.readline()) for _ in range(3)] == [1 << 16] * 3
        finally:
            owner.kill()
    owner.wait(PATIENCE)
    assert client.reduce("sum", cuda_owner.tensor(X)) == client.reduce("sum", resident) == X.sum()


def test_a_stale_handle_is_refused(client, monkeypatch):
    freed = cuda_owner.tensor(X)
    stale = driver.ipc_handle(driver.allocation_at(*cuda_owner.live))
    del freed
    with monkeypatch.context() as patch:
        patch.setattr(driver, "ipc_handle", lambda _: stale)
        with pytest.raises(warpfold.FailedPreconditionError, match="cannot read this GPU tensor"):
            client.reduce("sum", cuda_owner.tensor(X))
    assert client.reduce("sum", cuda_owner.tensor(X)) == X.sum()


def test_memory_that_cannot_be_exported_gets_advice(client, monkeypatch):
    with pytest.raises(TypeError, match=r"cudaMallocAsync pool.*\.cpu\(\)"):
        client.reduce("sum", cuda_owner.tensor(X, pooled=True))
    # The simulator has neither of these kinds.
    plain = driver.Allocation(context=1, id=1, managed=0, device=0, exportable=0, start=1, pool=0)
    for kind, advice in ((plain, "expandable_segments"), (plain._replace(managed=1), "managed")):
        monkeypatch.setattr(driver, "allocation_at", lambda _, kind=kind: kind)
        with pytest.raises(TypeError, match=advice):
            client.share(cuda_owner.tensor(X))


def test_a_server_that_cannot_map_it_gets_advice(tight):
    with pytest.raises(warpfold.PermissionDeniedError, match=r"--allow-cuda-ipc.*\.cpu\(\)"):
        tight.reduce("sum", cuda_owner.tensor(X))
    older = Scripted(lambda context: context.abort(grpc.StatusCode.UNIMPLEMENTED, ""))
    with contextlib.closing(older), warpfold.Client(older.address) as client:
        with pytest.raises(warpfold.FailedPreconditionError, match="too old"):
            client.reduce("sum", cuda_owner.tensor(X))
    assert older.calls == ["MapGpuMemory"]


def test_it_must_be_a_whole_input(client):
    x = cuda_owner.tensor(X)
    for parts in ([x, x], iter([x, x])):
        with pytest.raises(TypeError, match="must be a whole input"):
            client.reduce("sum", parts)
    with pytest.raises(TypeError, match="see shared_array"):
        client.share(X)
