"""Where results go, other than back to the caller."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from warpfold._resident import Resident
from warpfold.v1 import service_pb2, store_pb2


@dataclass(frozen=True)
class Discard:
    """Nowhere: for a step that only feeds later steps, or a call that only feeds `Running`."""


@dataclass(frozen=True)
class Store:
    """Becomes a resident tensor, which replaces any other of that name."""

    name: str = ""  # Empty lets the server pick one.
    _: KW_ONLY
    device: str = ""
    ttl: float | None = None  # Seconds until it is dropped.
    capacity: int = 0  # Reserves room for appends up to this first extent.
    if_version: int | None = None  # 0 means that the name must be free.
    persist: bool = False  # Keeps it on the server's disk too.


@dataclass(frozen=True)
class Update:
    """Changes a resident tensor, if it has `if_version` or that is not given."""

    kind: ClassVar[str]
    tensor: Resident
    _: KW_ONLY
    if_version: int | None = None


class Write(Update):
    """Overwrites a resident tensor or a view, to whose shape it is broadcast."""

    kind = "write"


class Add(Update):
    """Is added to a resident tensor or a view, to whose shape it is broadcast."""

    kind = "add"


class Append(Update):
    """Becomes one or more new rows of a resident tensor."""

    kind = "append"


Destination = Discard | Store | Update


@dataclass(frozen=True)
class Running:
    """A partial state on the server that takes in the call's data. It is a resident tensor."""

    name: str
    _: KW_ONLY
    reset: bool = False  # Empties it once the results are taken.
    ttl: float | None = None  # Seconds from this call until it is dropped.
    if_version: int | None = None
    persist: bool = False  # Keeps it on the server's disk too, from this call on.


@dataclass
class Identity:
    """The TensorInfo.id of a handle's state. It is 0 until the handle has seen that state."""

    id: int


@dataclass(frozen=True, kw_only=True)
class KnownRunning(Running):
    """As a handle sends it, so that the server refuses any other state of that name."""

    identity: Identity


def encode_destination(destination: Destination | None) -> store_pb2.Destination:
    message = store_pb2.Destination()
    match destination:
        case None:
            pass
        case Discard():
            message.discard.SetInParent()
        case Store(name, device=device, ttl=ttl, capacity=capacity):
            store = message.Store(name=name, device=device, ttl_seconds=ttl, capacity_rows=capacity)
            store.persist = bool(destination.persist)
            message = store_pb2.Destination(store=store, if_version=destination.if_version)
        case Update(tensor):
            message = store_pb2.Destination(if_version=destination.if_version)
            getattr(message, destination.kind).CopyFrom(tensor._reference())
        case _:
            raise TypeError(f"{destination!r} is not a Store, Write, Add, Append or Discard")
    return message


def encode_running(running: Running) -> service_pb2.RunningState:
    return service_pb2.RunningState(
        name=running.name,
        reset=running.reset,
        ttl_seconds=running.ttl,
        if_version=running.if_version,
        persist=bool(running.persist),
    )


def is_guarded(write: Store | Update | Running) -> bool:
    """Whether a second try would be refused if the first had landed."""
    if isinstance(write, Running) and write.reset and write.if_version == 0:
        return False  # 0 means that the state does not exist, which a reset may make true again.
    # A Store without a name gets a new one each time.
    return write.if_version is not None and not (isinstance(write, Store) and not write.name)
