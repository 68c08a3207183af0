"""The client for asyncio. It has the blocking client's calls, each to be awaited.

Cancelling a task cancels its call. A stream's blocks may come from an asynchronous iterable.
"""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from typing_extensions import Self

from warpfold import _calls
from warpfold._arrays import Array
from warpfold._channel import AsyncChannel
from warpfold._signatures import Reduce

__all__ = ["Client", "Tensor"]

_T = TypeVar("_T")
_Later = Coroutine[Any, Any, _T]


class Tensor(_calls.TensorCalls):
    """The handle of a resident tensor, or of a view of one."""

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("this tensor is on the server; use `await tensor.numpy()`")


class Client(_calls.ClientCalls[Tensor]):
    """A connection to one server, which many tasks may share."""

    _channel_type = AsyncChannel
    _handle_type = Tensor

    if TYPE_CHECKING:
        reduce: Reduce[
            _Later[Array],
            _Later[tuple[Array, ...]],
            _Later[Tensor],
            _Later[tuple[Tensor, ...]],
            _Later[bytes],
        ]
    else:
        reduce = _calls.reduce

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
