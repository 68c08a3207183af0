"""Tensors that come back, whole or in chunks."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold import _arrays, _dtypes
from warpfold._channel import Stream
from warpfold.v1 import tensor_pb2 as pb


def unpack(tensor: pb.Tensor) -> NDArray[Any]:
    """Gives an array that the caller may write to."""
    return _arrays.from_buffer(tensor, np.frombuffer(tensor.data, np.uint8).copy())


async def download(stream: Stream[Any], tensor: pb.Tensor) -> NDArray[Any]:
    """Reads the next chunks, which are those of `tensor`."""
    buffer = np.empty(math.prod(tensor.shape) * _dtypes.to_numpy(tensor.dtype).itemsize, np.uint8)
    filled = 0
    while filled < buffer.size:
        piece = np.frombuffer((await stream.receive()).chunk.data, np.uint8)
        buffer[filled : filled + piece.size] = piece
        filled += piece.size
    return _arrays.from_buffer(tensor, buffer)
