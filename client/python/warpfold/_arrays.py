"""Turns callers' values into arrays, and arrays into the API's bytes and back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold import _dtypes
from warpfold._dlpack import from_dlpack
from warpfold.v1 import tensor_pb2 as pb

# A result without axes is a NumPy scalar, as in NumPy.
Array = NDArray[Any] | Any


def as_array(value: Any) -> NDArray[Any]:
    """Copies nothing that is already in an array of some library."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass a.data and a.mask, where='!y'")
    foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    array = from_dlpack(value) if foreign else np.asarray(value)
    _dtypes.from_numpy(array.dtype)
    return array


def as_keys(value: Any) -> NDArray[Any]:
    """For offsets or ids, where NumPy would make an empty list float64."""
    return np.empty(0, np.int64) if isinstance(value, Sequence) and not value else as_array(value)


def without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    """Undoes a broadcast: cuts each axis of stride 0 to one element."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def to_bytes(array: NDArray[Any], dtype: pb.Dtype) -> bytes:
    """Dense, row-major and little-endian."""
    return np.asarray(array, _dtypes.to_numpy(dtype), order="C").tobytes()


def pieces(array: NDArray[Any], dtype: pb.Dtype, limit: int) -> Iterator[bytes]:
    """Gives `to_bytes` in pieces of at most `limit` bytes, and never copies more than one."""
    size = array.size * _dtypes.to_numpy(dtype).itemsize
    if size == 0:
        return
    if size <= limit or array.ndim == 0:
        yield to_bytes(array, dtype)
    elif rows := limit // (size // len(array)):
        for start in range(0, len(array), rows):
            yield to_bytes(array[start : start + rows], dtype)
    else:
        for row in range(len(array)):
            yield from pieces(array[row, ...], dtype, limit)


def from_buffer(tensor: pb.Tensor, buffer: NDArray[np.uint8]) -> NDArray[Any]:
    """Views the bytes of a result, which has strides only if it is column-major."""
    elements = buffer.view(_dtypes.to_numpy(tensor.dtype))
    return elements.reshape(tuple(tensor.shape), order="F" if tensor.strides else "C")
