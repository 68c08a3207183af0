"""Every feature once, on two simulated CUDA devices, with few kernels: each is slow to build."""

import asyncio

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from cluster import two_workers
from warpfold import Add, Discard, Running, Shard, Step, Store

OPS = ["var", "argmax"]
X = np.random.default_rng(1).integers(-50, 50, size=(96, 64)).astype(np.float32)


@pytest.fixture(scope="module")
def server(start_server, build):
    if not (build / "sim").is_dir():
        pytest.skip("the simulator is not built")
    variables = {"LD_LIBRARY_PATH": str(build / "sim"), "WARPFOLD_SIM_DEVICES": "2"}
    flags = ["--allow-shared-memory", "--max-message-bytes", "16384"]
    return start_server(*flags, device="cuda", variables=variables)


def check(results):
    assert_allclose(results[0], X.var(0, dtype=np.float64), rtol=2**-23)
    assert_array_equal(results[1], X.argmax(0))


def test_inputs_and_results_cross_between_devices(client):
    assert [device.name for device in client.info().devices] == ["cuda:0", "cuda:1"]
    x, query = client.put(X, device="cuda:1"), client.put(X[0], device="cuda:0")
    scores = client.reduce("dot", x[::-2], query, axes=1, store=True)
    moved = client.reduce("dot", x[::-2], X[0], axes=1, to=Store(device="cuda:0"))
    assert (scores.device, moved.device) == ("cuda:1", "cuda:0")
    client.reduce("dot", x[::-2], query, axes=1, to=Add(moved))
    assert_array_equal([2 * scores.numpy(), moved.numpy()], [2 * X[::-2] @ X[0]] * 2)
    assert client.explain("sum", x, axes=1, strategy="warp").strategy == "warp"


def test_writes_and_appends(client):
    t = client.put(np.zeros_like(X[:90]), device="cuda:1", capacity=96, ttl=1000)
    t.append(X[90:], if_version=t.version)
    t[:90] = X[:90]
    assert_array_equal(t.numpy(), X)
    assert_array_equal(t[::-1].numpy(), X[::-1])


def test_streams_and_shared_memory(client):
    shared = client.shared_array(X.shape, X.dtype)
    shared[:] = X
    for x in (X, iter(np.split(X, 3)), shared):
        check(client.reduce(OPS, x, axes=0))
    assert_array_equal(client.reduce("sum", X, axes=()), X)


def test_states_move_between_the_devices_and_a_cpu(client, tight):
    top = client.reduce(OPS, client.put(X[:48], device="cuda:1"), axes=0, partial=True)
    bottom = tight.reduce(OPS, X[48:], axes=0, shard=Shard((48, 0)), partial=True)
    check(client.reduce(OPS, states=[top, bottom]))
    check(tight.reduce(OPS, states=[top, bottom]))


def test_a_running_state_is_fed_from_both_devices(client):
    for block, device in zip(np.split(X, 2), ["cuda:0", "cuda:1"], strict=True):
        client.reduce(OPS, client.put(block, device=device), axes=0, running="r", to=Discard())
    check(client.reduce(OPS, running=Running("r", reset=True)))


def test_an_asynchronous_batch_spans_both_devices(server, client):
    async def main():
        async with warpfold.aio.Client(server.address) as client:
            t0, t1 = [await client.put(X[:64], device=f"cuda:{n}") for n in range(2)]
            first = Step("dot", t0, np.ones(64, np.float32), axes=1, to=Discard())
            return await client.batch([first, Step("dot", t1, first, axes=1)])

    assert_array_equal(asyncio.run(main())[1], X[:64] @ X[:64].sum(1))


def test_dask(server, tight_server):
    servers = [server.address, tight_server.address]
    lazy = warpfold.dask.reduce(OPS, da.from_array(X, (24, 64)), axes=0, servers=servers)
    with two_workers() as cluster:
        check(dask.compute(*lazy, scheduler=cluster))
