"""One of a client's servers: single tries of calls, and what the client knows about it."""

import contextlib
import time

from google.protobuf.message import Message

from warpfold import _reasons
from warpfold._channel import Channel, Deadline, Reply, Stream
from warpfold._errors import DeadlineExceededError, Error
from warpfold.v1 import service_pb2 as pb

_SERVICE = "/warpfold.v1.WarpfoldService/"
# No server stops and starts again in less time than this.
_SHORTEST_RESTART_SECONDS = 0.01
_LONGEST_AVOIDANCE_SECONDS = 60.0


class Replica:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # The server's description as last heard. A restart may have changed it.
        self.description: pb.GetInfoResponse | None = None
        self._avoided_until = 0.0

    async def describe(self, deadline: Deadline) -> pb.GetInfoResponse:
        return self.description or await self.describe_again(deadline)

    async def describe_again(self, deadline: Deadline) -> pb.GetInfoResponse:
        reply = pb.GetInfoResponse
        heard = await self.channel.unary(_path(reply), pb.GetInfoRequest(), reply, deadline)
        self.description = heard
        return heard

    async def call(self, request: Message, reply: type[Reply], deadline: Deadline) -> Reply:
        """Makes the unary call that gives this type of reply."""
        try:
            return await self.channel.unary(_path(reply), request, reply, deadline)
        except Error as error:
            await self.identify_oversized(error, request, deadline)
            raise

    def stream(
        self, reply: type[Reply], deadline: Deadline
    ) -> contextlib.AbstractContextManager[Stream[Reply]]:
        """Starts the streaming call that gives this type of reply."""
        return self.channel.stream(_path(reply), reply, deadline)

    async def identify_oversized(self, error: Error, request: Message, deadline: Deadline) -> None:
        """Gives `error` the reason MESSAGE_TOO_LARGE if it is gRPC's refusal of `request`'s size.

        That refusal has no reason, so this asks the server for its present limit, and compares.
        """
        if not _reasons.is_unexplained(error):
            return
        with contextlib.suppress(Error):
            limit = (await self.describe_again(deadline)).max_message_bytes
            if (size := request.ByteSize()) > limit:
                error.reason = _reasons.MESSAGE_TOO_LARGE
                error.args = (
                    f"the request needs {size} bytes; "
                    f"the server's limit for a message is {limit} (--max-message-bytes)",
                )

    async def check_connection(self, deadline: Deadline) -> None:
        """Comes before a call that gets only one try, in case the server has restarted.

        Between calls gRPC does not notice that a connection has closed, so the next call would be
        sent on it and lost. Or another thread's attempt to connect may just have failed. This
        spends a harmless call on finding out.
        """
        if self.channel.connections.seconds_unheard() < _SHORTEST_RESTART_SECONDS:
            return
        try:
            await self.describe_again(deadline)
        except DeadlineExceededError:
            raise
        except Error:
            pass  # A failed connection is now replaced. The real call reports any other trouble.

    def avoid(self, seconds_lost: float) -> None:
        """A host that does not answer takes long to fail, so it must not be tried at every turn."""
        self._avoided_until = time.monotonic() + min(10 * seconds_lost, _LONGEST_AVOIDANCE_SECONDS)

    def is_avoided(self) -> bool:
        return time.monotonic() < self._avoided_until


def _path(reply: type[Message]) -> str:
    return _SERVICE + reply.__name__.removesuffix("Response")
