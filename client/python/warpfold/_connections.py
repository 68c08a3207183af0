"""Replaces a gRPC channel once it has failed to reach its server.

Such a channel fails each new call at once, with the old error, until it has reconnected in the
background. That takes seconds, because Python's gRPC makes progress only during calls. A new
channel connects as part of its first call, so that call works if the server is back.
"""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import grpc

from warpfold._errors import CancelledError, Error, UnavailableError


class Connections:
    """The channel for new calls, and any older ones that still have calls. Thread-safe."""

    def __init__(self, open_channel: Callable[[], grpc.Channel]) -> None:
        self.closed = False
        self._open_channel = open_channel
        self._lock = threading.RLock()
        self._current: grpc.Channel | None = None
        self._calls: Counter[grpc.Channel] = Counter()  # How many are in progress on each.
        self._last_answer = -math.inf  # When the server last answered on the current one.

    def seconds_unheard(self) -> float:
        """How long ago the channel last worked. 0 if the next call will open a new one."""
        with self._lock:
            return 0 if self._current is None else time.monotonic() - self._last_answer

    @contextlib.contextmanager
    def for_one_call(self) -> Iterator[grpc.Channel]:
        with self._lock:
            if self.closed:
                raise CancelledError("the client is closed")
            channel = self._current = self._current or self._open_channel()
            self._calls[channel] += 1
        answered = unreachable = False
        try:
            yield channel
            answered = True
        except Error as error:
            answered = error.request_id is not None
            unreachable = isinstance(error, UnavailableError) and not answered
            raise
        finally:
            self._end_call(channel, answered=answered, unreachable=unreachable)

    def close(self) -> None:
        """Cancels the calls in progress."""
        with self._lock:
            self.closed = True
            channels = list(self._calls)
        for channel in channels:
            channel.close()

    def close_when_idle(self) -> None:
        """Refuses new calls, and lets those in progress go on."""
        with self._lock:
            self.closed = True
            channel, self._current = self._current, None
            if channel is None or self._calls[channel]:
                return
        channel.close()

    def _end_call(self, channel: grpc.Channel, *, answered: bool, unreachable: bool) -> None:
        with self._lock:
            self._calls[channel] -= 1
            if answered and channel is self._current:
                self._last_answer = time.monotonic()
            if unreachable and channel is self._current:
                self._current, self._last_answer = None, -math.inf
            if channel is self._current or self._calls[channel]:
                return
            del self._calls[channel]
        channel.close()
