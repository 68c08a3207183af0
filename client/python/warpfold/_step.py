"""One request to reduce: a caller's arguments, their message, and the meaning of the reply."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from warpfold import _masks
from warpfold._arrays import as_array, as_ids, as_offsets, unmasked, without_repeats
from warpfold._destinations import (
    Destination,
    Discard,
    KnownRunning,
    Running,
    Store,
    Update,
    encode_destination,
    encode_running,
    is_guarded,
)
from warpfold._errors import FailedPreconditionError, InvalidArgumentError
from warpfold._foreign import Elements
from warpfold._gpu.mappings import RegionNames, fill_in_regions
from warpfold._gpu.tensor import GpuTensor
from warpfold._packing import Operand, Packer, as_operand, in_place
from warpfold._resident import Resident
from warpfold._session import Effect, Session, check_not_ignored
from warpfold._spec import Op, Spec, SpecOptions, checked
from warpfold._torch import to_torch
from warpfold._upload import Rows, Source
from warpfold.v1 import service_pb2 as pb
from warpfold.v1 import spec_pb2, store_pb2, tensor_pb2

Target = Destination | Sequence[Destination | None] | None

_KEY_OPTIONS = {"segments", "groups", "num_groups"}


@dataclass(frozen=True)
class Shard:
    """Where the inputs lie in a larger whole, so that indices count from the whole's start."""

    origin: Sequence[int]
    whole_shape: Sequence[int] = ()  # Not needed if, of the reduced axes, only the first is cut.


class KeyOptions(SpecOptions, total=False):
    segments: Any
    groups: Any
    num_groups: int


class GroupedOptions(KeyOptions, total=False):
    masked: bool


class Then:
    """A second reduction. Its inputs x, y and z are the results of the first, in order.

    Those are made and reduced a tile at a time, so they never have to fit in memory.
    """

    def __init__(self, op: Op | Sequence[Op] | Spec, **options: Unpack[KeyOptions]) -> None:
        given = checked(options, KeyOptions)
        self._spec = op if isinstance(op, Spec) else Spec(op, given)
        self._keys = {name: given[name] for name in given.keys() & _KEY_OPTIONS}

    def _encode(self, server: pb.GetInfoResponse) -> spec_pb2.Then:
        # `fast` came with `then`, which an older server would ignore.
        if not any("fast" in op.options for op in server.operations):
            raise FailedPreconditionError("this server is too old for then")
        return spec_pb2.Then(spec=self._spec.encode(server), grouped=bool(self._keys))


class NestedOptions(GroupedOptions, total=False):
    then: Then | None


class RequestOptions(NestedOptions, total=False):
    states: Iterable[Any]
    shard: Shard | None
    running: str | Running | None


class StepOptions(RequestOptions, total=False):
    """With the options that decide what kind of thing a call returns."""

    store: bool | str
    to: Target
    partial: bool
    as_torch: bool
    report: bool


@dataclass(frozen=True)
class StepResult:
    step: "Step"
    result: int


class Step:
    """One request of a batch, with the arguments of `Client.reduce`.

    An earlier step can be an input, a state, or the segments or groups. If it has several results,
    `step[k]` picks one.
    """

    def __init__(
        self,
        op: Op | Sequence[Op] | Spec,
        x: Any = None,
        y: Any = None,
        z: Any = None,
        **options: Unpack[StepOptions],
    ) -> None:
        given = checked(options, StepOptions)
        running = given.get("running")
        self._spec = op if isinstance(op, Spec) else Spec(op, given)
        self._then: Then | None = given.get("then")
        if not isinstance(self._then, Then | None):
            raise TypeError(f"then is a warpfold.Then, not {type(self._then).__name__}")
        keys_are_for_then = bool(self._then and self._then._keys)
        if self._then and keys_are_for_then:
            if given.keys() & _KEY_OPTIONS:
                raise TypeError("only one of the two reductions can have segments or groups")
            given |= self._then._keys
        self._partial = bool(given.get("partial"))
        self._as_torch = bool(given.get("as_torch"))
        self._report = bool(given.get("report"))
        self._shard: Shard | None = given.get("shard")
        self._running: Running | None = Running(running) if isinstance(running, str) else running
        count = 1 if self._partial else len(self._last_spec.reductions)
        self._destinations = _destinations(given.get("store", False), given.get("to"), count)
        self._masked = bool(given.get("masked"))
        self._inputs = [
            None if value is None else _as_input(value, mask_nulls=self._masked)
            for value in (x, y, z)
        ]
        states = given.get("states", ())
        if isinstance(states, bytes | Resident | Step):
            raise TypeError("states must be a list of states, even if there is only one")
        self._states = [_as_state(state) for state in states]
        self._keys: dict[str, Any] = {
            field: _as_keys(
                field, given[field], beside_stream=self._has_rows and not keys_are_for_then
            )
            for field in ("segments", "groups")
            if field in given
        }
        if keys_are_for_then and _masks.has_mask(self._keys.get("groups")):
            raise TypeError("the groups of then cannot have masked or null ids; fill them with -1")
        self._num_groups: int | None = given.get("num_groups")
        if "groups" in self._keys and not self._num_groups:
            self._count_groups()

    def _count_groups(self) -> None:
        """The server can count too, but not the ids of a large array, since those are streamed."""
        ids, counted = self._keys["groups"], None
        alone = not (self._has_states or self._shard)
        if alone and isinstance(ids, Elements) and ids.data.dtype.kind in "iu":
            distinct = without_repeats(ids.data)
            counted = int(distinct.max()) + 1 if distinct.size else 0
            if counted <= 0:
                # A request's 0 leaves the count to the server, so make the ids too small to stream.
                least = distinct.min(initial=0)
                self._keys["groups"] = Elements(np.broadcast_to(least, ids.data.shape), ids.mask)
        if self._num_groups == 0 and counted != 0:
            raise InvalidArgumentError("num_groups is 0; groups need 1 or more")
        self._num_groups = counted and min(max(counted, 0), 2**63 - 1)

    def __getitem__(self, result: int) -> StepResult:
        return StepResult(self, range(len(self._destinations))[result])

    @property
    def _last_spec(self) -> Spec:
        """The one that gives the results."""
        return self._then._spec if self._then else self._spec

    @property
    def _operands(self) -> list[object]:
        given = (*self._inputs, *self._states, *self._keys.values())
        return [_masks.without_mask(one) for one in given if one is not None]

    @property
    def _references(self) -> list[StepResult]:
        return [one for one in self._operands if isinstance(one, StepResult)]

    @property
    def _gpu_tensors(self) -> list[GpuTensor]:
        return [one for one in (*self._inputs, *self._keys.values()) if isinstance(one, GpuTensor)]

    @property
    def _persists(self) -> bool:
        targets = filter(None, (*self._destinations, self._running))
        return any(isinstance(one, Store | Running) and one.persist for one in targets)

    @property
    def _writes(self) -> list[Store | Update | Running]:
        writes: list[Store | Update | Running]
        writes = [one for one in self._destinations if one and isinstance(one, Store | Update)]
        has_data = self._inputs[0] is not None or self._states
        if running := self._running:
            changed = has_data or running.reset or running.persist or running.ttl is not None
            writes += [running] if changed else []
        return writes

    @property
    def _has_states(self) -> bool:
        return bool(self._partial or self._states or self._running)

    @property
    def _has_rows(self) -> bool:
        return any(isinstance(one, Rows) for one in self._inputs)

    def _effect(self, session: Session) -> Effect:
        if writes := self._writes:
            return Effect.of_write(guarded=all(map(is_guarded, writes)))
        operands = self._operands
        held = self._running or any(isinstance(one, Resident | GpuTensor) for one in operands)
        return Effect.READS if held or session.regions.registered(operands) else Effect.NONE

    def _needs_filter(self) -> bool:
        """Whether a mask goes with the inputs."""
        if self._masked:
            return True
        operands = (*self._inputs, self._keys.get("groups"))
        found = any(map(_masks.has_mask, operands))
        if not self._has_states and self._inputs[2] is None:
            # A filter does no harm here, so a stream whose first mask hides nothing gets one too.
            return found or any(isinstance(one, Rows) and one.starts_masked for one in operands)
        if found and self._has_states and not self._then:
            raise TypeError(
                "states merge only if they have the same filter, so masked or null elements need "
                "masked=True, in this call and in every other that makes or reads these states"
            )
        return found

    def _encode_spec(self, server: pb.GetInfoResponse, filtered: bool) -> spec_pb2.ReduceSpec:
        spec = self._spec.encode(server)
        if filtered:
            _masks.add_filters(spec, _masks.count_inputs(self._inputs), server)
        return spec

    def _inputs_to_send(self, server: pb.GetInfoResponse, filtered: bool) -> list[Any]:
        if not filtered:
            return list(map(_masks.without_mask, self._inputs))
        groups, axes = self._keys.get("groups"), self._spec.options.get("axes")
        with_y = _masks.reads_y(self._spec.encode(server), server)
        return _masks.split(self._inputs, groups, axes, with_y=with_y, every_stream=self._masked)

    async def _encode(
        self, session: Session, server: pb.GetInfoResponse, positions: Mapping["Step", int]
    ) -> tuple[pb.ReduceRequest, dict[int, Source]]:
        """`positions` has the steps before this one in its message."""
        for rows in self._operands:
            if isinstance(rows, Rows):
                if rows.is_async and not session.first.channel.suspends:
                    raise TypeError("an asynchronous iterable needs warpfold.aio.Client")
                await rows.peek()
        filtered = self._needs_filter()
        spec = self._encode_spec(server, filtered)
        request = pb.ReduceRequest(spec=spec, partial=self._partial, num_groups=self._num_groups)
        if self._then:
            request.then.CopyFrom(self._then._encode(server))
        if any(self._destinations):
            request.destinations.extend(map(encode_destination, self._destinations))
        if self._running:
            request.running.CopyFrom(encode_running(self._running))
        if self._shard:
            request.shard.origin.extend(self._shard.origin)
            request.shard.whole_shape.extend(self._shard.whole_shape)

        packer = Packer(session, server.max_message_bytes - request.ByteSize())
        inputs = self._inputs_to_send(server, filtered)
        slots = [
            *zip((request.x, request.y, request.z), inputs, strict=True),
            *((request.states.add(), state) for state in self._states),
            *((getattr(request, field), keys) for field, keys in self._keys.items()),
        ]
        for number, (tensor, operand) in enumerate(slots):
            if operand is None:
                continue
            if not isinstance(operand, StepResult):
                tensor.CopyFrom(await packer.pack(number, _masks.without_mask(operand)))
            elif operand.step in positions:
                reference = tensor_pb2.StepResult(
                    step=positions[operand.step], result=operand.result
                )
                tensor.step.CopyFrom(reference)
            else:
                raise ValueError("a Step can be an input only to a later step of its batch")
        return request, packer.sources

    def _complete(self, request: pb.ReduceRequest, session: Session, names: RegionNames) -> None:
        """Adds to what `_encode` gave the fields that can change from one try to the next."""
        if names:
            fill_in_regions(tensors_of(request), names)
        if self._running:
            session.last_uses.fill_in(request.running)
        if isinstance(self._running, KnownRunning):
            request.running.id = self._running.identity.id

    def _observe(self, response: pb.ReduceResponse, session: Session, sent: float) -> list[str]:
        """Tells the session what the reply says of running states. Gives all of the warnings."""
        if self._persists:
            for info in (response.running, *(result.resident for result in response.results)):
                check_not_ignored("persist", info)
        warnings = list(response.warnings)
        if isinstance(self._running, KnownRunning):
            check_not_ignored("handles of running states", response.running)
            self._running.identity.id = self._running.identity.id or response.running.id
        if self._running and session.last_uses.record(response.running, sent):
            warnings.append(
                f"running state {self._running.name!r} was lost since this client last used it, "
                "and has started again from nothing"
            )
        for destination in self._destinations:
            if isinstance(destination, Store):
                session.last_uses.forget(destination.name)
        return warnings

    def _values(
        self,
        response: pb.ReduceResponse,
        arrays: Iterable[NDArray[Any]],
        handle: Callable[[store_pb2.TensorInfo], Resident],
    ) -> list[Any]:
        """An array, a handle or None for each result. `arrays` has those that came back."""
        returned = iter(arrays)
        values: list[Any] = []
        for destination, result in zip(self._destinations, response.results, strict=True):
            match destination:
                case None:
                    values.append(next(returned))
                case Store():
                    values.append(handle(result.resident))
                case Update(tensor):
                    tensor._observe(result.resident)
                    values.append(tensor)
                case Discard():
                    values.append(None)
        return values

    def _answer(self, values: Sequence[Any], response: pb.ReduceResponse) -> Any:
        """Puts `_values` in the form that the caller expects."""
        results = [self._result(one) if isinstance(one, np.ndarray) else one for one in values]
        answer = tuple(results) if self._last_spec.many and not self._partial else results[0]
        # A copy, since a part of a message keeps all of it alive, results included.
        return (answer, copy.deepcopy(response.execution)) if self._report else answer

    def _result(self, array: NDArray[Any]) -> Any:
        if self._partial:
            return array.tobytes()
        if self._as_torch:
            return to_torch(array)
        return array if array.ndim else array[()]


class Take(Step):
    """One request of a batch that gives the rows of `x` with these indices, as `x[indices]` would.

    Either may be an earlier step.
    """

    def __init__(
        self, x: Any, indices: Any, *, store: bool | str = False, to: Target = None
    ) -> None:
        x, indices = in_place(x), in_place(indices)
        super().__init__([], x if isinstance(x, _BY_REFERENCE) else as_array(x, "x"))
        self._spec.many = False
        self._destinations = _destinations(store, to, 1)
        if isinstance(indices, _BY_REFERENCE):
            self._keys = {"take": _as_input(indices)}
        else:
            self._keys = {"take": unmasked(as_ids(indices), "indices")}


# What a request only refers to.
_BY_REFERENCE = Resident | GpuTensor | Step | StepResult


def tensors_of(request: pb.ReduceRequest) -> tuple[tensor_pb2.Tensor, ...]:
    keys = request.segments, request.groups, request.take
    return request.x, request.y, request.z, *request.states, *keys


def _as_input(value: Any, *, mask_nulls: bool = False) -> Elements | Operand | StepResult:
    if isinstance(value, Step):
        if len(value._destinations) != 1:
            raise ValueError("this step has several results; pick one, as in step[0]")
        return value[0]
    return value if isinstance(value, StepResult) else as_operand(value, mask_nulls=mask_nulls)


def _as_state(value: Any) -> Elements | Operand | StepResult:
    if isinstance(value, bytes | bytearray | memoryview):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray):
        return as_array(value, "a state")
    if not isinstance(value, Resident | Step | StepResult):
        raise TypeError(
            f"a state is bytes, a resident tensor or a Step, not {type(value).__name__}"
        )
    return _as_input(value)


def _as_keys(option: str, value: Any, *, beside_stream: bool) -> Elements | Operand | StepResult:
    value = in_place(value)
    if isinstance(value, _BY_REFERENCE):
        return _as_input(value)
    if Rows.accepts(value):
        if option == "groups" and beside_stream:
            return Rows(value, as_ids)
        unless = " unless an input is one" if option == "groups" else ""
        raise TypeError(
            f"{option} cannot be a stream{unless}; give an array, which may be of any size"
        )
    return as_ids(value) if option == "groups" else as_offsets(value)


def _destinations(store: bool | str, to: Target, count: int) -> list[Destination | None]:
    if store is not False:
        if to is not None:
            raise TypeError("give store or to, not both")
        if not isinstance(store, bool | str):
            raise TypeError(f"store is True or a name, not {type(store).__name__}; see to=")
        to = Store() if store is True else Store(store)
    if to is None or isinstance(to, Discard) or (isinstance(to, Store) and not to.name):
        return [to] * count
    listed: list[Any] = list(to) if isinstance(to, list | tuple) else [to]
    if len(listed) != count:
        raise ValueError(f"{count} results need a list of {count} destinations, not {len(listed)}")
    return listed
