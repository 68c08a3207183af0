"""Has the server map GPU tensors' allocations, and holds the tensors until it has unmapped them.

CUDA leaves it undefined what happens if exported memory is freed while another process maps it.
A mapping lasts as long as its MapGpuMemory call, so that call is never cancelled and has no
deadline. The client closes its side, and the call holds the tensors until the server ends it.
"""

import atexit
import concurrent.futures
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from grpc import StatusCode

from warpfold._channel import Channel, Deadline, LastingCall
from warpfold._errors import UNANSWERED, DeadlineExceededError, Error, error_for
from warpfold._gpu import driver
from warpfold._gpu.tensor import SEND_A_COPY, GpuTensor
from warpfold.v1 import store_pb2, tensor_pb2

T = TypeVar("T")

# The server's name for each GpuTensor.placeholder.
RegionNames = Mapping[str, str]
_Ending = concurrent.futures.Future[None]

_PATH = "/warpfold.v1.WarpfoldService/MapGpuMemory"
_EXIT_SECONDS = 5.0
# The shortest sleep takes longer than this, so work that is nearly done is polled without one.
_SPIN_SECONDS = 2e-4
_LONGEST_POLL_SECONDS = 0.01


@dataclass(eq=False)
class _Mapping:
    call: LastingCall[store_pb2.MapGpuMemoryResponse]
    readers: int = 0  # The calls in progress that use it.


class GpuMappings:
    """One client's. Thread-safe. Calls that read the same allocation use the same mapping."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        # Both are by the allocation's id.
        self._current: dict[int, _Mapping] = {}
        self._shared: dict[int, dict[range, GpuTensor]] = {}
        self._unended: set[_Ending] = set()  # Also of the mappings that are no longer current.
        _every_clients_mappings.add(self)

    async def reading(
        self,
        tensors: Sequence[GpuTensor],
        call: Callable[[RegionNames], Awaitable[T]],
        deadline: Deadline,
    ) -> T:
        """Makes the call once the tensors are mapped, and their owners' pending work is done."""
        if not tensors:
            return await call({})
        mappings: list[_Mapping] = []
        answered = False
        try:
            for tensor in tensors:
                mappings.append(self._acquire(tensor))
            await self._wait_for_owners(tensors, deadline)
            names = {
                tensor.placeholder: await self._region(mapping, deadline)
                for tensor, mapping in zip(tensors, mappings, strict=True)
            }
            result = await call(names)
            answered = True
            return result
        except Error as error:
            answered = not isinstance(error, UNANSWERED)
            raise
        finally:
            with self._lock:
                endings = [
                    self._release(mapping, tensor, answered=answered)
                    for tensor, mapping in zip(tensors, mappings, strict=False)
                ]
            if answered:
                # The caller can then free the memory at once. A timeout here loses no result.
                await self._wait_until_unmapped(endings, deadline)

    async def share(self, tensor: GpuTensor, deadline: Deadline) -> None:
        async def keep(_: RegionNames) -> None:
            with self._lock:
                self._shared.setdefault(tensor.allocation.id, {})[tensor.span] = tensor

        await self.reading([tensor], keep, deadline)

    async def unshare(self, view: GpuTensor, deadline: Deadline) -> None:
        """Of the shared tensors that hold `view`, lets go of the smallest."""
        with self._lock:
            wanted = view.span
            spans = [
                span
                for span in self._shared.get(view.allocation.id, ())
                if span.start <= wanted.start and wanted.stop <= span.stop
            ]
            if not spans:
                raise ValueError("this client does not share that tensor")
            ending = self._unshare(view.allocation.id, min(spans, key=len))
        if not await self._wait_until_unmapped([ending], deadline):
            raise DeadlineExceededError(
                "the server has not unmapped the tensor yet; the client holds it until then"
            )

    def unshare_all(self) -> list[_Ending]:
        """Does not wait. Gives the ending of every mapping that is still open."""
        with self._lock:
            for allocation, spans in list(self._shared.items()):
                for span in list(spans):
                    self._unshare(allocation, span)
            return list(self._unended)

    async def close(self, deadline: Deadline) -> None:
        await self._wait_until_unmapped(self.unshare_all(), deadline)

    def _acquire(self, tensor: GpuTensor) -> _Mapping:
        allocation = tensor.allocation
        with self._lock:
            mapping = self._current.get(allocation.id)
            # A restart of the server ends the call. A shared tensor is then mapped again.
            if mapping is None or mapping.call.ended.done():
                mapping = self._current[allocation.id] = _Mapping(self._map(allocation))
            mapping.readers += 1
            return mapping

    def _map(self, allocation: driver.Allocation) -> LastingCall[store_pb2.MapGpuMemoryResponse]:
        request = store_pb2.MapGpuMemoryRequest(
            device_uuid=driver.device_uuid(allocation), handle=driver.ipc_handle(allocation)
        )
        call = self._channel.lasting_call(_PATH, request, store_pb2.MapGpuMemoryResponse)
        self._unended.add(call.ended)
        # The callback also keeps this object alive, for `_unmap_at_exit` to find.
        call.ended.add_done_callback(lambda ended: self._unended.discard(ended))
        return call

    def _release(self, mapping: _Mapping, tensor: GpuTensor, *, answered: bool) -> _Ending | None:
        """Needs the lock. Gives the mapping's ending, if that has now been asked for."""
        key = tensor.allocation.id
        mapping.readers -= 1
        if self._current.get(key) is mapping:
            # Without an answer the server may still be reading, and only the mapping's end shows
            # that it has stopped. So even a shared tensor's mapping ends then.
            if answered and (mapping.readers or key in self._shared):
                return None
            del self._current[key]
        mapping.call.hold(tensor)
        if mapping.readers:
            return None
        mapping.call.finish()
        return mapping.call.ended

    def _unshare(self, allocation: int, span: range) -> _Ending | None:
        """Needs the lock."""
        tensor = self._shared[allocation].pop(span)
        if not self._shared[allocation]:
            del self._shared[allocation]
        if (mapping := self._current.get(allocation)) is None:
            return None
        mapping.readers += 1
        return self._release(mapping, tensor, answered=True)

    async def _region(self, mapping: _Mapping, deadline: Deadline) -> str:
        if not await self._channel.wait_for(mapping.call.reply, deadline):
            raise DeadlineExceededError("the server has not mapped the GPU tensor in time")
        reply = mapping.call.reply.result()
        if isinstance(reply, Error):
            raise _explained(reply)
        return reply.region

    async def _wait_for_owners(self, tensors: Sequence[GpuTensor], deadline: Deadline) -> None:
        """Polls, since the driver's own wait would ignore the deadline and block an event loop."""
        start = time.monotonic()
        for context in {tensor.allocation.context for tensor in tensors}:
            with contextlib.closing(driver.Event(context)) as event:
                while not event.is_done():
                    if deadline.left() == 0:
                        raise DeadlineExceededError("the GPU's pending work has not ended in time")
                    if (waited := time.monotonic() - start) > _SPIN_SECONDS:
                        await self._channel.sleep(min(waited / 16, _LONGEST_POLL_SECONDS))

    async def _wait_until_unmapped(
        self, endings: Iterable[_Ending | None], deadline: Deadline
    ) -> bool:
        return all([await self._channel.wait_for(one, deadline) for one in endings if one])


def fill_in_regions(tensors: Iterable[tensor_pb2.Tensor], names: RegionNames) -> None:
    for tensor in tensors:
        if name := names.get(tensor.shared.region):
            tensor.shared.region = name


def _explained(refusal: Error) -> Error:
    """A new exception, since several calls may be waiting for one mapping."""
    code, message = refusal.code, str(refusal)
    if code == StatusCode.UNIMPLEMENTED:
        code = StatusCode.FAILED_PRECONDITION
        message = f"this server is too old to read GPU tensors; upgrade it, or {SEND_A_COPY}"
    elif not isinstance(refusal, UNANSWERED) and code != StatusCode.UNAUTHENTICATED:
        message = f"the server cannot read this GPU tensor: {message}. You can also {SEND_A_COPY}"
    error = error_for(code, message, refusal.reason)
    error.request_id = refusal.request_id
    return error


_every_clients_mappings: weakref.WeakSet[GpuMappings] = weakref.WeakSet()


@atexit.register
def _unmap_at_exit() -> None:
    """The process's end frees its memory too."""
    endings = [end for mappings in list(_every_clients_mappings) for end in mappings.unshare_all()]
    concurrent.futures.wait(endings, _EXIT_SECONDS)


if hasattr(os, "register_at_fork"):
    # The mappings are the parent's, and the child has none of their threads.
    os.register_at_fork(after_in_child=_every_clients_mappings.clear)
