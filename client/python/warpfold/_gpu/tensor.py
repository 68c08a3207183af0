"""Another library's CUDA tensor: where its elements are, and what keeps them there."""

import contextlib
import copy
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from warpfold import _dlpack, _dtypes
from warpfold._foreign import is_a
from warpfold._gpu import driver
from warpfold.v1 import tensor_pb2 as pb

SEND_A_COPY = "send a copy from the CPU, as with .cpu()"


def is_on_gpu(value: Any) -> bool:
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return False
    # These two have DLPack's methods, but they fail for some values that can be read otherwise.
    if is_a(value, "torch.masked", "MaskedTensor") or is_a(value, "pyarrow", "Array"):
        return False
    return value.__dlpack_device__()[0] in _dlpack.CUDA_DEVICES


def read(value: Any) -> "GpuTensor | NDArray[Any]":
    """A tensor without elements has no memory to export, and becomes an array."""
    source = _dlpack.exportable(value)
    export = _export(source)
    if 0 in export.layout.shape:
        return np.empty(export.layout.shape, export.dtype)
    return GpuTensor(source, export)


class GpuTensor:
    """Its owner cannot free the memory while this object, or a view of it, is alive."""

    def __init__(self, source: Any, export: _dlpack.Export) -> None:
        self.allocation = driver.allocation_at(export.address)
        if self.allocation.managed or not self.allocation.exportable:
            raise TypeError(
                f"CUDA cannot export the memory of this {type(source).__name__} to the server: "
                f"{_advice(self.allocation)}, or {SEND_A_COPY}"
            )
        self.dtype = export.dtype
        self.layout = export.layout  # Its offset counts from the export's address.
        self._source = source
        self._export = export

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        low, high = self.layout.bounds()
        address, size = self._export.address, self.dtype.itemsize
        return range(address + low * size, address + (high + 1) * size)

    @property
    def placeholder(self) -> str:
        """Stands in a request for the region, until that is mapped. No region has such a name."""
        return f"/{self.allocation.id}"

    def __getitem__(self, key: Any) -> Self:
        view = copy.copy(self)
        view.layout = self.layout.index(key)
        return view

    def describe(self) -> pb.Tensor:
        low, _ = self.layout.bounds()
        byte_offset = self._export.address + low * self.dtype.itemsize - self.allocation.start
        return pb.Tensor(
            dtype=_dtypes.from_numpy(self.dtype),
            shape=self.shape,
            strides=self.layout.strides,
            offset=self.layout.offset - low,
            shared=pb.SharedBuffer(region=self.placeholder, byte_offset=byte_offset),
        )

    def export_again(self) -> None:
        """Has the default stream also wait for the work that has come since `read`."""
        if _export(self._source).address != self._export.address:
            raise ValueError("a GPU tensor's memory has moved since its Step was made")


def _export(source: Any) -> _dlpack.Export:
    """The owner makes the default stream wait for its pending work, as DLPack prescribes."""
    # These libraries look for that work on their current GPU, which may not be the tensor's.
    on_its_gpu: Any = contextlib.nullcontext()
    if is_a(source, "torch", "Tensor"):
        on_its_gpu = sys.modules["torch"].cuda.device(source.get_device())
    elif is_a(source, "cupy", "ndarray"):
        on_its_gpu = sys.modules["cupy"].cuda.Device(source.device.id)
    with on_its_gpu:
        return _dlpack.export(source, stream=driver.DEFAULT_STREAM)


def _advice(allocation: driver.Allocation) -> str:
    if allocation.managed:
        return "it is managed memory. Allocate it as plain device memory"
    if allocation.pool:
        return (
            "it is from a cudaMallocAsync pool. Use the library's default allocator (for PyTorch, "
            "take backend:cudaMallocAsync out of PYTORCH_CUDA_ALLOC_CONF or PYTORCH_ALLOC_CONF)"
        )
    if allocation.start:
        return (
            "it is not from cudaMalloc. For PyTorch, take expandable_segments:True out of "
            "PYTORCH_CUDA_ALLOC_CONF or PYTORCH_ALLOC_CONF"
        )
    return "the driver does not know its address. Give a plain tensor that has its own memory"
