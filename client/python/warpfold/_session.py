"""What a client and its tensors share: the channel, the rule for retries, the server's limits."""

import contextlib
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import Message

from warpfold._channel import Channel, Deadline, Reply, Stream
from warpfold._errors import UnavailableError
from warpfold._regions import Regions
from warpfold.v1 import service_pb2 as pb

T = TypeVar("T")

_SERVICE = "/warpfold.v1.WarpfoldService/"
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0


class Session:
    def __init__(self, channel: Channel, timeout: float | None, retries: int) -> None:
        self.channel = channel
        self.regions = Regions()
        self._timeout = timeout
        self._retries = retries
        self._server: pb.GetInfoResponse | None = None

    def deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else timeout)

    async def server(self, deadline: Deadline, *, refresh: bool = False) -> pb.GetInfoResponse:
        if refresh or self._server is None:
            self._server = await self.call(pb.GetInfoRequest(), pb.GetInfoResponse, deadline)
        return self._server

    async def call(
        self, request: Message, reply: type[Reply], deadline: Deadline, *, repeatable: bool = True
    ) -> Reply:
        """Makes the unary call that takes this type of request."""
        path = _path(reply)
        return await self.retrying(
            lambda: self.channel.unary(path, request, reply, deadline), deadline, repeatable
        )

    def stream(
        self, reply: type[Reply], deadline: Deadline
    ) -> contextlib.AbstractContextManager[Stream[Reply]]:
        """Starts the streaming call that gives this type of reply."""
        return self.channel.stream(_path(reply), reply, deadline)

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], deadline: Deadline, repeatable: bool
    ) -> T:
        """Tries again while the server is unavailable, if doing it twice would do no harm."""
        pause = _FIRST_PAUSE_SECONDS
        for _ in range(self._retries if repeatable else 0):
            try:
                return await attempt()
            except UnavailableError:
                if not deadline.allows(pause):
                    raise
            await self.channel.sleep(pause * random.uniform(0.75, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return await attempt()


def _path(reply: type[Message]) -> str:
    return _SERVICE + reply.__name__.removesuffix("Response")
