"""NumPy's rules for views, applied to elements that are somewhere else."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple


@dataclass(frozen=True)
class Layout:
    """Strides and the offset count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Sequence[int]) -> "Layout":
        strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(tuple(shape), tuple(strides))

    def bounds(self) -> tuple[int, int]:
        """The offsets of its lowest element and its highest. It must have some."""
        low = high = self.offset
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high

    def index(self, key: Any) -> "Layout":
        """Basic indexing: integers, slices, None and one ellipsis."""
        shape, strides, offset = [], [], self.offset
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        for entry in _spell_out(key, len(self.shape)):
            if entry is None:
                shape.append(1)
                strides.append(0)
                continue
            axis, (extent, stride) = next(axes)
            if isinstance(entry, slice):
                chosen = range(extent)[entry]
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                offset += stride * chosen.start
            elif -extent <= entry < extent:
                offset += stride * (entry % extent)
            else:
                raise IndexError(f"index {entry} is outside axis {axis}, of extent {extent}")
        return Layout.dense(shape) if 0 in shape else Layout(tuple(shape), tuple(strides), offset)

    def transpose(self, axes: Sequence[int]) -> "Layout":
        order = normalize_axis_tuple(tuple(axes), len(self.shape))
        if len(order) != len(self.shape):
            raise ValueError(f"axes {tuple(axes)} do not name all {len(self.shape)} axes")
        shape = tuple(self.shape[axis] for axis in order)
        return Layout(shape, tuple(self.strides[axis] for axis in order), self.offset)

    def reshape(self, wanted: Sequence[int]) -> "Layout":
        """Raises ValueError where NumPy would copy."""
        shape = _resolve(wanted, math.prod(self.shape))
        if 0 in shape:
            return Layout.dense(shape)
        # From the innermost out, each new axis takes its share of a run of evenly spaced elements.
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides, run, step = [], 1, 1
        for extent in reversed(shape):
            while run % extent:
                outer_extent, outer_stride = old.pop()
                if run == 1:
                    step = outer_stride
                elif outer_stride != run * step:
                    raise ValueError(
                        f"this view cannot have shape {shape} without a copy; "
                        "client.put(view) makes one on the server"
                    )
                run *= outer_extent
            strides.append(step)
            run, step = run // extent, step * extent
        return Layout(shape, tuple(reversed(strides)), self.offset)


def _spell_out(key: Any, rank: int) -> list[int | slice | None]:
    """Gives an integer or a slice for every axis, with any None in its place among them."""
    given = key if isinstance(key, tuple) else (key,)
    ellipses = sum(entry is ... for entry in given)
    unnamed = rank - (len(given) - ellipses - sum(entry is None for entry in given))
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if unnamed < 0:
        raise IndexError(f"too many indices for a tensor of {rank} axes")
    entries: list[int | slice | None] = []
    for entry in given if ellipses else (*given, ...):
        if entry is ...:
            entries += [slice(None)] * unnamed
        elif entry is None or isinstance(entry, slice):
            entries.append(entry)
        elif isinstance(entry, int | np.integer) and not isinstance(entry, bool):
            entries.append(operator.index(entry))
        else:
            raise IndexError(
                f"a view takes integers, slices, None and an ellipsis, not {type(entry).__name__}"
            )
    return entries


def _resolve(wanted: Sequence[int], size: int) -> tuple[int, ...]:
    """Works out the extent that is -1."""
    shape = [operator.index(extent) for extent in wanted]
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = size // known
    if math.prod(shape) != size or any(extent < 0 for extent in shape):
        raise ValueError(f"{size} elements cannot have shape {tuple(wanted)}")
    return tuple(shape)
