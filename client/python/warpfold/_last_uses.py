"""What a client remembers of running states, to notice one that is lost or on another server."""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass

from warpfold.v1 import service_pb2, store_pb2

MOST_NAMES = 4096


@dataclass(frozen=True)
class _Use:
    id: int
    server: int
    sent: float  # When the call was sent, by time.monotonic.


class LastUses:
    """Of the names that were used most recently. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_name: OrderedDict[str, _Use] = OrderedDict()

    def fill_in(self, running: service_pb2.RunningState) -> None:
        """Comes just before each try, since the message has the time that has passed."""
        if use := self._by_name.get(running.name):
            running.last_use.server = use.server
            running.last_use.seconds_ago = time.monotonic() - use.sent

    def record(self, state: store_pb2.TensorInfo, sent: float) -> bool:
        """True if the name has a different state than at its last use."""
        if not state.server:  # The server is too old to say.
            return False
        with self._lock:
            last = self._by_name.get(state.name)
            if last and last.sent > sent:  # Replies to concurrent calls can arrive out of order.
                return False
            self._by_name[state.name] = _Use(state.id, state.server, sent)
            self._by_name.move_to_end(state.name)
            if len(self._by_name) > MOST_NAMES:
                self._by_name.popitem(last=False)
        return last is not None and last.id != state.id

    def forget(self, name: str) -> None:
        """For a state that the caller has itself dropped or replaced."""
        with self._lock:
            self._by_name.pop(name, None)
