"""The part of a resident tensor's handle that needs no server: what it is, and views of it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from warpfold import _dtypes
from warpfold._layout import Layout
from warpfold._session import Session
from warpfold.v1 import store_pb2, tensor_pb2


@dataclass
class _Latest:
    """The server's last word on a tensor, shared by all the views of one handle."""

    info: store_pb2.TensorInfo


class Resident:
    """Its properties are as of the last write or `refresh` through this handle or a view of it."""

    def __init__(self, session: Session, info: store_pb2.TensorInfo) -> None:
        self._session = session
        self._latest = _Latest(info)
        self._view: Layout | None = None  # None follows the whole tensor as it grows.

    @property
    def name(self) -> str:
        return self._latest.info.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.to_numpy(self._latest.info.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        return self._latest.info.device

    @property
    def version(self) -> int:
        """New after every write, and never used again."""
        return self._latest.info.version

    @property
    def capacity(self) -> int:
        """The first extent that appends can reach."""
        return self._latest.info.capacity_rows

    @property
    def ttl(self) -> float | None:
        """The seconds that it had left, if it has a time to live."""
        info = self._latest.info
        return info.ttl_seconds if info.HasField("ttl_seconds") else None

    @property
    def persistent(self) -> bool:
        """Whether it is also on the server's disk, and so survives a restart."""
        return self._latest.info.persistent

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        what = "tensor" if self._view is None else "view of"
        return f"<warpfold {what} {self.name!r}: {self.dtype}{list(self.shape)} on {self.device}>"

    def __getitem__(self, key: Any) -> Self:
        """A view, by NumPy's basic indexing."""
        return self._viewed(self._layout.index(key))

    @property
    def T(self) -> Self:
        return self.transpose()

    def transpose(self, *axes: int | Sequence[int]) -> Self:
        """A view with the axes in this order, or reversed."""
        return self._viewed(self._layout.transpose(_flatten(axes) or range(self.ndim)[::-1]))

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """A view in another shape. Raises ValueError where NumPy would copy."""
        return self._viewed(self._layout.reshape(_flatten(shape)))

    @property
    def _layout(self) -> Layout:
        return self._view or Layout.dense(self._latest.info.shape)

    def _viewed(self, layout: Layout | None) -> Self:
        view = copy.copy(self)
        view._view = layout
        return view

    def _reference(self) -> tensor_pb2.ResidentView:
        view = None if self._view is None else tensor_pb2.View(**vars(self._view))
        return tensor_pb2.ResidentView(name=self.name, id=self._latest.info.id, view=view)

    def _observe(self, info: store_pb2.TensorInfo) -> None:
        # Replies to concurrent writes can arrive out of order.
        if info.version >= self.version:
            self._latest.info = info


def _flatten(arguments: tuple[int | Sequence[int], ...]) -> list[int]:
    """NumPy takes both f(1, 2) and f((1, 2))."""
    return [number for argument in arguments for number in np.ravel(argument).tolist()]
