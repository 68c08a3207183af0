"""Every call of a tensor's handle and of a running state's, written once, as in _calls.py."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from warpfold import _reduce, _store
from warpfold._destinations import Add, Append, Write
from warpfold._errors import NotFoundError
from warpfold._resident import Resident
from warpfold._running import Feeder, FeedOptions
from warpfold._session import Effect, Session
from warpfold._step import Step, Take, Target
from warpfold.v1 import store_pb2, tensor_pb2


class TensorCalls(Resident):
    """Each write gives the new version, and with `if_version` fails unless that is the old one."""

    async def numpy(self: Resident, *, timeout: float | None = None) -> NDArray[Any]:
        """Downloads the elements."""
        return await _store.get(self, timeout)

    async def take(
        self: Resident,
        indices: Any,
        *,
        store: bool | str = False,
        to: Target = None,
        timeout: float | None = None,
    ) -> Any:
        """The rows with these indices, as an array, or with `store` or `to` as a handle."""
        step = Take(self, indices, store=store, to=to)
        return await _reduce.answer(
            self._session, step, lambda info: type(self)(self._session, info), timeout
        )

    async def write(
        self: Resident, value: Any, *, if_version: int | None = None, timeout: float | None = None
    ) -> int:
        """Overwrites the elements with `value`, broadcast to their shape."""
        return await _store.update(value, Write(self, if_version=if_version), timeout)

    async def add(
        self: Resident, value: Any, *, if_version: int | None = None, timeout: float | None = None
    ) -> int:
        """Adds `value`, broadcast to their shape, to the elements."""
        return await _store.update(value, Add(self, if_version=if_version), timeout)

    async def append(
        self: Resident, rows: Any, *, if_version: int | None = None, timeout: float | None = None
    ) -> int:
        """Adds one row, or a block of them, within the capacity. Not for a view."""
        return await _store.update(rows, Append(self, if_version=if_version), timeout)

    async def set_shape(
        self: Resident,
        shape: int | Sequence[int],
        *,
        if_version: int | None = None,
        timeout: float | None = None,
    ) -> int:
        """Changes the shape that every caller sees. No element moves. Not for a view."""
        request = store_pb2.ReshapeRequest(
            tensor=self._reference(), shape=np.ravel(shape).tolist(), if_version=if_version
        )
        reply = await self._session.call(
            request,
            store_pb2.ReshapeResponse,
            self._session.deadline(timeout),
            Effect.of_write(guarded=if_version is not None),
        )
        self._observe(reply.info)
        return reply.info.version

    async def drop(
        self: Resident, *, if_version: int | None = None, timeout: float | None = None
    ) -> None:
        """Frees the tensor, once the calls that are reading it have finished. Not for a view."""
        await _drop(self._session, self._reference(), if_version, timeout)

    async def refresh(self: Resident, *, timeout: float | None = None) -> None:
        """Brings the handle's shape, version and time to live up to date."""
        info = await stat(self._session, self.name, timeout)
        if info.id != self._latest.info.id:
            raise NotFoundError(f"another tensor has taken the name {self.name!r}")
        self._observe(info)


class RunningCalls(Feeder):
    """Each call raises NotFoundError once the state is lost, and never starts it again."""

    async def feed(
        self: Feeder,
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        timeout: float | None = None,
        **options: Unpack[FeedOptions],
    ) -> None:
        """Takes in these inputs, or partial states."""
        await _run_on_state(self, self.step(x, y, z, **options), timeout)

    async def read(
        self: Feeder, *, partial: bool = False, as_torch: bool = False, timeout: float | None = None
    ) -> Any:
        """What `reduce` would give for everything that it has taken in."""
        step = self._reading(reset=False, partial=partial, as_torch=as_torch)
        return await _run_on_state(self, step, timeout)

    async def reset(
        self: Feeder, *, partial: bool = False, as_torch: bool = False, timeout: float | None = None
    ) -> Any:
        """Reads it and empties it, with no feed lost in between."""
        step = self._reading(reset=True, partial=partial, as_torch=as_torch)
        return await _run_on_state(self, step, timeout)

    async def drop(self: Feeder, *, timeout: float | None = None) -> None:
        """Frees the state."""
        state = tensor_pb2.ResidentView(name=self.name, id=self._running.identity.id)
        await _drop(self._session, state, None, timeout)


async def _run_on_state(state: Feeder, step: Step, timeout: float | None) -> Any:
    return await _reduce.answer(
        state._session, step, lambda info: Resident(state._session, info), timeout
    )


async def _drop(
    session: Session, tensor: tensor_pb2.ResidentView, if_version: int | None, timeout: float | None
) -> None:
    request = store_pb2.DropRequest(tensor=tensor, if_version=if_version)
    effect = Effect.of_write(guarded=if_version is not None)
    try:
        await session.call(request, store_pb2.DropResponse, session.deadline(timeout), effect)
    except NotFoundError:
        session.last_uses.forget(tensor.name)
        raise
    session.last_uses.forget(tensor.name)


async def stat(session: Session, name: str, timeout: float | None) -> store_pb2.TensorInfo:
    request = store_pb2.StatRequest(name=name)
    return (await session.call(request, store_pb2.StatResponse, session.deadline(timeout))).info
