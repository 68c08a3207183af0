"""Moves whole tensors to and from the server."""

from typing import Any

from numpy.typing import NDArray

from warpfold import _arrays, _dtypes, _foreign, _lost_regions, _reasons
from warpfold._channel import Deadline
from warpfold._destinations import Store, Update, encode_destination, is_guarded
from warpfold._download import download
from warpfold._errors import Error
from warpfold._foreign import Elements
from warpfold._gpu.mappings import RegionNames, fill_in_regions
from warpfold._gpu.tensor import GpuTensor
from warpfold._packing import Operand, Packer, as_operand
from warpfold._replica import Replica
from warpfold._resident import Resident
from warpfold._session import Effect, Session, check_not_ignored
from warpfold._upload import Rows, upload
from warpfold.v1 import store_pb2 as pb


async def put(
    session: Session, value: Any, destination: Store | Update, deadline: Deadline
) -> pb.TensorInfo:
    given, dtype = as_operand(value), None
    if isinstance(given, Rows):
        raise TypeError("an upload needs its shape first; reserve a capacity and append each block")
    operand: Operand = (
        _arrays.unmasked(given, "a resident tensor") if isinstance(given, Elements) else given
    )
    if isinstance(destination, Update):
        operand = _convertible(value, operand, destination.tensor)
        dtype = _dtypes.from_numpy(destination.tensor.dtype)
    elif destination.persist:
        await session.refuse_old_server("persist", deadline)
    target = encode_destination(destination)
    await session.server(deadline)  # This can be retried even if the write cannot.

    async def send(replica: Replica, names: RegionNames) -> pb.TensorInfo:
        server = await replica.describe(deadline)
        packer = Packer(session, server.max_message_bytes - target.ByteSize())
        first = pb.PutRequest(tensor=await packer.pack(0, operand, dtype), destination=target)
        fill_in_regions([first.tensor], names)
        try:
            with replica.stream(pb.PutResponse, deadline) as stream:
                await upload(stream, first, packer.sources)
                info = (await stream.receive()).info
                await stream.finish()
                return info
        except Error as error:
            await replica.identify_oversized(error, first, deadline)
            raise

    async def attempt(replica: Replica) -> pb.TensorInfo:
        on_gpu = [operand] if isinstance(operand, GpuTensor) else []
        try:
            return await session.gpu.reading(on_gpu, lambda names: send(replica, names), deadline)
        except Error as error:
            if error.reason != _reasons.MESSAGE_TOO_LARGE or on_gpu:
                raise
        return await send(replica, {})  # A restart has lowered the limit, and this packs to it.

    effect = Effect.of_write(guarded=is_guarded(destination))
    info = await _lost_regions.recovering(
        session, [operand], lambda: session.retrying(attempt, deadline, effect), deadline
    )
    if isinstance(destination, Store):
        session.last_uses.forget(info.name)
        if destination.persist:
            check_not_ignored("persist", info)
    return info


async def update(value: Any, destination: Update, timeout: float | None) -> int:
    """Gives the new version."""
    session = destination.tensor._session
    info = await put(session, value, destination, session.deadline(timeout))
    destination.tensor._observe(info)
    return info.version


async def get(tensor: Resident, timeout: float | None) -> NDArray[Any]:
    session = tensor._session
    deadline = session.deadline(timeout)

    async def attempt(replica: Replica) -> NDArray[Any]:
        with replica.stream(pb.GetResponse, deadline) as stream:
            await stream.send(pb.GetRequest(tensor=tensor._reference()), last=True)
            head = await stream.receive()
            array = await download(stream, head.tensor)
            await stream.finish()
            tensor._observe(head.info)
            return array

    return await session.retrying(attempt, deadline)


def _convertible(value: Any, operand: Operand, target: Resident) -> Operand:
    """Refuses a conversion to a lower kind, such as float to integer."""
    if isinstance(operand, Resident | GpuTensor | Rows):
        return operand
    if operand.size and _dtypes.kind_rank(operand.dtype) > _dtypes.kind_rank(target.dtype):
        raise TypeError(f"{operand.dtype} values cannot go into a {target.dtype} tensor")
    # NumPy checks that Python's integers fit, but only if it sees them before they are an array.
    if isinstance(value, int | list | tuple):
        return _foreign.read(value, target.dtype).data
    return operand
