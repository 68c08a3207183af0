"""Every call of a client, written once, as coroutines. _handle_calls.py has those of handles.

warpfold.aio's classes inherit these methods, and the blocking classes wrap them. A method's `self`
is therefore annotated with the base that both kinds share, and may use only what that has.
"""

import builtins
import contextlib
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from google.protobuf import empty_pb2, wrappers_pb2
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Unpack

from warpfold import _dtypes, _masks, _reduce, _regions, _running, _store, _warnings
from warpfold._batch import Batch
from warpfold._channel import Channel, Deadline
from warpfold._credentials import Credentials, File, Tls
from warpfold._destinations import Running, Store
from warpfold._errors import (
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from warpfold._gpu import tensor as gpu
from warpfold._gpu.tensor import GpuTensor
from warpfold._handle_calls import stat
from warpfold._resident import Resident
from warpfold._running import Feeder
from warpfold._search import Metric, Search
from warpfold._session import Effect, Session
from warpfold._spec import Op, checked
from warpfold._step import NestedOptions, Step, StepOptions
from warpfold.v1 import service_pb2, store_pb2, tensor_pb2

Handle = TypeVar("Handle", bound=Resident)
State = TypeVar("State", bound=Feeder)
T = TypeVar("T")

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_SERVING = 1
_CLOSE_SECONDS = 5.0


class Endpoint(Generic[Handle, State]):
    _channel_type: type[Channel]
    _handle_type: type[Handle]
    _state_type: type[State]

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        timeout: float | None = None,
        retries: int = 3,
        token: str | None = None,
        token_file: File | None = None,
        tls: Tls | bool | None = None,
    ) -> None:
        """Reads the files now, and connects at the first call.

        Args:
            address: "host:port" or "unix:PATH". By default $WARPFOLD_SERVER, or 127.0.0.1:50051.
                With a list, calls that need nothing that a server holds go to each in turn, and
                all others to the first.
            timeout: Seconds for each call that gives none, retries included. By default no limit.
            retries: Further tries while the server is overloaded. Also while it is unavailable,
                for calls that only read and for writes with `if_version`.
            token: A bearer token. Without TLS, anyone on the way can read it.
            token_file: A file whose first token is taken. By default $WARPFOLD_TOKEN_FILE.
            tls: Whether to connect by TLS, or how. By default as the $WARPFOLD_TLS variables say.
        """
        credentials = Credentials.of(token, token_file, tls)
        channels = [self._channel_type(one, credentials) for one in _addresses(address)]
        self._session = Session(channels, timeout, retries)

    def __repr__(self) -> str:
        addresses = ", ".join(replica.channel.address for replica in self._session.replicas)
        return f"<warpfold client of {addresses}>"

    def _handle(self, info: store_pb2.TensorInfo) -> Handle:
        return self._handle_type(self._session, info)


def _addresses(given: str | Sequence[str] | None) -> list[str]:
    if given is None or isinstance(given, str):
        return [given or os.environ.get("WARPFOLD_SERVER") or "127.0.0.1:50051"]
    addresses = list(given)
    if not addresses or not all(isinstance(one, str) and one for one in addresses):
        raise ValueError(f"address must be a string or a list of one or more, not {given!r}")
    return addresses


async def reduce(
    self: Endpoint[Any, Any],
    op: Op | Sequence[Op],
    x: Any = None,
    y: Any = None,
    z: Any = None,
    *,
    timeout: float | None = None,
    **options: Unpack[StepOptions],
) -> Any:
    """Computes one reduction, or a list of them, which gives a tuple.

    An input is anything that NumPy or DLPack can read, a CUDA tensor, a resident tensor or a view
    of one, or an iterable of blocks of rows. Masked elements are left out, and with `masked` so
    are nulls. A result is an array, or with `as_torch` a PyTorch tensor; with `store` or `to` a
    handle; and with `partial` the bytes of an unfinished state. `report` gives a pair: all that,
    and how the request ran.
    """
    return await _reduce.answer(self._session, Step(op, x, y, z, **options), self._handle, timeout)


class ClientCalls(Endpoint[Handle, State]):
    async def batch(
        self: Endpoint[Any, Any],
        steps: Iterable[Step],
        *,
        return_exceptions: bool = False,
        timeout: float | None = None,
    ) -> builtins.list[Any]:
        """Runs the steps in order, in few round trips, and gives what `reduce` would for each.

        A step that fails stops only those that use it. Once all have ended the first failure is
        raised, unless `return_exceptions` puts each in its step's place.
        """
        batch = Batch(self._session, self._handle, self._session.deadline(timeout))
        steps = list(steps)
        outcomes = await batch.run(steps)
        # Not sooner, since a filter can turn a warning into an exception.
        _warnings.issue(batch.warnings(steps))
        for position, outcome in enumerate(outcomes):
            if isinstance(outcome, Error) and not return_exceptions:
                outcome.args = (f"step {position}: {outcome}",)
                raise outcome
        return outcomes

    async def search(
        self: Endpoint[Any, Any],
        x: Any,
        queries: Any,
        k: int = 10,
        *,
        metric: Metric = "dot",
        mask: Any = None,
        fast: bool = False,
        timeout: float | None = None,
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Gives the scores and the indices of the `k` rows of `x` that best match each query.

        The best comes first, and the lowest index among equals. A row is left out if its entry in
        `mask` is 0, or its score is NaN. If too few are left, the last indices are -1.
        """
        step = Search(x, queries, k, metric=metric, mask=mask, fast=fast)
        scores, indices = await _reduce.answer(self._session, step, self._handle, timeout)
        return scores, indices

    async def explain(
        self: Endpoint[Any, Any],
        op: Op | Sequence[Op],
        x: Any,
        y: Any = None,
        z: Any = None,
        *,
        arch: str = "",
        listing: Literal["source", "ptx", "assembly"] | None = None,
        compile: bool = False,
        partial: bool = False,
        states: int | Iterable[Any] = 0,
        running: bool | str | Running | None = None,
        streamed: bool = False,
        timeout: float | None = None,
        **options: Unpack[NestedOptions],
    ) -> service_pb2.ExplainResponse:
        """Says how a request would run. Only the inputs' types and layouts are sent.

        Args:
            states: The partial states that it merges, or just their number.
            running: If true, it adds to a running state that exists. The name does not matter.
            streamed: Whether its inputs arrive in chunks, as large arrays and iterables do.
        """
        session, deadline = self._session, self._session.deadline(timeout)
        step = Step(op, x, y, z, **checked(options, NestedOptions))
        if step._has_rows or step._references:
            raise TypeError("explain takes arrays and resident tensors; see streamed=True")
        # Only types are sent. But kernels are compiled for the server that holds the tensors.
        effect = Effect.READS if compile else Effect.NONE
        filtered, server = step._needs_filter(), await session.server(deadline, effect)
        x, y, z = step._inputs_to_send(server, filtered)
        # A server that is too old to give a mode ignores these fields.
        newer_fields = service_pb2.ExplainRequest(
            segments=_tensor_type(session, step._keys.get("segments")),
            groups=_tensor_type(session, _masks.without_mask(step._keys.get("groups"))),
            num_groups=step._num_groups,
            partial=bool(partial),
            states=len(list(states)) if isinstance(states, Iterable) else states,
            running=bool(running),
            streamed=bool(streamed),
        )
        request = service_pb2.ExplainRequest(
            x=_tensor_type(session, x),
            y=_tensor_type(session, y),
            z=_tensor_type(session, z),
            spec=step._encode_spec(server, filtered),
            arch=arch,
            listing=listing and f"LISTING_{listing.upper()}",
            compile=compile,
            then=step._then._encode(server) if step._then else None,
        )
        request.MergeFrom(newer_fields)
        explanation = await session.call(request, service_pb2.ExplainResponse, deadline, effect)
        if newer_fields.ByteSize() and not explanation.mode:
            raise FailedPreconditionError(
                "this server is too old to explain segments, groups, states or streams"
            )
        _warnings.issue(explanation.warnings)
        return explanation

    async def info(
        self: Endpoint[Any, Any], *, timeout: float | None = None
    ) -> service_pb2.GetInfoResponse:
        """The server's release, devices, operations and limits."""
        request, deadline = service_pb2.GetInfoRequest(), self._session.deadline(timeout)
        return await self._session.call(request, service_pb2.GetInfoResponse, deadline)

    async def health(self: Endpoint[Any, Any], *, timeout: float | None = None) -> bool:
        """Whether the server answers, and says that it is serving. It is asked once."""
        first, deadline = self._session.first, self._session.deadline(timeout)
        try:
            await first.check_connection(deadline)
            # On the wire these are the health protocol's messages, which saves a dependency.
            status = await first.channel.unary(
                _HEALTH_CHECK, empty_pb2.Empty(), wrappers_pb2.Int32Value, deadline
            )
        except (UnavailableError, DeadlineExceededError):
            return False
        return status.value == _SERVING

    async def put(
        self: Endpoint[Handle, Any],
        value: Any,
        name: str = "",
        *,
        device: str = "",
        ttl: float | None = None,
        capacity: int = 0,
        if_version: int | None = None,
        persist: bool = False,
        timeout: float | None = None,
    ) -> Handle:
        """Makes a resident tensor from an array, or on the server from a view of another.

        It lasts until it is dropped or replaced, or for `ttl` seconds; not as long as its handle.
        `capacity` reserves rows for appends, and `if_version=0` requires that the name is free.
        With `persist` it is on the server's disk too, and survives a restart.
        """
        store = Store(
            name, device=device, ttl=ttl, capacity=capacity, if_version=if_version, persist=persist
        )
        deadline = self._session.deadline(timeout)
        return self._handle(await _store.put(self._session, value, store, deadline))

    async def tensor(
        self: Endpoint[Handle, Any], name: str, *, timeout: float | None = None
    ) -> Handle:
        """The handle of the resident tensor that now has this name."""
        return self._handle(await stat(self._session, name, timeout))

    async def running(
        self: Endpoint[Any, State],
        name: str,
        op: Op | Sequence[Op] | None = None,
        *,
        persist: bool = False,
        ttl: float | None = None,
        timeout: float | None = None,
        **options: Unpack[NestedOptions],
    ) -> State:
        """The handle of a running state. It goes on with the one that has this name, if any.

        Otherwise the first feed makes the state. Without `op` the state must exist, and the server
        says what it computes. Each feed starts `ttl` again, and with `persist` is on the server's
        disk before it returns.
        """
        session, deadline = self._session, self._session.deadline(timeout)
        given = checked(options, NestedOptions)
        if op is None and given:
            raise TypeError(f"{min(given)} needs op; without that the server's own spec is used")
        await session.refuse_old_server("handles of running states", deadline)
        state = None
        with contextlib.suppress(*([] if op is None else [NotFoundError])):
            state = await stat(session, name, deadline.left())
        running = _running.known(name, state, persist=persist, ttl=ttl)
        if op is not None:
            return self._state_type(session, running, op, given)
        assert state is not None
        return self._state_type(session, running, *_running.stored_request(state))

    async def list(
        self: Endpoint[Handle, Any], prefix: str = "", *, timeout: float | None = None
    ) -> builtins.list[Handle]:
        """The resident tensors whose names start with `prefix`, in the order of their names."""
        deadline = self._session.deadline(timeout)
        request = store_pb2.ListRequest(prefix=prefix)
        tensors: builtins.list[Handle] = []
        while True:
            page = await self._session.call(request, store_pb2.ListResponse, deadline)
            tensors += map(self._handle, page.tensors)
            if not page.more:
                return tensors
            request.after = tensors[-1].name

    async def shared_array(
        self: Endpoint[Any, Any],
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float64,
        *,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """An array of zeros in memory that a server on this host, run by this user, also maps.

        The server reads it, and any view of it, in place. Do not write to it during such a call.
        """
        session, deadline = self._session, self._session.deadline(timeout)
        element, extents = _dtypes.to_numpy(_dtypes.from_numpy(dtype)), np.broadcast_shapes(shape)
        prefix = (await session.server(deadline)).shared_memory_prefix
        if not prefix:
            raise PermissionDeniedError("the server was started without --allow-shared-memory")
        size = math.prod(extents) * element.itemsize
        with _regions.create(prefix, max(size, 1)) as (name, region):
            request = store_pb2.RegisterRegionRequest(name=name, owned=True)
            await session.call(request, store_pb2.RegisterRegionResponse, deadline)
        session.regions.by_name[name] = region
        return region.memory[:size].view(element).reshape(extents)

    async def share(self: Endpoint[Any, Any], tensor: T, *, timeout: float | None = None) -> T:
        """Keeps a CUDA tensor mapped by the server until `unshare`, and gives it back.

        Calls on it, and on any view of it, then need not map it each time.
        """
        if not gpu.is_on_gpu(tensor):
            raise TypeError(
                f"share takes a CUDA tensor, and this {type(tensor).__name__} is not one; "
                "for the host's memory, see shared_array"
            )
        if isinstance(on_gpu := gpu.read(tensor), GpuTensor):
            await self._session.gpu.share(on_gpu, self._session.deadline(timeout))
        return tensor

    async def regions(
        self: Endpoint[Any, Any], *, timeout: float | None = None
    ) -> builtins.list[store_pb2.RegionInfo]:
        """The shared memory that the server has mapped, for any caller, in the order of names."""
        request, deadline = store_pb2.ListRegionsRequest(), self._session.deadline(timeout)
        reply = await self._session.call(request, store_pb2.ListRegionsResponse, deadline)
        return list(reply.regions)

    async def unshare(
        self: Endpoint[Any, Any], array: Any, *, timeout: float | None = None
    ) -> None:
        """Has the server unmap a shared array or CUDA tensor, which goes on as an ordinary one."""
        if gpu.is_on_gpu(array):
            if isinstance(on_gpu := gpu.read(array), GpuTensor):
                await self._session.gpu.unshare(on_gpu, self._session.deadline(timeout))
            return
        place = self._session.regions.find(array) if isinstance(array, np.ndarray) else None
        if place is None:
            raise ValueError("this client does not share that array")
        await _unregister(self._session, place[0], timeout)

    async def close(self: Endpoint[Any, Any]) -> None:
        """Unshares its arrays and tensors, and cancels its calls. Resident tensors stay."""
        try:
            # A server that cannot be reached has most likely stopped, and so has unmapped them.
            with contextlib.suppress(Error):
                for name in list(self._session.regions.by_name):
                    await _unregister(self._session, name, _CLOSE_SECONDS)
        finally:
            self._session.regions.clear()
            for replica in self._session.replicas:
                replica.channel.close()
            await self._session.gpu.close(Deadline(_CLOSE_SECONDS))


async def _unregister(session: Session, name: str, timeout: float | None) -> None:
    request = store_pb2.UnregisterRegionRequest(name=name)
    if (region := session.regions.by_name.get(name)) and region.registered:
        deadline = session.deadline(timeout)
        with contextlib.suppress(NotFoundError):  # After a restart, or on a second try.
            await session.call(request, store_pb2.UnregisterRegionResponse, deadline)
    session.regions.remove(name)


def _tensor_type(session: Session, value: Any) -> tensor_pb2.TensorType | None:
    """The layout that the server would see: arrays outside shared memory arrive dense."""
    if value is None:
        return None
    if isinstance(value, Resident):
        return tensor_pb2.TensorType(dtype=_dtypes.from_numpy(value.dtype), **vars(value._layout))
    described = tensor_pb2.TensorType(dtype=_dtypes.from_numpy(value.dtype), shape=value.shape)
    shared = value.describe() if isinstance(value, GpuTensor) else session.regions.describe(value)
    if shared:
        described.strides.extend(shared.strides)
        described.offset = shared.offset
    return described
