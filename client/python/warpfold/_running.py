"""The part of a running state's handle that needs no server: its spec, and its requests."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from typing_extensions import TypedDict, Unpack

from warpfold._destinations import Discard, Identity, KnownRunning
from warpfold._errors import FailedPreconditionError
from warpfold._session import Session
from warpfold._spec import EncodedSpec, Op, Spec, checked
from warpfold._step import Shard, Step, Then
from warpfold.v1 import store_pb2


class FeedOptions(TypedDict, total=False):
    segments: Any
    groups: Any
    states: Iterable[Any]
    shard: Shard | None


class Feeder:
    """Once it has seen its state, it never uses another of the same name."""

    def __init__(
        self,
        session: Session,
        running: KnownRunning,
        op: Op | Sequence[Op] | Spec,
        options: Mapping[str, Any],
    ) -> None:
        self._session = session
        self._running = running
        self._spec = op if isinstance(op, Spec) else Spec(op, options)
        self._options = options

    @property
    def name(self) -> str:
        return self._running.name

    def __repr__(self) -> str:
        return f"<warpfold running state {self.name!r}>"

    def step(
        self, x: Any = None, y: Any = None, z: Any = None, **options: Unpack[FeedOptions]
    ) -> Step:
        """What `feed` does, as a step of a batch."""
        given = checked(options, FeedOptions)
        if x is None and "states" not in given:
            raise TypeError("give an input or states to feed")
        if x is None:
            return self._without_inputs(**given, running=self._running, to=Discard())
        given = {**self._options, **given}
        if (then := given.get("then")) and then._keys:
            keys = {key: given.pop(key) for key in given.keys() & {"segments", "groups"}}
            given["then"] = Then(then._spec, **{**then._keys, **keys})
        return Step(self._spec, x, y, z, **given, running=self._running, to=Discard())

    def _reading(self, *, reset: bool, partial: bool, as_torch: bool) -> Step:
        running = KnownRunning(self.name, reset=reset, identity=self._running.identity)
        return self._without_inputs(running=running, partial=partial, as_torch=as_torch)

    def _without_inputs(self, **options: Any) -> Step:
        """Such a request has only the reductions that made the state, and no groups."""
        if then := self._options.get("then"):
            return Step(then._spec, **options)
        return Step(self._spec, **options, masked=bool(self._options.get("masked")))


def known(name: str, state: store_pb2.TensorInfo | None, **options: Any) -> KnownRunning:
    return KnownRunning(name, identity=Identity(state.id if state else 0), **options)


def stored_request(state: store_pb2.TensorInfo) -> tuple[Spec, dict[str, Any]]:
    """The reductions and the options of the last call that fed it."""
    if not state.HasField("running_spec"):
        raise FailedPreconditionError(
            f"the server has no spec for {state.name!r}, which no call has fed as a running "
            "state; if it is a partial state that was stored, give its operations"
        )
    stored = state.running_spec
    spec = EncodedSpec(stored.spec)
    options: dict[str, Any] = {"num_groups": stored.num_groups or None}
    if not stored.HasField("then"):
        return spec, options
    then = Then(EncodedSpec(stored.then.spec))
    if stored.then.grouped:
        then._keys, options = options, {}
    return spec, {**options, "then": then}
