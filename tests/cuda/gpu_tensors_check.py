"""Checks on a real GPU that the server reads other processes' CUDA tensors in place.

    python gpu_tensors_check.py PATH/TO/warpfold-server

It needs PyTorch and the package warpfold, and also tries CuPy and JAX if they are installed. It
starts a server of its own on loopback. Each check prints a line, and a failure stops no other.
"""

import asyncio
import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from warpfold._gpu import driver
from warpfold.v1 import store_pb2

CALL_SECONDS = 15
SHARED_SPEED_AIM = 0.9
# The driver rounds a smaller allocation up, and may put it in one block with others.
WHOLE_BLOCKS = 32 << 20

# Each of these programs gets the server's address.
REDUCE_ONCE = """
import sys, torch, warpfold
try:
    print(warpfold.Client(sys.argv[1], timeout=15).reduce("sum", torch.ones(9, device="cuda")))
except TypeError as error:
    print(error)
"""
REDUCE_UNTIL_KILLED = """
import sys, torch, warpfold
x = torch.ones(1 << 26, device="cuda")
sys.stdin.readline()
client = warpfold.Client(sys.argv[1], timeout=15)
client.share(x)
while True:
    client.reduce("sum", x.expand(256, -1), map="sin(x)")
    print("called", flush=True)
"""

CHECKS: list[Callable[[SimpleNamespace], str | None]] = []


def check(function):
    CHECKS.append(function)
    return function


class Skipped(Exception):
    pass


@contextlib.contextmanager
def raises(kind, words=""):
    caught = SimpleNamespace()
    try:
        yield caught
    except kind as error:
        assert words in str(error), error
        caught.message = str(error)
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def optional(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Skipped(f"{name} is not installed") from None


def small_integers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-8, 9, shape, device="cuda", dtype=torch.float32).to(dtype)


@contextlib.contextmanager
def own_allocation(size):
    """The address of exactly so many bytes, which PyTorch's allocator would round up."""
    cuda, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    torch.cuda.synchronize()  # This makes the context current.
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
    try:
        yield address.value
    finally:
        torch.cuda.synchronize()
        assert cuda.cuMemFree_v2(address) == 0


def bytes_at(address, size):
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def median_seconds(calls, rounds):
    """Takes the calls in turn, so that each meets the same noise."""
    times = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


@check
def views_at_odd_offsets(rig):
    x = small_integers(301, 257)
    for view in (x, x[1:, 3:], x.T, x[::3, 1::2].T, x[5, 1:].expand(4, -1), x.flatten()[7:][None]):
        assert_array_equal(rig.client.reduce("sum", view, axes=1), view.sum(1).cpu())


@check
def narrow_types(rig):
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.bool):
        x = small_integers(10_001, dtype=dtype)[1:]
        assert rig.client.reduce("sum", x, out_dtype=np.float64) == x.double().sum().item(), dtype
    x = torch.randn(64, 33, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    assert torch.equal(rig.client.reduce("max", x, axes=0, as_torch=True), x.amax(0).cpu())


@check
def the_very_end_of_an_allocation(rig):
    for size in (1001, WHOLE_BLOCKS):
        with own_allocation(size) as address:
            whole = bytes_at(address, size).random_()
            for view in (whole, whole[-1:], whole[-333:], whole[:19]):
                assert rig.client.reduce("sum", view) == view.sum().item(), (size, len(view))


@check
def a_view_that_leaves_its_allocation(rig):
    with own_allocation(WHOLE_BLOCKS) as address, raises(warpfold.InvalidArgumentError) as caught:
        rig.client.reduce("sum", bytes_at(address + 1, WHOLE_BLOCKS))
    return caught.message


@check
def pending_work_on_a_side_stream(rig):
    x = torch.zeros(1 << 20, device="cuda")
    rig.client.share(x)  # A call is then quick enough to overtake the work, if it does not wait.
    assert rig.client.reduce("sum", x) == 0
    for value, stream in enumerate((torch.cuda.Stream(), torch.cuda.default_stream()), 1):
        with torch.cuda.stream(stream):
            step = warpfold.Step("sum", x)
            for call in (lambda: rig.client.reduce("sum", x), lambda s=step: rig.client.batch([s])):
                x.zero_()
                torch.cuda._sleep(200_000_000)
                x.fill_(value)
                assert np.ravel(call())[0] == value * len(x)
    torch.cuda._sleep(500_000_000)
    with raises(warpfold.DeadlineExceededError, "pending work"):
        rig.client.reduce("sum", x, timeout=0.02)
    torch.cuda.synchronize()
    rig.client.unshare(x)


@check
def every_kind_of_call(rig):
    client, x = rig.client, small_integers(500, 64)
    ids = torch.arange(500, device="cuda") % 7
    resident = client.put(x.T)
    assert_array_equal(resident.numpy(), x.T.cpu())
    resident.drop()
    sums = torch.zeros(7, 64, device="cuda").index_add_(0, ids, x)
    assert_array_equal(client.reduce("sum", x, axes=0, groups=ids), sums.cpu())
    scores, _ = client.search(x, x[:3], k=5)
    assert_array_equal(scores, (x[:3].double() @ x.double().T).topk(5).values.cpu())

    async def at_once():
        async with warpfold.aio.Client(rig.address, timeout=CALL_SECONDS) as other:
            return await asyncio.gather(*(other.reduce("sum", row) for row in x[:8]))

    assert_array_equal(asyncio.run(at_once()), x[:8].sum(1).cpu())


@check
def tensors_are_held_only_while_they_are_mapped(rig):
    gc.collect()
    before = torch.cuda.memory_allocated()
    rig.client.reduce("sum", torch.ones(1 << 22, device="cuda"))
    assert torch.cuda.memory_allocated() == before
    with warpfold.Client(rig.address, timeout=CALL_SECONDS) as other:
        other.share(torch.ones(1 << 22, device="cuda"))
        assert torch.cuda.memory_allocated() > before
    assert torch.cuda.memory_allocated() == before


@check
def activations(rig):
    layers = torch.nn.Linear(64, 256), torch.nn.ReLU(inplace=True), torch.nn.Linear(256, 8)
    model, batches = torch.nn.Sequential(*layers).cuda(), torch.randn(4, 32, 64, device="cuda")
    with warpfold.Activations(rig.client, model, "max_abs", channel_axis=-1) as seen:
        outputs = torch.cat([model(batch) for batch in batches])
        (seconds,) = median_seconds([lambda: model(batches[0])], 5)
        greatest = seen.read(as_torch=True)
    assert list(greatest) == ["0", "1", "2"]
    assert torch.equal(greatest["2"], outputs.abs().amax(0).cpu())
    return f"{seconds / len(layers) * 1e3:.2f} ms for each layer"


@check
def cupy_arrays(rig):
    cupy = optional("cupy")
    x = cupy.asarray(np.arange(77 * 33, dtype=np.float32).reshape(77, 33) % 17)
    for view in (x, x[::-1, 1:], x.T):
        assert_array_equal(rig.client.reduce("sum", view, axes=1), view.get().sum(1))
    managed = cupy.ndarray(8, cupy.float32, cupy.cuda.malloc_managed(32))
    with raises(TypeError, "managed memory"):
        rig.client.reduce("sum", managed)


@check
def jax_arrays(rig):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = optional("jax")
    if jax.default_backend() != "gpu":
        raise Skipped("JAX has no GPU")
    host = np.arange(77 * 33, dtype=np.float32).reshape(77, 33)
    assert_allclose(rig.client.reduce("sum", jax.numpy.asarray(host) + 1, axes=1), host.sum(1) + 33)


@check
def memory_that_cannot_be_exported(rig):
    for setting, child in rig.other_allocators.items():
        output, _ = child.communicate(timeout=CALL_SECONDS)
        assert f"take {setting} out of" in output, output


@check
def the_speed_of_a_sum_of_1_gib(rig):
    client = rig.client
    shared, plain = client.share(small_integers(1 << 28)), small_integers(1 << 28)
    resident = client.put(shared)
    try:
        assert client.reduce("sum", shared) == shared.sum(dtype=torch.float64).item()
        calls = [lambda x=x: client.reduce("sum", x) for x in (resident, shared, plain)]
        seconds = median_seconds(calls[:2], 200) + median_seconds(calls[2:], 20)
        kernels = [client.reduce("sum", x, report=True)[1].seconds for x in (resident, shared)]
    finally:
        client.unshare(shared)
        resident.drop()
    speed = seconds[0] / seconds[1]
    return (
        "resident {:.3f} ms, shared {:.3f} ms, mapped for one call {:.3f} ms".format(
            *(1e3 * one for one in seconds)
        )
        + f" (kernels {1e3 * kernels[0].kernel:.3f} and {1e3 * kernels[1].kernel:.3f} ms); "
        f"shared runs at {speed:.2f} of resident, {'at' if speed >= SHARED_SPEED_AIM else 'UNDER'} "
        f"the aim of {SHARED_SPEED_AIM}"
    )


# The last two could harm the server, and with it every later check.


@check
def a_stale_handle(rig):
    with own_allocation(WHOLE_BLOCKS) as address:
        allocation = driver.allocation_at(address)
        uuid, stale = driver.device_uuid(allocation), driver.ipc_handle(allocation)
    with grpc.insecure_channel(rig.address) as channel:
        call = channel.stream_stream("/warpfold.v1.WarpfoldService/MapGpuMemory")
        request = store_pb2.MapGpuMemoryRequest(device_uuid=uuid, handle=stale)
        with raises(grpc.RpcError, "FAILED_PRECONDITION"):
            list(call(iter([request.SerializeToString()]), timeout=CALL_SECONDS))
    assert rig.client.reduce("sum", torch.ones(9, device="cuda")) == 9


@check
def an_owner_that_dies_in_mid_call(rig):
    resident = rig.client.put(np.arange(9, dtype=np.float32))
    owner = rig.doomed_owner
    print(file=owner.stdin, flush=True)
    assert owner.stdout.readline() == "called\n"
    start = time.monotonic()
    assert owner.stdout.readline() == "called\n"
    seconds = time.monotonic() - start
    time.sleep(seconds / 3)
    owner.kill()
    owner.wait()
    time.sleep(seconds + 0.5)
    assert rig.client.health()
    assert rig.client.reduce("sum", resident) == 36
    assert rig.client.reduce("sum", torch.ones(9, device="cuda")) == 9
    return f"its calls took {seconds * 1e3:.0f} ms"


@contextlib.contextmanager
def process(*command, variables=None, **options):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("WARPFOLD_")}
    with subprocess.Popen(
        command, env=inherited | (variables or {}), text=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def address_of(server, log):
    give_up = time.monotonic() + 2 * CALL_SECONDS
    while not (found := re.search(r"listening on (\S+)\n", log.read_text())):
        if server.poll() is not None or time.monotonic() > give_up:
            sys.exit(f"the server did not start:\n{log.read_text()}")
        time.sleep(0.02)
    return found[1]


def run(one, rig):
    """True unless it fails."""
    name, start = one.__name__.replace("_", " "), time.monotonic()
    # If it hangs, this shows where.
    faulthandler.dump_traceback_later(2 * CALL_SECONDS)
    try:
        verdict, note = "ok", one(rig)
    except Skipped as reason:
        verdict, note = "skipped", reason
    except Exception:
        verdict, note = "FAILED", "\n" + traceback.format_exc()
    faulthandler.cancel_dump_traceback_later()
    seconds = time.monotonic() - start
    print(f"{verdict:7} {seconds:4.1f} s  {name}{f': {note}' if note else ''}", flush=True)
    return verdict != "FAILED"


def main(program):
    with contextlib.ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        flags = [
            "--device",
            "cuda",
            "--allow-cuda-ipc",
            "--listen",
            "127.0.0.1:0",
            "--metrics-listen",
            "off",
        ]
        output = stack.enter_context(log.open("w"))
        address = address_of(stack.enter_context(process(program, *flags, stderr=output)), log)

        def python(code, **variables):
            command = sys.executable, "-c", code, address
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            return stack.enter_context(process(*command, variables=variables, **pipes))

        # The other processes start now, since importing PyTorch takes seconds.
        rig = SimpleNamespace(
            address=address,
            client=stack.enter_context(warpfold.Client(address, timeout=CALL_SECONDS)),
            doomed_owner=python(REDUCE_UNTIL_KILLED),
            other_allocators={
                setting: python(REDUCE_ONCE, PYTORCH_CUDA_ALLOC_CONF=setting)
                for setting in ("expandable_segments:True", "backend:cudaMallocAsync")
            },
        )
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
        torch.manual_seed(1)
        if all([run(one, rig) for one in CHECKS]):
            return 0
        print("The server's log ends:", *log.read_text().splitlines()[-20:], sep="\n")
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
