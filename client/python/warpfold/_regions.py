"""POSIX shared memory that a server has mapped too, and the arrays that lie in it."""

import contextlib
import mmap
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from warpfold import _dtypes
from warpfold.v1 import tensor_pb2 as pb


@contextlib.contextmanager
def create(prefix: str, size: int) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """Gives new memory and its name. Only the name ends with the block, so a crash leaves none."""
    path = Path("/dev/shm", prefix + uuid.uuid4().hex)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        # A full /dev/shm is an error now, and not a SIGBUS at some later write.
        os.posix_fallocate(descriptor, 0, size)
        yield path.name, np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
    finally:
        os.close(descriptor)
        path.unlink()


class Regions:
    """Holds each region's memory, so that no other array can come to have its addresses."""

    def __init__(self) -> None:
        self.by_name: dict[str, NDArray[np.uint8]] = {}

    def find(self, array: NDArray[Any]) -> tuple[str, int] | None:
        """The region that holds an array, and the offset there of its lowest byte."""
        for name, memory in list(self.by_name.items()):
            (start, end), (low, high) = byte_bounds(memory), byte_bounds(array)
            if start <= low <= high <= end:
                return name, low - start
        return None

    def describe(self, array: NDArray[Any]) -> pb.Tensor | None:
        """The array as a reference to shared memory, if the server can read it in place."""
        place = self.find(array) if array.size else None
        if place is None or array.dtype.byteorder == ">":
            return None
        if any(stride % array.itemsize for stride in array.strides):
            return None
        return pb.Tensor(
            dtype=_dtypes.from_numpy(array.dtype),
            shape=array.shape,
            strides=[stride // array.itemsize for stride in array.strides],
            offset=(array.ctypes.data - byte_bounds(array)[0]) // array.itemsize,
            shared=pb.SharedBuffer(region=place[0], byte_offset=place[1]),
        )
