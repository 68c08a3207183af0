"""Reduces Dask arrays on Warpfold servers.

Each chunk becomes a partial state on some server, and the states are merged in a tree. The states
travel through Dask and the servers keep nothing, so any task can run on any of them.
"""

import functools
import hmac
import itertools
import operator
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.lib.array_utils import normalize_axis_tuple
from typing_extensions import Unpack

from warpfold import _dtypes
from warpfold._blocking import Client
from warpfold._credentials import Credentials, File, Tls
from warpfold._errors import UNANSWERED, UnavailableError
from warpfold._spec import Op, Reduction, Spec, SpecOptions, checked
from warpfold._step import Shard

__all__ = ["reduce"]

_T = TypeVar("_T")
_Index = tuple[int, ...]

_DISGUISE_KEY = os.urandom(32)


@overload
def reduce(
    op: Op,
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    servers: Sequence[str],
    split_every: int = 16,
    timeout: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: Tls | bool | None = None,
    **options: Unpack[SpecOptions],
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
    timeout: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: Tls | bool | None = None,
    **options: Unpack[SpecOptions],
) -> tuple[da.Array, ...]: ...
def reduce(
    op: Op | Sequence[Op],
    x: Any,
    y: Any = None,
    z: Any = None,
    *,
    servers: Sequence[str],
    split_every: int = 16,
    timeout: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: Tls | bool | None = None,
    **options: Unpack[SpecOptions],
) -> da.Array | tuple[da.Array, ...]:
    """Like `Client.reduce`, but gives lazy arrays. Computed together, they share one pass.

    No data moves yet, but one server is asked now to check the request and give its result types.

    Args:
        servers: Addresses that this process and the workers can reach. Tasks are spread over them,
            and a task whose server is unavailable tries each of the others.
        split_every: The most states that one task merges.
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
    inputs = [da.asarray(one) for one in (x, y, z) if one is not None]
    if any(np.isnan(one.shape).any() for one in inputs):
        raise ValueError("the chunks' sizes are unknown; call compute_chunk_sizes() first")
    inputs = da.broadcast_arrays(*inputs)

    spec = Spec(op, checked(options, SpecOptions))
    credentials = Credentials.of(token, token_file, tls)
    job = _Job(tuple(servers), credentials, timeout, spec.reductions, spec.options)
    dtypes = job.result_types(inputs)
    grid = _Grid(inputs[0].chunks, spec.options.get("axes"), bool(spec.options.get("keepdims")))

    name = "warpfold-" + tokenize(job, split_every, *inputs)
    graph = HighLevelGraph.from_collections(
        name, _tasks(name, job, grid, inputs, split_every), inputs
    )
    results = tuple(_pick(graph, name, k, grid, dtype) for k, dtype in enumerate(dtypes))
    return results if spec.many else results[0]


def _client(address: str, credentials: Credentials) -> Client:
    """Shared until a fork, which no connection survives, or until one of its files is renewed."""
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

    def __dask_tokenize__(self) -> str:
        # Tasks' names are on show, and a plain hash would let a reader test guesses at the token.
        token = self.credentials.token
        disguise = token and hmac.digest(_DISGUISE_KEY, token.encode(), "sha256")
        public = replace(self.credentials, token=None)
        return tokenize(self.servers, public, disguise, self.timeout, self.reductions, self.options)

    def result_types(self, inputs: Sequence[da.Array]) -> list[np.dtype[Any]]:
        # Of the extents only 0 matters here, and the true ones may pass a limit for one request.
        samples = [np.empty([min(n, 1) for n in one.shape], one.dtype) for one in inputs]
        explained = self._on_any_server(
            0, lambda c: c.explain(self.reductions, *samples, timeout=self.timeout, **self.options)
        )
        return [_dtypes.to_numpy(result.type.dtype) for result in explained.results]

    def fold(self, turn: int, shard: Shard, partial: bool, *chunks: Any) -> Any:
        return self._reduce(turn, *chunks, shard=shard, partial=partial)

    def merge(self, turn: int, partial: bool, *states: bytes) -> Any:
        return self._reduce(turn, states=states, partial=partial)

    def _reduce(self, turn: int, *chunks: Any, **request: Any) -> Any:
        options = {**self.options, **request, "timeout": self.timeout}
        return self._on_any_server(turn, lambda c: c.reduce(self.reductions, *chunks, **options))

    def _on_any_server(self, turn: int, call: Callable[[Client], _T]) -> _T:
        failures = []
        for attempt in range(len(self.servers)):
            address = self.servers[(turn + attempt) % len(self.servers)]
            try:
                return call(_client(address, self.credentials))
            except UNANSWERED as error:
                failures.append(f"\n  {address}: {error}")
        raise UnavailableError("no server could run the task:" + "".join(failures))


class _Grid:
    """Which chunks of the inputs go into which chunk of the results."""

    def __init__(self, chunks: Sequence[_Index], axes: list[int] | None, keepdims: bool) -> None:
        every = range(len(chunks))
        self._chunks = chunks
        self._starts = [(0, *itertools.accumulate(sizes)) for sizes in chunks]
        self._reduced = normalize_axis_tuple(tuple(every if axes is None else axes), len(chunks))
        self._result_axes = [axis for axis in every if keepdims or axis not in self._reduced]
        self.result_chunks = tuple(
            (1,) if axis in self._reduced else chunks[axis] for axis in self._result_axes
        )

    def results(self) -> list[_Index]:
        return list(np.ndindex(*map(len, self.result_chunks)))

    def inputs_of(self, result: _Index) -> list[_Index]:
        """Leaves out the empty chunks along reduced axes, but keeps one if there are no others."""
        kept = dict(zip(self._result_axes, result, strict=True))
        choices = [
            (np.flatnonzero(sizes).tolist() or [0]) if axis in self._reduced else [kept[axis]]
            for axis, sizes in enumerate(self._chunks)
        ]
        return list(itertools.product(*choices))

    def shard(self, index: _Index) -> Shard:
        origin = [starts[k] for starts, k in zip(self._starts, index, strict=True)]
        return Shard(origin, whole_shape=[starts[-1] for starts in self._starts])


def _tasks(
    name: str, job: _Job, grid: _Grid, inputs: Sequence[da.Array], split_every: int
) -> dict[Any, Any]:
    """The task (name, *index) gives that chunk of every result, as a tuple."""
    tasks: dict[Any, Any] = {}

    def add(stage: str, last: _Index | None, call: Callable[..., Any], keys: list[Any]) -> Any:
        key = (f"{stage}-{name}", len(tasks)) if last is None else (name, *last)
        tasks[key] = (call, *keys)
        return key

    for result in grid.results():
        indices = grid.inputs_of(result)
        partial = len(indices) > 1
        level = []
        for index in indices:
            fold = functools.partial(job.fold, len(tasks), grid.shard(index), partial)
            chunks = [(one.name, *index) for one in inputs]
            level.append(add("fold", None if partial else result, fold, chunks))
        while partial:
            partial = len(level) > split_every
            groups = [level[k : k + split_every] for k in range(0, len(level), split_every)]
            level = []
            for states in groups:
                merge = functools.partial(job.merge, len(tasks), partial)
                level.append(add("merge", None if partial else result, merge, states))
    return tasks


def _pick(graph: HighLevelGraph, name: str, k: int, grid: _Grid, dtype: np.dtype[Any]) -> da.Array:
    """Result `k` as an array of its own."""
    picked = f"result-{k}-{name}"
    pick = operator.itemgetter(k)
    layer: dict[Any, Any] = {(picked, *index): (pick, (name, *index)) for index in grid.results()}
    layers = {**graph.layers, picked: layer}
    dependencies = {**graph.dependencies, picked: {name}}
    return da.Array(HighLevelGraph(layers, dependencies), picked, grid.result_chunks, dtype)
