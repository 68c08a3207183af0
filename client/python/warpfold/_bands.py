"""Divides the groups of a Dask reduction into bands: ranges of ids that few chunks hold.

A server's work and memory for a task grow with the number of groups in its request. Labels such as
the day of the year, or sorted keys, put only some of the groups in each chunk. So each band is
reduced apart, with its ids counted from 0, from just the rows of the chunks that have any.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold._errors import InvalidArgumentError
from warpfold._foreign import Elements

# A row that lies among those of several bands is sent for each. This bounds all that is sent, as a
# multiple of the array.
_MOST_SENT = 1.25

_Index = tuple[int, ...]


@dataclass(frozen=True)
class Band:
    groups: range
    # For each chunk of the ids that holds one of the groups, its rows from the first such to the
    # last. None if any chunk may hold any group.
    rows: Mapping[_Index, slice] | None = None

    def reaches(self, chunk: _Index) -> bool:
        return self.rows is None or chunk in self.rows

    def rows_of(self, chunk: _Index) -> slice:
        return slice(None) if self.rows is None else self.rows[chunk]


def choose(count: int, ids: Elements | None, sizes: Sequence[_Index], narrowest: int) -> list[Band]:
    """Gives bands about as wide as a chunk has groups, or wider ones if those interleave too much.

    `ids` is None if they are not known yet. `sizes` are those of their chunks along each axis.
    """
    everything = [Band(range(count))]
    if ids is None or not ids.data.size:
        return everything
    _check(ids.data, count)
    if count <= narrowest:
        return everything

    chunks = _cut(ids, sizes)
    held = statistics.median_high(np.count_nonzero(np.unique(one) >= 0) for one in chunks.values())
    width = max(int(held), narrowest, 1)
    while width < count:
        if bands := _bands_of_width(width, count, chunks):
            return bands
        width *= 2
    return everything


def renumbered(ids: Elements, rows: slice, groups: range) -> NDArray[Any]:
    """Counts the ids of those rows from the first of `groups`. All others become -1."""
    shifted = ids.data[rows].astype(np.int64) - groups.start
    inside = (shifted >= 0) & (shifted < len(groups))
    return np.where(inside if ids.mask is None else inside & ~ids.mask[rows], shifted, -1)


def without_mask(ids: Elements) -> NDArray[Any]:
    """Masked ids become -1."""
    return ids.data if ids.mask is None else np.where(ids.mask, -1, ids.data.astype(np.int64))


def _check(ids: NDArray[Any], count: int) -> None:
    """No server would see an id that lies in no band."""
    if ids.min() >= -1 and ids.max() < count:
        return
    position = int(np.argmax((ids < -1) | (ids >= count)))
    stray = ids.flat[position]
    rule = (
        "at least 0, or -1 for no group" if stray < 0 else f"less than num_groups, which is {count}"
    )
    raise InvalidArgumentError(f"groups: id {position} is {stray}; it must be {rule}")


def _cut(ids: Elements, sizes: Sequence[_Index]) -> dict[_Index, NDArray[Any]]:
    """The chunks that have elements. Masked ids become -1."""
    plain = without_mask(ids)
    starts = [np.cumsum([0, *along]) for along in sizes]
    chunks = {
        index: plain[tuple(slice(at[k], at[k + 1]) for at, k in zip(starts, index, strict=True))]
        for index in np.ndindex(*map(len, sizes))
    }
    return {index: chunk for index, chunk in chunks.items() if chunk.size}


def _bands_of_width(
    width: int, count: int, chunks: Mapping[_Index, NDArray[Any]]
) -> list[Band] | None:
    """None if they would have too much sent."""
    room = _MOST_SENT * sum(chunk.size for chunk in chunks.values())
    rows: list[dict[_Index, slice]] = [{} for _ in range(0, count, width)]
    for index, chunk in chunks.items():
        row_size = chunk.size // len(chunk)
        numbers = chunk.ravel().astype(np.int64) // width
        present, firsts = np.unique(numbers, return_index=True)
        lasts = chunk.size - 1 - np.unique(numbers[::-1], return_index=True)[1]
        for number, first, last in zip(present, firsts // row_size, lasts // row_size, strict=True):
            if number >= 0:
                rows[number][index] = slice(int(first), int(last) + 1)
                room -= (last + 1 - first) * row_size
        if room < 0:
            return None
    # A band that no chunk holds still needs a task, to give the results of empty groups.
    nothing = {next(iter(chunks)): slice(0, 0)}
    return [
        Band(range(count)[k * width : (k + 1) * width], own or nothing)
        for k, own in enumerate(rows)
    ]
