"""Retries, timeouts and cancellation."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import warpfold
from harness import PATIENCE, Relay, Scripted
from warpfold import Add, Running, Step, Store
from warpfold.v1 import store_pb2, tensor_pb2

LARGE = np.ones(1 << 18)


def refusing(code, message="scripted"):
    return contextlib.closing(Scripted(lambda context: context.abort(code, message)))


@pytest.fixture
def stalled():
    """A server that answers nothing, and notes when a call starts and ends."""

    def stall(context):
        over = threading.Event()
        active = context.add_callback(over.set)
        server.started.set()
        if not active or over.wait(PATIENCE):
            server.ended.set()
        return b""

    with contextlib.closing(Scripted(stall)) as server:
        server.started, server.ended = threading.Event(), threading.Event()
        yield server


def handle(client):
    return client._handle(store_pb2.TensorInfo(name="t", dtype=tensor_pb2.DTYPE_F64, shape=[1]))


@pytest.mark.parametrize(
    ("call", "tries"),
    [
        (lambda c: c.reduce("sum", 1), 2),
        (lambda c: c.reduce("sum", LARGE), 2),
        (lambda c: c.reduce("sum", iter([LARGE])), 1),
        (lambda c: c.reduce("sum", 1, store=True), 1),
        (lambda c: c.reduce("sum", 1, to=Store(if_version=0)), 1),
        (lambda c: c.reduce("sum", 1, to=Add(handle(c))), 1),
        (lambda c: c.reduce("sum", 1, to=Add(handle(c), if_version=3)), 2),
        (lambda c: c.reduce("sum", running="r"), 2),
        (lambda c: c.reduce("sum", running=Running("r", reset=True)), 1),
        (lambda c: c.reduce("sum", 1, running="r"), 1),
        (lambda c: c.reduce("sum", 1, running=Running("r", if_version=3)), 2),
        (lambda c: c.batch([Step("sum", 1)]), 2),
        (lambda c: c.batch([Step("sum", 1), Step("sum", 1, store="t")]), 1),
        (lambda c: c.batch([Step("sum", LARGE, store="t"), Step("sum", LARGE)]), 1),
        (lambda c: c.put(1, "t"), 1),
        (lambda c: c.put(LARGE, "t", if_version=0), 2),
        (lambda c: handle(c).numpy(), 2),
        (lambda c: handle(c).append(1), 1),
        (lambda c: handle(c).drop(), 1),
        (lambda c: c.list(), 2),
    ],
)
def test_only_what_is_safe_is_retried(call, tries):
    with refusing(grpc.StatusCode.UNAVAILABLE) as server:
        with warpfold.Client(server.address, retries=1) as client:
            with pytest.raises(warpfold.UnavailableError, match=f"{server.address}.*scripted"):
                call(client)
        assert len(server.calls) == tries


def test_a_retry_sends_the_whole_input_again(client, monkeypatch):
    send, sent = warpfold._channel.Stream.send, []

    async def fail_once(self, message, **options):
        sent.append(message)
        if len(sent) == 3:
            raise warpfold.UnavailableError("lost")
        await send(self, message, **options)

    monkeypatch.setattr(warpfold._channel.Stream, "send", fail_once)
    assert client.reduce("sum", np.arange(1 << 19)) == sum(range(1 << 19))
    assert sum(not isinstance(one, bytes) and one.HasField("request") for one in sent) == 2


@pytest.mark.parametrize(
    ("code", "calls"),
    [
        (grpc.StatusCode.RESOURCE_EXHAUSTED, ["Reduce", "ReduceStream"]),
        (grpc.StatusCode.INTERNAL, ["Reduce"]),
        (grpc.StatusCode.UNAUTHENTICATED, ["Reduce"]),
        (grpc.StatusCode.PERMISSION_DENIED, ["Reduce"]),
    ],
)
def test_only_an_exhausted_call_is_tried_as_a_stream(code, calls):
    with refusing(code) as server, warpfold.Client(server.address) as client:
        with pytest.raises(warpfold.Error, match="scripted") as caught:
            client.reduce("sum", 1)
        assert (caught.value.code, server.calls) == (code, calls)


def test_a_reset_for_want_of_memory_names_the_servers_flag():
    reset = (grpc.StatusCode.RESOURCE_EXHAUSTED, "Received RST_STREAM with error code 11")
    with refusing(*reset) as server, warpfold.Client(server.address) as client:
        with pytest.raises(warpfold.ResourceExhaustedError, match="--message-memory"):
            client.list()


def test_a_server_that_dies_during_an_upload(start_server):
    with (
        contextlib.closing(Relay(start_server(), fatal_bytes=LARGE.nbytes // 2)) as relay,
        warpfold.Client(relay.address) as client,
    ):
        assert client.health() is True
        with pytest.raises(warpfold.UnavailableError):
            client.put(LARGE)
        assert client.health() is False


@pytest.mark.parametrize("x", [1, LARGE], ids=["unary", "stream"])
def test_timeouts(stalled, x):
    with warpfold.Client(stalled.address, timeout=0.05) as client:
        with pytest.raises(warpfold.DeadlineExceededError):
            client.reduce("sum", x)
    with warpfold.Client(stalled.address) as client, pytest.raises(TimeoutError):
        client.reduce("sum", x, timeout=0.05)


def test_an_endless_timeout_is_none(client):
    assert client.reduce("sum", [1], timeout=float("inf")) == 1


@pytest.mark.parametrize("x", [1, LARGE], ids=["unary", "stream"])
def test_closing_cancels_another_threads_call(stalled, x):
    with ThreadPoolExecutor(1) as pool:
        with warpfold.Client(stalled.address) as client:
            call = pool.submit(client.reduce, "sum", x)
            assert stalled.started.wait(PATIENCE)
        assert isinstance(call.exception(PATIENCE), warpfold.CancelledError)
    assert stalled.ended.wait(PATIENCE)
    with pytest.raises(warpfold.CancelledError, match="closed"):
        client.reduce("sum", x)


@pytest.mark.parametrize("x", [1, LARGE], ids=["unary", "stream"])
def test_cancelling_a_task_cancels_its_call(stalled, x):
    async def main():
        async with warpfold.aio.Client(stalled.address) as client:
            task = asyncio.create_task(client.reduce("sum", x))
            assert await asyncio.to_thread(stalled.started.wait, PATIENCE)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await asyncio.to_thread(stalled.ended.wait, PATIENCE)

    asyncio.run(main())
