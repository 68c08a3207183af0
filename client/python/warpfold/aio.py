"""The client for asyncio. It has the blocking client's calls, each to be awaited.

Cancelling a task cancels its call. A stream's blocks may come from an asynchronous iterable.
"""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from typing_extensions import Self

from warpfold import _calls, _handle_calls
from warpfold._arrays import Array
from warpfold._channel import AsyncChannel
from warpfold._signatures import Reduce

__all__ = ["Client", "RunningState", "Tensor"]

_T = TypeVar("_T")
_Later = Coroutine[Any, Any, _T]


class Tensor(_handle_calls.TensorCalls):
    """The handle of a resident tensor, or of a view of one."""

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("this tensor is on the server; use `await tensor.numpy()`")


class RunningState(_handle_calls.RunningCalls):
    """The handle of a running state. Its calls raise NotFoundError once that state is lost."""


class Client(_calls.ClientCalls[Tensor, RunningState]):
    """A connection to a server, or to its replicas too, which many tasks may share."""

    _channel_type = AsyncChannel
    _handle_type = Tensor
    _state_type = RunningState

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
