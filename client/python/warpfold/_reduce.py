"""Runs one request, by whichever call can carry it."""

import copy
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from warpfold._channel import Deadline
from warpfold._download import download, unpack
from warpfold._errors import ResourceExhaustedError
from warpfold._resident import Resident
from warpfold._session import Session
from warpfold._step import Step
from warpfold._upload import Source, upload
from warpfold.v1 import service_pb2 as pb
from warpfold.v1 import store_pb2

MakeHandle = Callable[[store_pb2.TensorInfo], Resident]
_Reply = tuple[pb.ReduceResponse, list[NDArray[Any]]]

_MOST_STATES = 4096
# A generous share of a message for describing one state.
_BYTES_PER_STATE = 256


async def run(session: Session, step: Step, handle: MakeHandle, deadline: Deadline) -> list[Any]:
    """Gives the step's values."""
    server = await session.server(deadline)
    fan_in = min(max(server.max_message_bytes // _BYTES_PER_STATE, 2), _MOST_STATES)
    while len(step._states) > fan_in:
        step = await _merge_some_states(session, step, fan_in, deadline)
    response, arrays = await _send(session, step, deadline)
    return step._values(response, arrays, handle)


def returned_arrays(response: pb.ReduceResponse) -> list[NDArray[Any]]:
    return [unpack(result.tensor) for result in response.results if result.HasField("tensor")]


async def _merge_some_states(session: Session, step: Step, fan_in: int, deadline: Deadline) -> Step:
    """The same request, with each `fan_in` of its states merged into one."""
    merge = Step(step._spec.reductions, partial=True, **step._spec.options)
    fewer = copy.copy(step)
    fewer._states = []
    for start in range(0, len(step._states), fan_in):
        merge._states = step._states[start : start + fan_in]
        _, (state,) = await _send(session, merge, deadline)
        fewer._states.append(state)
    return fewer


async def _send(session: Session, step: Step, deadline: Deadline) -> _Reply:
    async def attempt() -> _Reply:
        request, sources = await step._encode(session, server, {})
        if not sources:
            try:
                response = await session.call(
                    request, pb.ReduceResponse, deadline, repeatable=False
                )
                return response, returned_arrays(response)
            except ResourceExhaustedError:
                # Nothing changed. Either the results need a stream, or the server has restarted
                # with a lower limit, or this is a limit that the stream will report as well.
                current = await session.server(deadline, refresh=True)
                request, sources = await step._encode(session, current, {})
        return await _stream(session, request, sources, deadline)

    server = await session.server(deadline)
    return await session.retrying(attempt, deadline, step._repeatable)


async def _stream(
    session: Session, request: pb.ReduceRequest, sources: dict[int, Source], deadline: Deadline
) -> _Reply:
    with session.stream(pb.ReduceStreamResponse, deadline) as stream:
        await upload(stream, pb.ReduceStreamRequest(request=request), sources)
        response = (await stream.receive()).response
        tensors = [result.tensor for result in response.results if result.HasField("tensor")]
        arrays = [await download(stream, tensor) for tensor in tensors]
        await stream.finish()
        return response, arrays
