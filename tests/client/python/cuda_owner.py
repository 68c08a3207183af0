"""A small library of CUDA tensors with DLPack, for a process that has the simulator as its driver.

The simulator runs a stream only when it is waited for, and refuses to free memory that another
process still maps. So a missing wait shows as wrong elements, and an early release in `faults`.
"""

import ctypes
import functools
import weakref
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

_NON_BLOCKING = 1
_DLPACK_CUDA = 2
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_CAPSULE_NAME = b"dltensor"

# The addresses of the allocations that have not been freed, and the errors from freeing others.
live: set[int] = set()
faults: list[int] = []


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_Destructor = ctypes.PYFUNCTYPE(None, c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, _Destructor)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_exported: dict[int, object] = {}  # What each capsule keeps alive.
_destroy_capsule = _Destructor(lambda capsule: _exported.__delitem__(capsule))


@functools.cache
def _driver():
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    return cuda, context


def _try(function, *arguments):
    cuda, context = _driver()
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    result = getattr(cuda, function)(*arguments)
    assert cuda.cuCtxPopCurrent_v2(byref(c_void_p())) == 0
    return result


def _call(function, *arguments):
    result = _try(function, *arguments)
    assert result == 0, f"{function} gave {result}"


@functools.cache
def _side_stream():
    stream = c_void_p()
    _call("cuStreamCreate", byref(stream), _NON_BLOCKING)
    return stream


def _free(address):
    _call("cuStreamSynchronize", _side_stream())
    if result := _try("cuMemFree_v2", c_uint64(address)):
        faults.append(result)
    live.remove(address)


class _Memory:
    def __init__(self, size, pooled):
        address = c_uint64()
        if pooled:
            _call("cuMemAllocAsync", byref(address), c_size_t(size), _side_stream())
        else:
            _call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self.address = address.value
        live.add(self.address)
        weakref.finalize(self, _free, self.address)


class Tensor:
    """It has a twin on the host, whose views give the layouts of its own."""

    def __init__(self, memory, whole, host):
        self._memory, self._whole, self.host = memory, whole, host

    def __getitem__(self, key):
        return self.view(lambda host: host[key])

    def view(self, change):
        return Tensor(self._memory, self._whole, change(self.host))

    def fill(self, value):
        """Only enqueues the write, on a side stream."""
        self.host[...] = value
        source, size = c_void_p(self._whole.ctypes.data), c_size_t(self._whole.nbytes)
        _call("cuMemcpyHtoDAsync_v2", c_uint64(self._memory.address), source, size, _side_stream())
        return self

    def __dlpack_device__(self):
        return _DLPACK_CUDA, 0

    def __dlpack__(self, *, stream):
        event, host = c_void_p(), self.host
        _call("cuEventCreate", byref(event), 0)
        _call("cuEventRecord", event, _side_stream())
        _call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        _call("cuEventDestroy_v2", event)
        extents = c_int64 * host.ndim
        tensor = _DLTensor(
            data=self._memory.address,
            device=(_DLPACK_CUDA, 0),
            ndim=host.ndim,
            code=_TYPE_CODES[host.dtype.name.rstrip("0123456789")],
            bits=8 * host.itemsize,
            lanes=1,
            shape=extents(*host.shape),
            strides=None
            if host.flags.c_contiguous
            else extents(*(stride // host.itemsize for stride in host.strides)),
            byte_offset=host.ctypes.data - self._whole.ctypes.data,
        )
        capsule = _new_capsule(ctypes.addressof(tensor), _CAPSULE_NAME, _destroy_capsule)
        _exported[id(capsule)] = tensor, self._memory
        return capsule


def tensor(value, dtype=None, *, pooled=False):
    """In an allocation of exactly its size."""
    host = np.array(value, dtype, order="C")
    return Tensor(_Memory(host.nbytes, pooled), host, host).fill(host)
