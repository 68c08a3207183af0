"""What a client and its handles share: its servers, and the rules for routing and retries."""

import enum
import itertools
import random
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from warpfold import _reasons
from warpfold._channel import Channel, Deadline, Reply
from warpfold._errors import DeadlineExceededError, Error, FailedPreconditionError, UnavailableError
from warpfold._gpu.mappings import GpuMappings
from warpfold._last_uses import LastUses
from warpfold._regions import Regions
from warpfold._replica import Replica
from warpfold.v1 import service_pb2 as pb
from warpfold.v1 import store_pb2

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0


class Effect(enum.IntEnum):
    """What a call does to a server, from least to most. All but NONE go to the first server."""

    NONE = 0  # Any server will do.
    READS = 1  # It needs what the first server holds.
    GUARDED_WRITE = 2  # It writes with if_version, so the server would refuse a second copy.
    WRITE = 3  # A second copy would write again.

    @staticmethod
    def of_write(*, guarded: bool) -> "Effect":
        return Effect.GUARDED_WRITE if guarded else Effect.WRITE


def check_not_ignored(feature: str, info: store_pb2.TensorInfo) -> None:
    """Catches in its reply an older server that has taken the place of the one that was asked."""
    if info.name and not info.server:
        raise FailedPreconditionError(
            f"this server is too old for {feature}, and has run the call as if without"
        )


class Session:
    def __init__(self, channels: Sequence[Channel], timeout: float | None, retries: int) -> None:
        self.replicas = [Replica(channel) for channel in channels]
        self.first = self.replicas[0]
        self.regions = Regions()
        self.gpu = GpuMappings(self.first.channel)
        self.last_uses = LastUses()
        self._timeout = timeout
        self._retries = retries
        self._turns = itertools.count()
        weakref.finalize(self, self.gpu.unshare_all).atexit = False

    def deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else timeout)

    async def server(self, deadline: Deadline, effect: Effect = Effect.READS) -> pb.GetInfoResponse:
        """Describes a server that such a call may go to: of several, that with the lowest limit.

        Asking for it is retried, even if the call cannot be.
        """
        if len(self.replicas) == 1 and self.first.description:
            return self.first.description
        choices = self.replicas if effect is Effect.NONE else self.replicas[:1]
        if known := [replica.description for replica in choices if replica.description]:
            return min(known, key=lambda server: server.max_message_bytes)
        return await self._try_each(
            choices, lambda replica: replica.describe(deadline), deadline, Effect.READS
        )

    async def refuse_old_server(self, feature: str, deadline: Deadline) -> None:
        """For the fields that came with namespaces, which an older server would ignore."""
        if (await self.server(deadline)).caller_namespace.name:
            return
        # It may have been upgraded since.
        server = await self.retrying(lambda replica: replica.describe_again(deadline), deadline)
        if not server.caller_namespace.name:
            raise FailedPreconditionError(f"this server is too old for {feature}")

    async def call(
        self,
        request: Message,
        reply: type[Reply],
        deadline: Deadline,
        effect: Effect = Effect.READS,
    ) -> Reply:
        """Makes the unary call that gives this type of reply, and retries as `retrying` does."""
        return await self.retrying(
            lambda replica: replica.call(request, reply, deadline), deadline, effect
        )

    async def retrying(
        self,
        attempt: Callable[[Replica], Awaitable[T]],
        deadline: Deadline,
        effect: Effect = Effect.READS,
    ) -> T:
        """Tries again while the servers are overloaded or, unless it is a WRITE, unavailable.

        An overloaded server has changed nothing, so even a write can be sent again. An unavailable
        one may have run the call.
        """
        return await self._try_each(self._route(effect), attempt, deadline, effect)

    async def choose(self, deadline: Deadline, effect: Effect) -> Replica:
        """The server for a call that cannot be tried twice. If there is a choice, it answers."""
        if effect is not Effect.NONE or len(self.replicas) == 1:
            await self.first.check_connection(deadline)
            return self.first

        async def ask(replica: Replica) -> Replica:
            await replica.describe_again(deadline)
            return replica

        return await self.retrying(ask, deadline, effect)

    def _route(self, effect: Effect) -> list[Replica]:
        """The servers that could take a call, in the order in which to try them."""
        if effect is not Effect.NONE or len(self.replicas) == 1:
            return self.replicas[:1]
        turn = next(self._turns) % len(self.replicas)
        return sorted(self.replicas[turn:] + self.replicas[:turn], key=Replica.is_avoided)

    async def _try_each(
        self,
        route: list[Replica],
        attempt: Callable[[Replica], Awaitable[T]],
        deadline: Deadline,
        effect: Effect,
    ) -> T:
        """Each round tries every server of the route, and a pause lies between rounds."""
        pause, tries = _FIRST_PAUSE_SECONDS, 0
        while True:
            replica, start = route[tries % len(route)], time.monotonic()
            try:
                if tries < len(route) and (effect is Effect.WRITE or not self._retries):
                    await replica.check_connection(deadline)
                return await attempt(replica)
            except Error as error:
                if isinstance(error, UnavailableError | DeadlineExceededError):
                    replica.avoid(time.monotonic() - start)
                unavailable = isinstance(error, UnavailableError) and effect is not Effect.WRITE
                if not unavailable and error.reason != _reasons.OVERLOADED:
                    raise
                tries += 1
                if tries % len(route):
                    continue
                if tries // len(route) > self._retries or not deadline.allows(pause):
                    raise
            await replica.channel.sleep(pause * random.uniform(0.75, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
