"""The first call after a server has restarted works."""

import asyncio
import contextlib
import inspect
import time

import dask.array as da
import grpc
import numpy as np
import pytest

import warpfold
from harness import Scripted
from warpfold import Step

# Each gives 3. The clients have no retries, and most of these would not be retried anyway.
CALLS = {
    "read": lambda c: c.reduce("sum", [1, 2]),
    "write": lambda c: c.reduce("sum", [1, 2], running="r"),
    "stream": lambda c: c.reduce("sum", iter([[1], [2]])),
}


async def finished(value):
    return await value if inspect.isawaitable(value) else value


@pytest.fixture
def restarting(start_server):
    class Restarting:
        def __init__(self):
            self.server = start_server("--allow-shared-memory")
            self.address = self.server.address

        def stop(self):
            self.server.kill()

        def start(self, *flags):
            self.server = start_server(*flags, address=self.address)

    restarting = Restarting()
    yield restarting
    restarting.stop()


@pytest.mark.parametrize("failed_calls", [0, 3])
@pytest.mark.parametrize("kind", [warpfold.Client, warpfold.aio.Client], ids=["blocking", "aio"])
def test_the_next_call_works(restarting, kind, failed_calls):
    async def restart(client):
        restarting.stop()
        for _ in range(failed_calls):
            with pytest.raises(warpfold.UnavailableError):
                await finished(client.info())
        restarting.start()

    async def main():
        client = kind(restarting.address, retries=0)
        assert await finished(client.health())
        for name, call in CALLS.items():
            await restart(client)
            assert await finished(call(client)) == 3, name
        await restart(client)
        assert await finished(client.health())
        await finished(client.close())

    asyncio.run(main())


def test_a_write_works_with_the_default_retries(restarting):
    with warpfold.Client(restarting.address) as client:
        client.put(1)
        restarting.stop()
        restarting.start()
        assert client.put([1, 2]).shape == (2,)


def test_a_write_works_before_another_thread_has_seen_its_own_failure(restarting):
    with warpfold.Client(restarting.address) as client:
        client.put(1)
        restarting.stop()
        with client._session.first.channel.connections.for_one_call() as channel:
            for _ in range(2):  # The first finds the connection closed, and the second is refused.
                with pytest.raises(grpc.RpcError):
                    channel.unary_unary("/warpfold.v1.WarpfoldService/GetInfo")(b"")
            restarting.start()
            assert client.put([1, 2]).shape == (2,)


def test_failed_connections_are_closed(restarting):
    restarting.stop()
    with warpfold.Client(restarting.address) as client:
        assert not any(client.health() for _ in range(20))
        assert not client._session.first.channel.connections._calls


@pytest.mark.parametrize("flags", [["--allow-shared-memory"], []], ids=["allowed", "not allowed"])
def test_shared_arrays_are_sent_once_the_server_has_lost_them(restarting, flags):
    calls = [
        lambda x: client.reduce("sum", x),
        lambda x: client.put(x).numpy().sum(),
        lambda x: client.reduce("dot", iter([np.ones((1, 3))]), x),
        lambda x: client.batch([Step("sum", x), Step("sum", 1, store="later")])[0],
        lambda x: client.batch([Step("sum", 1), first := Step("sum", x), Step("max", first)])[2],
        lambda x: client.batch([Step("dot", iter([np.ones((1, 3))]), x)])[0],
    ]
    with warpfold.Client(restarting.address) as client:
        arrays = [client.shared_array(3) for _ in calls]
        restarting.stop()
        restarting.start(*flags)
        for call, array in zip(calls, arrays, strict=True):
            array[:] = 2
            with pytest.warns(warpfold.WarpfoldWarning, match="make a new one"):
                assert call(array) == 6
            array[:] = 3
            assert call(array) == 9
            client.unshare(array)


def test_a_batch_that_only_reads_asks_about_regions_only_after_a_refusal(client, monkeypatch):
    steps = [Step("count", client.shared_array(3)) for _ in range(20)]
    gone = client.put(1)
    gone.drop()
    sent, call = [], client._session.first.call

    def noting(request, *arguments, **options):
        sent.append(type(request).__name__)
        return call(request, *arguments, **options)

    missing = Step("dot", client.shared_array(3), gone)
    monkeypatch.setattr(client._session.first, "call", noting)
    assert client.batch(steps) == [3] * 20
    assert sent == ["BatchRequest"]
    outcomes = client.batch([*steps, missing], return_exceptions=True)
    assert isinstance(outcomes[-1], warpfold.NotFoundError)
    assert sent == ["BatchRequest", "BatchRequest", "ReduceRequest"]


def test_another_missing_thing_does_not_unshare_an_array(client, recwarn):
    shared, gone = client.shared_array(3), client.put(1)
    gone.drop()
    with pytest.raises(warpfold.NotFoundError):
        client.reduce("dot", shared, gone)
    assert client._session.regions.describe(shared)
    assert not recwarn


def test_dask_tries_a_server_last_if_it_has_just_been_slow_to_fail(server):
    def fail_slowly(context):
        time.sleep(1)
        context.abort(grpc.StatusCode.UNAVAILABLE, "scripted")

    with contextlib.closing(Scripted(fail_slowly)) as vanished:
        servers = [vanished.address, server.address]
        lazy = warpfold.dask.reduce("sum", da.ones(6, chunks=1), servers=servers)
        assert lazy.compute(scheduler="sync") == 6
        assert vanished.calls == ["Explain"]
