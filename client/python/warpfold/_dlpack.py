"""Reads other libraries' tensors in place, including the types that NumPy refuses."""

import ctypes
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from warpfold._layout import Layout

# Values of DLDeviceType and DLDataTypeCode, from dlpack.h.
CUDA_DEVICES = (2, 13)  # Plain memory, and managed.
_HOST_DEVICES = (1, 3, 11)  # The CPU, and memory pinned for CUDA or ROCm.
_UNSIGNED = 1
_NARROW_FLOATS = {4: ml_dtypes.bfloat16, 10: ml_dtypes.float8_e4m3fn, 12: ml_dtypes.float8_e5m2}
_CODE_OF_KIND = {"i": 0, "u": _UNSIGNED, "f": 2, "c": 5, "b": 6}
# By their code and bits.
_DTYPES: dict[tuple[int, int], np.dtype[Any]] = {
    **{(_CODE_OF_KIND[one.kind], 8 * one.itemsize): one for one in map(np.dtype, "?bhiqBHIQefdFD")},
    **{(code, 8 * np.dtype(one).itemsize): np.dtype(one) for code, one in _NARROW_FLOATS.items()},
}


class _Tensor(ctypes.Structure):
    """A DLTensor, which is also the start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    """A DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        address += _VersionedTensor.tensor.offset
    return _Tensor.from_address(address)


class _Relabelled:
    """Exports narrow floats as unsigned integers, so that NumPy does the rest of the import."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.true_type: type | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        self.true_type = _NARROW_FLOATS.get(tensor.type_code)
        if self.true_type is not None:
            tensor.type_code = _UNSIGNED
        return capsule


def exportable(source: Any) -> Any:
    # PyTorch refuses to export a tensor that requires a gradient or is lazily conjugated, and
    # exports a lazily negated one without its sign. These calls copy only the lazy ones.
    for method in ("detach", "resolve_conj", "resolve_neg"):
        if hasattr(source, method):
            source = getattr(source, method)()
    return source


def from_dlpack(source: Any) -> NDArray[Any]:
    """For a tensor in the host's memory."""
    device_type, _ = source.__dlpack_device__()
    if device_type in CUDA_DEVICES:
        raise TypeError(
            f"this {type(source).__name__} is on a GPU, and so must be a whole input without a "
            "mask: not an option, an item of a list, or a block of a stream or a Dask array. "
            "Stack such tensors, feed them to a running state, or copy them, as with .cpu()"
        )
    if device_type not in _HOST_DEVICES:
        raise TypeError(
            f"this {type(source).__name__} is neither on the CPU nor on a CUDA GPU (DLPack device "
            f"type {int(device_type)}); copy it to the CPU first, as with .cpu()"
        )
    exporter = _Relabelled(exportable(source))
    array = np.from_dlpack(exporter)
    return array if exporter.true_type is None else array.view(exporter.true_type)


class Export(NamedTuple):
    """A tensor whose memory this process cannot read."""

    address: int
    dtype: np.dtype[Any]
    layout: Layout
    # It is never consumed, so it keeps the memory, and its own destructor hands that back.
    capsule: object


def export(source: Any, *, stream: int) -> Export:
    """The source has `stream` wait for the work that writes the tensor."""
    capsule = source.__dlpack__(stream=stream)
    tensor = _tensor_in(capsule)
    dtype = _DTYPES.get((tensor.type_code, tensor.type_bits))
    if dtype is None or tensor.type_lanes != 1:
        raise TypeError(f"Warpfold has no element type {getattr(source, 'dtype', 'like this one')}")
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        layout = Layout(shape, tuple(tensor.strides[: tensor.ndim]))
    else:
        layout = Layout.dense(shape)
    return Export((tensor.data or 0) + tensor.byte_offset, dtype, layout, capsule)
