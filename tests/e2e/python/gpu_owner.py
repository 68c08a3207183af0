"""The owner of some simulated GPU memory.

As a program, it has the server at the given address map the given floats, prints the region's name,
and waits to be killed.
"""

import ctypes
import functools
import sys

import numpy as np

from raw_calls import BUILD, Caller


@functools.cache
def driver():
    cuda = ctypes.CDLL(str(BUILD / "sim" / "libcuda.so.1"))
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


class Allocation:
    """Exactly as large as `array`, and exported."""

    def __init__(self, array):
        self.address = ctypes.c_uint64()
        assert (
            driver().cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(array.nbytes)) == 0
        )
        self.write(array)
        uuid, handle = ctypes.create_string_buffer(16), ctypes.create_string_buffer(64)
        assert driver().cuDeviceGetUuid_v2(uuid, 0) == 0
        assert driver().cuIpcGetMemHandle(handle, self.address) == 0
        self.request = {"device_uuid": uuid.raw, "handle": handle.raw}

    def write(self, array):
        size = ctypes.c_size_t(array.nbytes)
        assert driver().cuMemcpyHtoD_v2(self.address, array.tobytes(), size) == 0

    def free(self):
        """Gives the driver's error code, which is not 0 while the server has the memory open."""
        return driver().cuMemFree_v2(self.address)

    def map(self, caller):
        """Gives the open call, and its response."""
        stream = caller.open("MapGpuMemory", **self.request)
        return stream, stream.receive()


if __name__ == "__main__":
    allocation = Allocation(np.frombuffer(bytes.fromhex(sys.argv[2]), np.float32))
    stream, mapped = allocation.map(Caller(sys.argv[1]))
    print(mapped.region, allocation.request["handle"].hex(), flush=True)
    sys.stdin.read()
