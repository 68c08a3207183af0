"""Chooses how each input travels: by reference, inside the request, or in chunks after it."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold import _arrays, _dtypes
from warpfold._foreign import Elements
from warpfold._gpu import tensor as gpu
from warpfold._gpu.tensor import GpuTensor
from warpfold._layout import Layout
from warpfold._resident import Resident
from warpfold._session import Session
from warpfold._upload import Rows, Source
from warpfold.v1 import tensor_pb2 as pb

Operand = NDArray[Any] | Resident | GpuTensor | Rows

# Above this, chunks are faster than one message.
_MOST_INLINE_BYTES = 1 << 20


def in_place(value: Any) -> Any:
    """Makes a GpuTensor of a CUDA tensor, and leaves any other value as it is."""
    return gpu.read(value) if gpu.is_on_gpu(value) else value


def as_operand(value: Any, *, mask_nulls: bool = False) -> Elements | Resident | GpuTensor | Rows:
    """An array still has its mask here, and must be parted from it before it is packed."""
    value = in_place(value)
    if isinstance(value, Resident | GpuTensor):
        return value
    read = functools.partial(_arrays.as_elements, mask_nulls=mask_nulls)
    return Rows(value, read) if Rows.accepts(value) else read(value)


class Packer:
    """Encodes the tensors of one request, and collects in `sources` those that do not fit."""

    def __init__(self, session: Session, room: int) -> None:
        """Data takes half of `room` at most, which leaves the rest for describing the tensors."""
        self.sources: dict[int, Source] = {}
        self._session = session
        self._inline_bytes = min(room // 2, _MOST_INLINE_BYTES)

    async def pack(self, number: int, operand: Operand, dtype: pb.Dtype | None = None) -> pb.Tensor:
        """`number` is the tensor's in a Chunk. An array is converted to `dtype` on its way."""
        if isinstance(operand, Resident):
            return pb.Tensor(resident=operand._reference())
        if isinstance(operand, GpuTensor):
            return operand.describe()
        if isinstance(operand, Rows):
            first = await operand.first()
            return self._stream(number, first, _dtypes.from_numpy(first.dtype), operand)

        own_dtype = _dtypes.from_numpy(operand.dtype)
        dtype = dtype or own_dtype
        if dtype == own_dtype and (shared := self._session.regions.describe(operand)):
            return shared
        compact = _arrays.without_repeats(operand)
        size = compact.size * _dtypes.to_numpy(dtype).itemsize
        if size > max(self._inline_bytes, 0):
            return self._stream(number, operand, dtype, None)
        self._inline_bytes -= size
        tensor = pb.Tensor(dtype=dtype, shape=operand.shape, data=_arrays.to_bytes(compact, dtype))
        if compact.shape != operand.shape:
            varies = np.equal(compact.shape, operand.shape)
            tensor.strides.extend((varies * Layout.dense(compact.shape).strides).tolist())
        return tensor

    def _stream(
        self, number: int, array: NDArray[Any], dtype: pb.Dtype, more: Rows | None
    ) -> pb.Tensor:
        source = self.sources[number] = Source(array, dtype, more)
        return pb.Tensor(dtype=dtype, shape=source.shape, streamed=pb.Streamed())
