"""The few calls of the CUDA driver that export memory. Names and numbers are those of cuda.h."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p
from typing import NamedTuple

# CU_STREAM_LEGACY. DLPack gives the default stream the same number.
DEFAULT_STREAM = 1

_NOT_READY = 600
_EVENT_DISABLE_TIMING = 2
_UUID_BYTES = 16
_HANDLE_BYTES = 64


class Allocation(NamedTuple):
    """What the driver knows of the memory around an address. All zeros if it knows nothing."""

    context: int
    id: int  # This process never uses it again, even for memory at the same address.
    managed: int
    device: int
    exportable: int
    start: int
    pool: int


# The CUpointer_attribute of each field.
_ATTRIBUTES = (c_int * 7)(
    *Allocation(context=1, id=7, managed=8, device=9, exportable=10, start=11, pool=17)
)


def allocation_at(address: int) -> Allocation:
    # The narrower attributes fill the low bytes of their zeroed slots.
    values = (c_uint64 * len(_ATTRIBUTES))()
    first = ctypes.addressof(values)
    slots = (c_void_p * len(values))(*range(first, first + 8 * len(values), 8))
    _call("cuPointerGetAttributes", len(values), _ATTRIBUTES, slots, c_uint64(address))
    return Allocation(*values)


def ipc_handle(allocation: Allocation) -> bytes:
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    with _Current(allocation.context):
        _call("cuIpcGetMemHandle", handle, c_uint64(allocation.start))
    return handle.raw


def device_uuid(allocation: Allocation) -> bytes:
    device, uuid = c_int(), ctypes.create_string_buffer(_UUID_BYTES)
    _call("cuDeviceGet", byref(device), allocation.device)
    _call("cuDeviceGetUuid_v2", uuid, device)
    return uuid.raw


class Event:
    """Marks the work that is now in a context's default stream."""

    def __init__(self, context: int) -> None:
        self._current, self._handle = _Current(context), c_void_p()
        with self._current:
            _call("cuEventCreate", byref(self._handle), _EVENT_DISABLE_TIMING)
            try:
                _call("cuEventRecord", self._handle, c_void_p(DEFAULT_STREAM))
            except RuntimeError:
                self.close()
                raise

    def is_done(self) -> bool:
        with self._current:
            result = _library().cuEventQuery(self._handle)
        if result == _NOT_READY:
            return False
        _check("cuEventQuery", result)
        return True

    def close(self) -> None:
        with self._current:
            _library().cuEventDestroy_v2(self._handle)


class _Current:
    """Makes a context this thread's for a block. It is a class since that is quicker to enter."""

    def __init__(self, context: int) -> None:
        self._context = c_void_p(context)

    def __enter__(self) -> None:
        _call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *exception: object) -> None:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@functools.cache
def _library() -> ctypes.CDLL:
    """The library that made the tensor has already loaded and initialised it."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise TypeError(
            f"the tensor is on a GPU, but the CUDA driver cannot be loaded ({error}); "
            "copy it to the CPU"
        ) from None


def _call(function: str, *arguments: object) -> None:
    _check(function, getattr(_library(), function)(*arguments))


def _check(function: str, result: int) -> None:
    if result:
        name = c_char_p()
        _library().cuGetErrorName(result, byref(name))
        raise RuntimeError(
            f"{function} failed with {name.value.decode() if name.value else result}"
        )
