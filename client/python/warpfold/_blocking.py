"""The blocking client: the coroutines of _calls.py, over a channel on which none suspends."""

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Self

from warpfold import _calls
from warpfold._arrays import Array
from warpfold._calls import ClientCalls, Endpoint
from warpfold._channel import Channel
from warpfold._handle_calls import RunningCalls, TensorCalls
from warpfold._resident import Resident
from warpfold._running import Feeder
from warpfold._signatures import Reduce

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(call: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(call)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            call(*args, **kwargs).send(None)
        except StopIteration as returned:
            value: T = returned.value
            return value
        raise AssertionError(f"{call.__name__} suspended on a blocking channel")

    return run


class Tensor(Resident):
    """The handle of a resident tensor, or of a view of one."""

    numpy = _blocking(TensorCalls.numpy)
    take = _blocking(TensorCalls.take)
    write = _blocking(TensorCalls.write)
    add = _blocking(TensorCalls.add)
    append = _blocking(TensorCalls.append)
    set_shape = _blocking(TensorCalls.set_shape)
    drop = _blocking(TensorCalls.drop)
    refresh = _blocking(TensorCalls.refresh)

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].write(value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("this tensor is on the server, so reading it makes a copy")
        return np.asarray(self.numpy(), dtype)


class RunningState(Feeder):
    """The handle of a running state. Its calls raise NotFoundError once that state is lost."""

    feed = _blocking(RunningCalls.feed)
    read = _blocking(RunningCalls.read)
    reset = _blocking(RunningCalls.reset)
    drop = _blocking(RunningCalls.drop)


class Client(Endpoint[Tensor, RunningState]):
    """A connection to a server, or to its replicas too, which many threads may share.

    KeyboardInterrupt cancels a call, and so does `close` from another thread.
    """

    _channel_type = Channel
    _handle_type = Tensor
    _state_type = RunningState

    if TYPE_CHECKING:
        reduce: Reduce[Array, tuple[Array, ...], Tensor, tuple[Tensor, ...], bytes]
    else:
        reduce = _blocking(_calls.reduce)
    batch = _blocking(ClientCalls.batch)
    search = _blocking(ClientCalls.search)
    explain = _blocking(ClientCalls.explain)
    info = _blocking(ClientCalls.info)
    health = _blocking(ClientCalls.health)
    put = _blocking(ClientCalls[Tensor, RunningState].put)
    tensor = _blocking(ClientCalls[Tensor, RunningState].tensor)
    running = _blocking(ClientCalls[Tensor, RunningState].running)
    list = _blocking(ClientCalls[Tensor, RunningState].list)
    shared_array = _blocking(ClientCalls.shared_array)
    share = _blocking(ClientCalls.share)
    regions = _blocking(ClientCalls.regions)
    unshare = _blocking(ClientCalls.unshare)
    close = _blocking(ClientCalls.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
