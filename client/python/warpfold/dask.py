"""Reduces Dask arrays on Warpfold servers.

Each chunk, or each few whose states would be large, becomes a partial state on some server, and the
states are merged in a tree. They travel through Dask and the servers keep nothing, so any task can
run on any of them.
"""

import functools
import hmac
import math
import operator
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from grpc import StatusCode
from typing_extensions import Unpack

from warpfold import _bands, _chunks, _dtypes, _foreign, _lost_masks, _masks, _reasons, _warnings
from warpfold._arrays import as_elements, as_ids, as_offsets
from warpfold._blocking import Client
from warpfold._credentials import Credentials, File, Tls
from warpfold._errors import UNANSWERED, Error, InvalidArgumentError, UnavailableError, error_for
from warpfold._grid import Grid, Index, Piece
from warpfold._spec import Op, Reduction, Spec, checked
from warpfold._step import GroupedOptions, Shard

__all__ = ["reduce"]

_T = TypeVar("_T")
_ResultType = tuple[np.dtype[Any], Index]  # With the shape of any axis that the operation adds.

_DISGUISE_KEY = os.urandom(32)

# A worker and its server each hold all the states of a merge at once, so this bounds their sum.
_MERGE_BYTES = 256 << 20
# An estimate, since states are opaque: the state of a mean has this much for each number it gives.
_STATE_BYTES_PER_NUMBER = 16
# A sketch has a number for each bucket in use. Most data fills about so many over relative_error.
_SKETCH_SPREAD = 16
# Groups whose states are smaller than this together are not worth a chunk of the results.
_LEAST_BAND_BYTES = 1 << 20
# A state crosses the network twice. So a task whose state is at least this large takes more chunks,
# until it has so many times the state's size in data, or reaches `task_bytes`.
_LARGE_STATE_BYTES = 1 << 20
_DATA_PER_STATE = 16
_TASK_BYTES = 256 << 20


@overload
def reduce(
    op: Op,
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    servers: Sequence[str],
    split_every: int = 16,
    task_bytes: int = _TASK_BYTES,
    timeout: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: Tls | bool | None = None,
    **options: Unpack[GroupedOptions],
) -> da.Array: ...
@overload
def reduce(
    op: Sequence[Op],
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    servers: Sequence[str],
    split_every: int = 16,
    task_bytes: int = _TASK_BYTES,
    timeout: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: Tls | bool | None = None,
    **options: Unpack[GroupedOptions],
) -> tuple[da.Array, ...]: ...
def reduce(
    op: Op | Sequence[Op],
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    servers: Sequence[str],
    split_every: int = 16,
    task_bytes: int = _TASK_BYTES,
    timeout: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: Tls | bool | None = None,
    **options: Unpack[GroupedOptions],
) -> da.Array | tuple[da.Array, ...]:
    """Like `Client.reduce`, but gives lazy arrays. Computed together, they share one pass.

    No data moves yet, but one server is asked now to check the request and give its result types.
    Any warnings are issued now, and not by the tasks.
    `groups` may be a Dask array, but ids that are in memory let each task work on just the groups
    that its chunk holds. `segments` may be a Dask array too, but it is computed now.

    Args:
        servers: Addresses that this process and the workers can reach. Tasks are spread over them,
            and a task whose server is unavailable or overloaded tries each of the others.
        split_every: The most states that one task merges. It takes fewer if they are large.
        task_bytes: The most data for which one task takes several chunks, to save on large states.
        timeout: Seconds after which a task gives up on a server and tries the next.
        token: As for `Client`. It travels to the workers with the tasks.
        token_file: As for `Client`. Only the path travels: each worker reads the file for itself.
        tls: As for `Client`. Here too only the paths travel.
    """
    if isinstance(servers, str) or not servers:
        raise ValueError(f"servers must be a list of one or more addresses, not {servers!r}")
    if split_every < 2:
        raise ValueError(f"split_every must be at least 2, not {split_every}")
    if x is None or (y is None and z is not None):
        raise ValueError("the inputs must be x, or x and y, or x, y and z")
    given = checked(options, GroupedOptions)
    asked = bool(given.get("masked"))
    read = functools.partial(as_elements, mask_nulls=asked)
    unaligned = [_chunks.as_lazy(one, read, masked=asked) for one in (x, y, z) if one is not None]
    inputs, sizes = _chunks.aligned(unaligned)

    spec = Spec(op, given)
    segments, groups, num_groups = map(given.get, ("segments", "groups", "num_groups"))
    known_ids = None
    if groups is not None:
        if num_groups is None:
            raise InvalidArgumentError(
                "num_groups is required with Dask, to give the results' shape"
            )
        known_ids = _chunks.ids_in_memory(groups)
        groups = _chunks.as_lazy(groups, as_ids, masked=asked)
    # Beside z there is no room for a mask, so the tasks refuse any that hides an element.
    masked = asked or (z is None and any(map(_lost_masks.is_masked, (*unaligned, groups))))
    credentials = Credentials.of(token, token_file, tls)
    shared = {**spec.options, "masked": masked}
    dtypes, has_rows = [one.dtype for one in inputs], [one.shape[:1] != (1,) for one in inputs]
    job = _Job(
        tuple(servers),
        credentials,
        timeout,
        spec.reductions,
        shared,
        num_groups,
        dtypes,
        has_rows,
        asked,
    )
    types = job.result_types(inputs, given)
    output_bytes = _state_bytes(spec, types)

    grid = Grid(sizes, spec.options.get("axes"), bool(spec.options.get("keepdims")))
    if segments is not None:
        segments = as_offsets(segments)
        grid.segment(segments)
    if groups is not None:
        groups = _chunks.aligned_ids(groups, grid.on_reduced_axes(sizes))
        count, group_bytes = given["num_groups"], max(output_bytes * grid.outputs_per_group, 1)
        narrowest = _LEAST_BAND_BYTES // group_bytes
        # Bands part neighbouring chunks. They are needless if a task's data dwarfs even all groups.
        data = min(sum(one.nbytes for one in inputs) // len(grid.results()), task_bytes)
        if grid.reduced[:1] == [0] and _DATA_PER_STATE * count * group_bytes <= data:
            narrowest = count
        grid.group(_bands.choose(count, known_ids, groups.chunks, narrowest))
    pieces = {result: grid.pieces_of(result) for result in grid.results()}
    merges = any(len(some) > 1 for some in pieces.values())
    if merges or (groups is not None and groups.ndim > 1):
        job.check_cuts(given, sizes, partial=merges)

    folds = {
        result: _folds(some, inputs, grid.outputs_of(result), output_bytes, task_bytes)
        for result, some in pieces.items()
    }
    name = "warpfold-" + tokenize(job, split_every, task_bytes, segments, groups, *inputs)
    tasks = _tasks(
        name, job, grid, folds, inputs, groups, split_every, _MERGE_BYTES // output_bytes
    )
    arrays: Sequence[Any] = inputs if groups is None else [*inputs, groups]
    graph = HighLevelGraph.from_collections(name, tasks, arrays)
    results = tuple(_pick(graph, name, k, grid, *result) for k, result in enumerate(types))
    return results if spec.many else results[0]


def _state_bytes(spec: Spec, types: Sequence[_ResultType]) -> int:
    """Roughly, for each output."""
    numbers = sum(math.prod(added) for _, added in types)
    every_options = (spec.options, *(reduction.options for reduction in spec.reductions))
    errors = [options["relative_error"] for options in every_options if "relative_error" in options]
    return _STATE_BYTES_PER_NUMBER * (numbers + sum(int(_SKETCH_SPREAD / e) for e in errors))


def _client(address: str, credentials: Credentials) -> Client:
    """A cached client. A new one is made after a fork, and when a token or TLS file changes."""
    changes = tuple(os.stat(path).st_mtime_ns for path in credentials.files())
    return _cached_client(address, credentials, (os.getpid(), changes))


@functools.cache
def _cached_client(address: str, credentials: Credentials, generation: Hashable) -> Client:
    token, token_file, tls = credentials.token, credentials.token_file, credentials.tls
    return Client(address, retries=0, token=token, token_file=token_file, tls=tls or False)


@dataclass(frozen=True)
class _Job:
    """What the tasks of one reduction have in common. `turn` picks a task's first server."""

    servers: tuple[str, ...]
    credentials: Credentials
    timeout: float | None
    reductions: list[Reduction]
    options: dict[str, Any]
    num_groups: int | None
    dtypes: list[np.dtype[Any]]
    has_rows: list[bool]  # False for an input that is broadcast along the first axis.
    mask_nulls: bool

    def __dask_tokenize__(self) -> str:
        # Tasks' names are on show, and a plain hash would let a reader test guesses at the token.
        token = self.credentials.token
        disguise = token and hmac.digest(_DISGUISE_KEY, token.encode(), "sha256")
        public = replace(self.credentials, token=None)
        request = (self.reductions, self.options, self.num_groups, self.mask_nulls)
        return tokenize(self.servers, public, disguise, self.timeout, request)

    def result_types(
        self, inputs: Sequence[da.Array], given: Mapping[str, Any]
    ) -> list[_ResultType]:
        if given.keys() & {"segments", "groups", "num_groups"}:
            return self._grouped_types(inputs, given)
        # Of the extents only 0 matters here, and the true ones may pass a limit for one request.
        samples = [np.empty([min(n, 1) for n in one.shape], one.dtype) for one in inputs]
        options = {**self.options, "keepdims": True, "timeout": self.timeout}
        explained = self._on_any_server(
            0, lambda c: c.explain(self.reductions, *samples, **options)
        )
        return [
            (_dtypes.to_numpy(result.type.dtype), tuple(result.type.shape[inputs[0].ndim :]))
            for result in explained.results
        ]

    def _grouped_types(
        self, inputs: Sequence[da.Array], given: Mapping[str, Any]
    ) -> list[_ResultType]:
        """Runs the request on no elements, since older servers cannot explain one with groups."""
        rank = inputs[0].ndim
        results = self._on_nothing(given, rank, keepdims=True)
        return [(result.dtype, result.shape[rank:]) for result in results]

    def check_cuts(
        self, given: Mapping[str, Any], sizes: Sequence[Index], *, partial: bool
    ) -> None:
        """Has a server refuse now what it could not do for chunks of these sizes."""
        cut = [int(np.count_nonzero(along) > 1) for along in sizes]
        try:
            with _warnings.silenced():
                self._on_nothing(given, len(cut), partial=partial, shard=Shard([0] * len(cut), cut))
        except InvalidArgumentError as error:
            error.args = (f"the array's chunks cut a reduced axis: {error}",)
            raise

    def _on_nothing(self, given: Mapping[str, Any], rank: int, **request: Any) -> Any:
        """Runs the request on inputs without elements."""
        samples = [np.empty([0] * rank, dtype) for dtype in self.dtypes]
        if "segments" in given:
            request["segments"] = [0]
        if "groups" in given:
            request["groups"] = np.zeros([0] * len(self.options.get("axes", range(rank))), int)
        count = self.num_groups and min(self.num_groups, 1)
        return self._reduce(0, *samples, num_groups=count, **request)

    def fold(self, turn: int, pieces: Sequence[Piece], partial: bool, *chunks: Any) -> Any:
        """`chunks` has, for each piece in turn, the chunk of the ids and that of each input."""
        step = 1 + len(self.dtypes)
        parts = [
            self._parts(one, *chunks[k * step : (k + 1) * step]) for k, one in enumerate(pieces)
        ]
        (groups, *inputs), first = parts[0], pieces[0]
        if len(pieces) > 1:
            ids, *blocks = zip(*parts, strict=True)
            groups = None if groups is None else _chunks.joined_ids(ids)
            inputs = [
                _chunks.Blocks(own) if has_rows else own[0]
                for own, has_rows in zip(blocks, self.has_rows, strict=True)
            ]
        return self._run_task(
            turn,
            *inputs,
            shard=first.shard,
            partial=partial,
            segments=first.segments,
            groups=groups,
            num_groups=self.num_groups if first.groups is None else len(first.groups),
        )

    def _parts(self, piece: Piece, groups: Any, *chunks: Any) -> list[Any]:
        """What the piece takes of the ids, and then of each input."""
        inputs = [as_elements(chunk, mask_nulls=self.mask_nulls) for chunk in chunks]
        # A chunk that comes from np.ma.masked does not have its array's type.
        inputs = [
            _foreign.masked_all(one.data.shape, dtype) if one.all_masked() else one
            for one, dtype in zip(inputs, self.dtypes, strict=True)
        ]
        ids = [] if groups is None else [as_ids(groups)]
        if not self.options["masked"] and any(one.any_masked() for one in (*inputs, *ids)):
            _masks.count_inputs([*inputs, None, None][:3])  # With z, masked=True would not help.
            raise TypeError(
                "a chunk has masked or null elements, but its Dask array does not say that it is "
                "masked; give masked=True"
            )
        if piece.groups is not None and len(piece.groups) != self.num_groups:
            groups = _bands.renumbered(ids[0], piece.rows, piece.groups)
        return [groups, *_chunks.parts_of(inputs, piece.part)]

    def merge(self, turn: int, partial: bool, *states: bytes) -> Any:
        return self._run_task(turn, states=states, partial=partial)

    def _run_task(self, turn: int, *chunks: Any, **request: Any) -> Any:
        with _warnings.silenced():  # The caller had them from result_types.
            return self._reduce(turn, *chunks, **request)

    def _reduce(self, turn: int, *chunks: Any, **request: Any) -> Any:
        options = {**self.options, **request, "timeout": self.timeout}
        return self._on_any_server(turn, lambda c: c.reduce(self.reductions, *chunks, **options))

    def _on_any_server(self, turn: int, call: Callable[[Client], _T]) -> _T:
        failures: list[tuple[str, Error]] = []
        first = turn % len(self.servers)
        in_turn = self.servers[first:] + self.servers[:first]
        clients = {address: _client(address, self.credentials) for address in in_turn}
        for address in sorted(in_turn, key=lambda one: clients[one]._session.first.is_avoided()):
            try:
                return call(clients[address])
            except Error as error:
                if not isinstance(error, UNANSWERED) and error.reason != _reasons.OVERLOADED:
                    raise
                failures.append((address, error))
        message = "no server could run the task:" + "".join(f"\n  {a}: {e}" for a, e in failures)
        if any(error.reason == _reasons.OVERLOADED for _, error in failures):
            raise error_for(StatusCode.RESOURCE_EXHAUSTED, message, _reasons.OVERLOADED)
        raise UnavailableError(message)


@dataclass(frozen=True)
class _State:
    """The task that gives a partial state, and the most outputs that the state holds."""

    key: Any
    outputs: int


def _folds(
    pieces: Sequence[Piece],
    inputs: Sequence[da.Array],
    most_outputs: int,
    output_bytes: int,
    task_bytes: int,
) -> list[list[Piece]]:
    """Cuts the pieces of one chunk of the results into those that each task folds."""
    folds: list[list[Piece]] = []
    held = outputs = 0
    for piece in pieces:
        size = sum(_chunks.bytes_of(one, piece.index) for one in inputs)
        state = min(outputs, most_outputs) * output_bytes
        wants_more = state >= _LARGE_STATE_BYTES and 0 < held < _DATA_PER_STATE * state
        if not (wants_more and held + size <= task_bytes and folds[-1][-1].is_followed_by(piece)):
            folds.append([])
            held = outputs = 0
        folds[-1].append(piece)
        held, outputs = held + size, outputs + piece.outputs
    return folds


def _tasks(
    name: str,
    job: _Job,
    grid: Grid,
    folds_by_result: Mapping[Index, Sequence[Sequence[Piece]]],
    inputs: Sequence[da.Array],
    groups: da.Array | None,
    split_every: int,
    most_outputs: int,
) -> dict[Any, Any]:
    """The task (name, *index) gives that chunk of every result, as a tuple."""
    tasks: dict[Any, Any] = {}

    def add(stage: str, last: Index | None, call: Callable[..., Any], keys: list[Any]) -> Any:
        key = (f"{stage}-{name}", len(tasks)) if last is None else (name, *last)
        tasks[key] = (call, *keys)
        return key

    def keys_of(piece: Piece) -> list[Any]:
        ids = None if groups is None else (groups.name, *grid.on_reduced_axes(piece.index))
        return [ids, *(_chunks.key_of(one, piece.index) for one in inputs)]

    for result, folds in folds_by_result.items():
        partial = len(folds) > 1
        level = []
        for pieces in folds:
            fold = functools.partial(job.fold, len(tasks), pieces, partial)
            chunks = [key for piece in pieces for key in keys_of(piece)]
            key = add("fold", None if partial else result, fold, chunks)
            outputs = min(sum(piece.outputs for piece in pieces), grid.outputs_of(result))
            level.append(_State(key, outputs))
        while partial:
            runs = _runs(level, split_every, most_outputs)
            partial, level = len(runs) > 1, []
            for run in runs:
                keys = [state.key for state in run]
                merge = functools.partial(job.merge, len(tasks), partial)
                key = add("merge", None if partial else result, merge, keys) if run[1:] else keys[0]
                outputs = min(sum(state.outputs for state in run), grid.outputs_of(result))
                level.append(_State(key, outputs))
    return tasks


def _runs(states: Sequence[_State], split_every: int, most_outputs: int) -> list[list[_State]]:
    """Cuts states into the runs that are merged together. Two always fit, however large."""
    runs: list[list[_State]] = [[]]
    outputs = 0
    for state in states:
        outputs += state.outputs
        if len(runs[-1]) == split_every or (len(runs[-1]) >= 2 and outputs > most_outputs):
            runs.append([])
            outputs = state.outputs
        runs[-1].append(state)
    return runs


def _pick(
    graph: HighLevelGraph, name: str, k: int, grid: Grid, dtype: np.dtype[Any], added: Index
) -> da.Array:
    """Result `k` as an array of its own. An axis that its operation adds is one chunk."""
    picked = f"result-{k}-{name}"
    pick, first = operator.itemgetter(k), [0] * len(added)
    layer: dict[Any, Any] = {
        (picked, *index, *first): (pick, (name, *index)) for index in grid.results()
    }
    layers = {**graph.layers, picked: layer}
    dependencies = {**graph.dependencies, picked: {name}}
    chunks = (*grid.result_chunks, *((extent,) for extent in added))
    return da.Array(HighLevelGraph(layers, dependencies), picked, chunks, dtype)
