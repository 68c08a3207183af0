"""Which chunks of a Dask reduction's inputs go into which chunk of its results."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from warpfold._bands import Band
from warpfold._step import Shard

_T = TypeVar("_T")
Index = tuple[int, ...]
Offsets = NDArray[np.int64]


@dataclass(frozen=True)
class Piece:
    """What one chunk of the inputs gives to one chunk of the results."""

    index: Index
    part: tuple[slice, ...]  # Of the chunk.
    shard: Shard | None  # Where that part lies, unless it has all of the reduced axes.
    segments: Offsets | None
    groups: range | None  # Those of the chunk of the results.
    rows: slice  # Of the chunk of their ids.
    outputs: int  # The most that its state holds. It has seen no more groups than it has ids.

    def is_followed_by(self, other: "Piece") -> bool:
        """Whether the other's rows come next in the whole, so that one stream can have both."""
        if self.shard is None or other.shard is None or self.segments is not None:
            return False
        start, *rest = self.shard.origin
        end = start + self.part[0].stop - self.part[0].start
        return self.index[1:] == other.index[1:] and list(other.shard.origin) == [end, *rest]


@dataclass(frozen=True)
class _Span:
    """One chunk of the results, along one axis."""

    size: int
    chunks: Sequence[int]  # Those of the inputs that go into it.
    segments: Offsets | None = None
    band: Band | None = None


class Grid:
    """At first for a request without segments or groups."""

    def __init__(self, chunks: Sequence[Index], axes: list[int] | None, keepdims: bool) -> None:
        every = range(len(chunks))
        self.reduced = sorted(
            normalize_axis_tuple(tuple(every if axes is None else axes), len(chunks))
        )
        self._result_axes = [axis for axis in every if keepdims or axis not in self.reduced]
        self._starts = [np.cumsum([0, *sizes]) for sizes in chunks]
        self._spans = [
            [_Span(1, self._chunks_within(axis, 0, sum(sizes)))]
            if axis in self.reduced
            else [_Span(size, [k]) for k, size in enumerate(sizes)]
            for axis, sizes in enumerate(chunks)
        ]

    def group(self, bands: Sequence[Band]) -> None:
        """Each band of groups is a chunk of the results."""
        every = self._spans[self.reduced[0]][0].chunks
        self._regroup(
            [
                _Span(
                    len(band.groups),
                    sorted({at[0] for at in band.rows}) if band.rows else every,
                    band=band,
                )
                for band in bands
            ]
        )

    def segment(self, segments: NDArray[Any]) -> None:
        """Only a segment that crosses chunks needs states: each is a chunk of the results."""
        (axis,) = self.reduced
        offsets = _checked_offsets(segments, axis, self._starts[axis][-1])
        count, inner = len(offsets) - 1, self._starts[axis][1:-1]
        around = [offsets.searchsorted(inner, "right") - 1, offsets.searchsorted(inner, "left")]
        cuts = sorted({0, count, *np.clip(around, 0, count).ravel().tolist()})
        runs = [offsets[a : b + 1] for a, b in itertools.pairwise(cuts)] or [offsets]
        self._regroup(
            [_Span(len(run) - 1, self._chunks_within(axis, run[0], run[-1]), run) for run in runs]
        )

    @property
    def result_chunks(self) -> tuple[Index, ...]:
        return tuple(tuple(span.size for span in self._spans[axis]) for axis in self._result_axes)

    @property
    def outputs_per_group(self) -> int:
        """In the largest chunk of the results."""
        kept = (spans for axis, spans in enumerate(self._spans) if axis not in self.reduced)
        return math.prod(max(span.size for span in spans) for spans in kept)

    def results(self) -> list[Index]:
        return list(np.ndindex(*map(len, self.result_chunks)))

    def pieces_of(self, result: Index) -> list[Piece]:
        spans = self._spans_of(result)
        indices: Iterable[Index] = itertools.product(*(span.chunks for span in spans))
        if self.reduced and (band := spans[self.reduced[0]].band):
            indices = (one for one in indices if band.reaches(self.on_reduced_axes(one)))
        return [self._piece(index, spans) for index in indices]

    def on_reduced_axes(self, values: Sequence[_T]) -> tuple[_T, ...]:
        return tuple(values[axis] for axis in self.reduced)

    def outputs_of(self, result: Index) -> int:
        return math.prod(span.size for span in self._spans_of(result))

    def _spans_of(self, result: Index) -> list[_Span]:
        chosen = dict(zip(self._result_axes, result, strict=True))
        return [along[chosen.get(axis, 0)] for axis, along in enumerate(self._spans)]

    def _regroup(self, spans: list[_Span]) -> None:
        self._spans[self.reduced[0]] = spans
        self._result_axes = sorted({*self._result_axes, self.reduced[0]})

    def _chunks_within(self, axis: int, start: int, stop: int) -> list[int]:
        """Those with elements between the two positions. If there are none, any one will do."""
        return np.flatnonzero(np.diff(self._starts[axis].clip(start, stop))).tolist() or [0]

    def _piece(self, index: Index, spans: Sequence[_Span]) -> Piece:
        chunk = [range(*starts[k : k + 2]) for starts, k in zip(self._starts, index, strict=True)]
        taken, extents = list(chunk), [span.size for span in spans]
        segments, groups, rows = None, None, slice(None)
        for axis, span in enumerate(spans):
            if span.segments is not None:
                segments = span.segments
                taken[axis] = range(*segments[[0, -1]].clip(chunk[axis].start, chunk[axis].stop))
            elif span.band:
                groups, rows = span.band.groups, span.band.rows_of(self.on_reduced_axes(index))
                taken[axis] = chunk[axis][rows]
                ids = math.prod(map(len, self.on_reduced_axes(taken)))
                extents[axis] = min(extents[axis], ids)
        part = tuple(
            slice(some.start - all_.start, some.stop - all_.start)
            for some, all_ in zip(taken, chunk, strict=True)
        )
        whole = [int(starts[-1]) for starts in self._starts]
        is_cut = any(len(taken[axis]) < whole[axis] for axis in self.reduced)
        shard = Shard([some.start for some in taken], whole) if is_cut else None
        return Piece(index, part, shard, segments, groups, rows, math.prod(extents))


def _checked_offsets(segments: NDArray[Any], axis: int, extent: int) -> Offsets:
    if segments.ndim != 1 or segments.dtype.kind not in "iu" or not segments.size:
        raise ValueError(
            f"segments is {segments.dtype} of shape {segments.shape}; "
            "it must be one or more integers along one axis"
        )
    if (segments[:-1] > segments[1:]).any():
        raise ValueError("the offsets in segments must not fall")
    if segments[0] < 0 or segments[-1] > extent:
        raise ValueError(
            f"segments runs from {segments[0]} to {segments[-1]}, "
            f"but axis {axis} has {extent} positions"
        )
    return segments.astype(np.int64)
