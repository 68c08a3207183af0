"""gRPC calls as coroutines. This is the only place where the two clients differ.

Everything above it is written once, with async and await. Over a `Channel` those coroutines block
and never suspend, so the blocking client can run them without an event loop. Over an
`AsyncChannel` they suspend.

Both use gRPC's threaded API. When a server refuses an upload midway, grpc.aio can replace the
server's status with "Internal error from Core", and the caller would never learn the cause.
"""

import asyncio
import concurrent.futures
import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from warpfold._connections import Connections
from warpfold._credentials import Credentials
from warpfold._errors import CancelledError, Error, UnavailableError, error_for
from warpfold._reasons import reason_in

T = TypeVar("T")
Reply = TypeVar("Reply", bound=Message)

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", -1),  # The server has the limit.
    # Otherwise a new channel would share the failed connection of the one that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
]


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._end = None if timeout is None else time.monotonic() + timeout

    def left(self) -> float | None:
        # The cap is for gRPC, in which a timeout of centuries overflows into the past.
        return None if self._end is None else min(max(self._end - time.monotonic(), 0), 1e9)

    def allows(self, seconds: float) -> bool:
        return self._end is None or time.monotonic() + seconds < self._end


class Channel:
    """Blocks the calling thread. Safe to share between threads."""

    suspends = False

    def __init__(self, address: str, credentials: Credentials) -> None:
        self.address = address
        self._credentials = credentials
        self._metadata = credentials.metadata()
        open_channel = credentials.channel_opener(address, _OPTIONS)
        self.connections = Connections(open_channel)
        # Apart, since closing a gRPC channel cancels all of its calls.
        self._lasting_connections = Connections(open_channel)

    def close(self) -> None:
        """Cancels the calls in progress, except for lasting ones."""
        self.connections.close()
        self._lasting_connections.close_when_idle()

    async def unary(
        self, path: str, request: Message, reply: type[Reply], deadline: Deadline
    ) -> Reply:
        with self.connections.for_one_call() as channel, self.translating_errors():
            method: Any = channel.unary_unary(path)
            return reply.FromString(
                await self._invoke(method, request.SerializeToString(), deadline.left())
            )

    @contextlib.contextmanager
    def stream(
        self, path: str, reply: type[Reply], deadline: Deadline
    ) -> Iterator["Stream[Reply]"]:
        """Leaving the block cancels the call, unless it has ended."""
        outbox = _Outbox()
        with self.connections.for_one_call() as channel:
            with self.translating_errors():
                method: Any = channel.stream_stream(path)
                call = method(iter(outbox), timeout=deadline.left(), metadata=self._metadata)
            try:
                call.add_done_callback(lambda _: outbox.abandon())
                yield Stream(self, call, outbox, reply)
            finally:
                call.cancel()
                outbox.abandon()

    def lasting_call(self, path: str, request: Message, reply: type[Reply]) -> "LastingCall[Reply]":
        def exchange(requests: Iterator[bytes]) -> Iterator[Reply]:
            with self._lasting_connections.for_one_call() as channel, self.translating_errors():
                method: Any = channel.stream_stream(path)
                yield from map(reply.FromString, method(requests, metadata=self._metadata))

        # gRPC does not notice between calls that a connection has closed, so one that was already
        # open is allowed to fail once.
        tries = 2 if self._lasting_connections.seconds_unheard() else 1
        return LastingCall(exchange, request.SerializeToString(), tries)

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as failure:
            if self.connections.closed:
                translated: Error = CancelledError("the client is closed")
            elif isinstance(failure, grpc.RpcError):
                translated = self._translate(failure)
            else:
                raise
            try:
                raise translated
            except Error as error:
                # Dask pickles an exception's context with it, and gRPC's cannot be pickled.
                error.__context__ = None
                raise

    def _translate(self, failure: grpc.RpcError) -> Error:
        code, message = failure.code(), failure.details() or ""
        metadata: Any = failure.trailing_metadata() or ()
        trailers = dict(metadata)
        # This only makes gRPC's messages clearer to a person. No decision depends on their text.
        if code == grpc.StatusCode.UNAVAILABLE:
            if advice := self._credentials.handshake_advice(message):
                message = f"{advice}: {message}"
            message = f"{self.address} is unavailable: {message}"
        elif code == grpc.StatusCode.RESOURCE_EXHAUSTED and "RST_STREAM" in message:
            # The server's gRPC resets a stream when it has no room for a message still arriving.
            message = f"the server is short of memory for messages (--message-memory): {message}"
        error = error_for(code, message, reason_in(trailers.get("grpc-status-details-bin", b"")))
        error.request_id = trailers.get("x-request-id")
        return error

    async def wait(self, blocking: Callable[[], T]) -> T:
        return blocking()

    async def wait_for(self, future: Future[Any], deadline: Deadline) -> bool:
        """False if the deadline comes first."""
        return future.done() or bool(concurrent.futures.wait([future], deadline.left()).done)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def _invoke(self, method: Any, request: bytes, timeout: float | None) -> Any:
        return method(request, timeout=timeout, metadata=self._metadata)


class AsyncChannel(Channel):
    """Never blocks the event loop."""

    suspends = True

    def __init__(self, address: str, credentials: Credentials) -> None:
        super().__init__(address, credentials)
        # A thread for each waiting stream. With fewer, streams that the server is holding back
        # could starve the very ones that it is waiting for.
        self._threads = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="warpfold")

    def close(self) -> None:
        super().close()
        self._threads.shutdown(wait=False)

    async def wait(self, blocking: Callable[[], T]) -> T:
        if self.connections.closed:
            raise CancelledError("the client is closed")
        return await asyncio.wrap_future(self._threads.submit(blocking))

    async def wait_for(self, future: Future[Any], deadline: Deadline) -> bool:
        if not future.done():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(future), deadline.left())
        return future.done()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _invoke(self, method: Any, request: bytes, timeout: float | None) -> Any:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        call = method.future(request, timeout=timeout, metadata=self._metadata)

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # A cancelled call can outlive the loop.
                loop.call_soon_threadsafe(done.set)

        call.add_done_callback(wake)
        try:
            await done.wait()
            return call.result()
        finally:
            call.cancel()


class LastingCall(Generic[Reply]):
    """One request and one reply, in a call that then stays open until `finish`.

    It runs on a thread of its own and has no deadline, so nothing that happens to a caller ends it.
    """

    def __init__(
        self, exchange: Callable[[Iterator[bytes]], Iterator[Reply]], request: bytes, tries: int
    ) -> None:
        self.reply: Future[Reply | Error] = Future()
        self.ended: Future[None] = Future()
        for future in (self.reply, self.ended):
            future.set_running_or_notify_cancel()  # A waiter that gives up cannot cancel it now.
        self._finishing = threading.Event()
        self._held: list[object] = []
        arguments = exchange, request, tries
        threading.Thread(target=self._run, args=arguments, name="warpfold", daemon=True).start()

    def hold(self, value: object) -> None:
        """Keeps it alive until the call has ended."""
        if not self.ended.done():
            self._held.append(value)

    def finish(self) -> None:
        """Closes the client's side, which asks the server to end the call."""
        self._finishing.set()

    def _run(
        self, exchange: Callable[[Iterator[bytes]], Iterator[Reply]], request: bytes, tries: int
    ) -> None:
        def requests() -> Iterator[bytes]:
            yield request
            self._finishing.wait()

        failure = Error("the server ended the call before its reply was complete")
        for _ in range(tries):
            try:
                for reply in exchange(requests()):
                    if not self.reply.done():
                        self.reply.set_result(reply)
            except Error as error:
                failure = error.with_traceback(None)
            except Exception as error:  # Its waiters would otherwise never hear.
                failure = Error(f"the call failed in the client: {error!r}")
            if self.reply.done() or not isinstance(failure, UnavailableError):
                break
        self.finish()
        self._held.clear()
        self.ended.set_result(None)
        if not self.reply.done():
            self.reply.set_result(failure)


class _Outbox:
    """Hands messages to the thread on which gRPC iterates, and holds few of them at a time."""

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(2)
        self._abandoned = False

    def __iter__(self) -> Iterator[bytes]:
        while (message := self._messages.get()) is not None:
            self._room.release()
            yield message

    def put(self, message: bytes) -> bool:
        """False if the call has ended."""
        if not self._abandoned:
            self._room.acquire()
            self._messages.put(message)
        return not self._abandoned

    def close(self) -> None:
        self._messages.put(None)

    def abandon(self) -> None:
        self._abandoned = True
        self._room.release()
        self.close()


class Stream(Generic[Reply]):
    """A streaming call in progress."""

    def __init__(self, channel: Channel, call: Any, outbox: _Outbox, reply: type[Reply]) -> None:
        self._channel = channel
        self._call = call
        self._outbox = outbox
        self._reply = reply

    async def send(self, message: Message | bytes, *, last: bool = False) -> None:
        """Raises the call's error if it has failed."""
        data = message if isinstance(message, bytes) else message.SerializeToString()
        # After the last message the call may well have ended, with replies yet to be read.
        if not await self._channel.wait(lambda: self._outbox.put(data)) and not last:
            await self.finish()
            raise Error("the server ended the call before the upload was complete")
        if last:
            self._outbox.close()

    async def receive(self) -> Reply:
        data = await self._next()
        if data is None:
            raise Error("the server ended the call before its reply was complete")
        return self._reply.FromString(data)

    async def finish(self) -> None:
        """Waits for the call's status."""
        while await self._next() is not None:
            pass

    async def _next(self) -> bytes | None:
        with self._channel.translating_errors():
            return await self._channel.wait(lambda: next(self._call, None))
