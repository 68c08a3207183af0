"""Prepares the inputs of a Dask reduction: lazy arrays that are cut alike and keep their masks."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from numpy.typing import NDArray

from warpfold import _bands, _foreign, _lost_masks
from warpfold._arrays import as_ids
from warpfold._foreign import Elements
from warpfold._grid import Index


def as_lazy(value: Any, read: Callable[[Any], Elements], *, masked: bool) -> da.Array:
    """A Dask array with chunks of known sizes. `masked` is the caller's option."""
    array: da.Array
    if is_dask_collection(value):
        array = _lost_masks.guarded(da.asarray(value), masked=masked)
    elif isinstance(value, list | tuple) and any(isinstance(one, da.Array) for one in value):
        array = da.stack([as_lazy(one, read, masked=masked) for one in value])
    elif _foreign.is_in_memory(value):
        array = da.from_array(_as_chunk(read(value)))
    else:
        getitem = functools.partial(_read_slice, read)
        array = da.from_array(value, getitem=getitem, meta=np.empty(0, value.dtype))
    if np.isnan(array.shape).any():
        raise ValueError("the chunks' sizes are unknown; call compute_chunk_sizes() first")
    return array


def ids_in_memory(groups: Any) -> Elements | None:
    """None if reading them would have to compute or load anything."""
    items = groups if isinstance(groups, list | tuple) else [groups]
    if any(map(is_dask_collection, items)) or not _foreign.is_in_memory(groups):
        return None
    return as_ids(groups)


def aligned(inputs: Sequence[da.Array]) -> tuple[list[da.Array], list[Index]]:
    """Gives the inputs, cut alike, and the chunks' sizes in the shape that they broadcast to.

    An axis of extent 1 is left for the server to broadcast. Dask's broadcasting drops masks.
    """
    shape = np.broadcast_shapes(*(one.shape for one in inputs))
    padded = [one[(None,) * (len(shape) - one.ndim)] if shape else one for one in inputs]
    sizes = [
        _common_sizes({one.chunks[axis] for one in padded if one.shape[axis] == extent})
        for axis, extent in enumerate(shape)
    ]
    recut = [
        one.rechunk(
            tuple(s if sum(s) == n else (1,) for s, n in zip(sizes, one.shape, strict=True))
        )
        for one in padded
    ]
    return recut, sizes


def aligned_ids(ids: da.Array, sizes: Sequence[Index]) -> da.Array:
    """`sizes` are those of the chunks along each reduced axis."""
    wanted = tuple(map(sum, sizes))
    if ids.shape != wanted or ids.dtype.kind not in "iu":
        raise ValueError(
            f"groups is {ids.dtype} of shape {ids.shape}; it must be an integer for each of "
            f"the {math.prod(wanted)} positions of the reduced axes, in the shape {wanted}"
        )
    recut: da.Array = ids.rechunk(tuple(sizes))
    return recut


def key_of(array: da.Array, index: Index) -> tuple[Any, ...]:
    """Along an axis that is broadcast, the one chunk serves every index."""
    return array.name, *(k if n > 1 else 0 for k, n in zip(index, array.numblocks, strict=True))


def bytes_of(array: da.Array, index: Index) -> int:
    """The size of the chunk that `key_of` names."""
    extents = (sizes[k] for sizes, k in zip(array.chunks, key_of(array, index)[1:], strict=True))
    return int(math.prod(extents) * array.itemsize)


class Blocks:
    """Parts of chunks, as a stream that can be read again if its server fails. None is copied."""

    def __init__(self, parts: Sequence[NDArray[Any]]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter(self._parts)


def joined_ids(chunks: Sequence[Any]) -> NDArray[Any]:
    ids = [_bands.without_mask(as_ids(chunk)) for chunk in chunks]
    # Masks make some of them signed, and NumPy would join those with uint64 as floats.
    return np.concatenate(ids, dtype=np.int64 if len({one.dtype for one in ids}) > 1 else None)


def parts_of(chunks: Sequence[Elements], part: tuple[slice, ...]) -> list[NDArray[Any]]:
    """`part` is of the shape that the chunks broadcast to."""
    shape = np.broadcast_shapes(*(chunk.data.shape for chunk in chunks))
    parts = []
    for chunk in chunks:
        whole_axes = np.equal(chunk.data.shape, shape)
        own = [cut if whole else slice(None) for cut, whole in zip(part, whole_axes, strict=True)]
        key: Any = (*own, ...)  # The ellipsis keeps an array without axes from becoming a scalar.
        parts.append(_as_chunk(chunk)[key])
    return parts


def _common_sizes(cuts: set[Index]) -> Index:
    if len(cuts) == 1:
        return next(iter(cuts))
    ends = np.unique(np.concatenate([np.cumsum([0, *sizes]) for sizes in cuts]))
    return tuple(np.diff(ends).tolist()) or (0,)


def _as_chunk(elements: Elements) -> NDArray[Any]:
    if elements.mask is None or not elements.any_masked():
        return elements.data
    return np.ma.MaskedArray(elements.data, mask=elements.mask)


def _read_slice(read: Callable[[Any], Elements], source: Any, key: Any) -> NDArray[Any]:
    """Dask's own function for this would drop the mask, which a netCDF variable's slices have."""
    return _as_chunk(read(source[key]))
