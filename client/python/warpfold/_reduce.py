"""Runs one request, by whichever call can carry it."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from warpfold import _lost_regions, _reasons, _warnings
from warpfold._channel import Deadline
from warpfold._download import download, unpack
from warpfold._errors import Error
from warpfold._gpu.mappings import RegionNames
from warpfold._replica import Replica
from warpfold._resident import Resident
from warpfold._session import Effect, Session
from warpfold._step import Step
from warpfold._upload import Source, upload
from warpfold.v1 import service_pb2 as pb
from warpfold.v1 import store_pb2

MakeHandle = Callable[[store_pb2.TensorInfo], Resident]

_MOST_STATES = 4096
# A generous share of a message for describing one state.
_BYTES_PER_STATE = 256


class Outcome(NamedTuple):
    values: list[Any]  # As Step._values gives them.
    response: pb.ReduceResponse
    warnings: Sequence[str]


class _Reply(NamedTuple):
    response: pb.ReduceResponse
    arrays: list[NDArray[Any]]
    sent: float  # When its request was, by time.monotonic.


async def answer(session: Session, step: Step, handle: MakeHandle, timeout: float | None) -> Any:
    """Runs a step as a call of its own, issues its warnings, and gives what the caller expects."""
    deadline, effect = session.deadline(timeout), step._effect(session)
    values, response, warnings = await run(session, step, handle, deadline, effect)
    _warnings.issue(warnings)
    return step._answer(values, response)


async def run(
    session: Session, step: Step, handle: MakeHandle, deadline: Deadline, effect: Effect
) -> Outcome:
    """`effect` is the step's, or that of its batch."""
    if step._persists:
        await session.refuse_old_server("persist", deadline)
    server = await session.server(deadline, effect)
    fan_in = min(max(server.max_message_bytes // _BYTES_PER_STATE, 2), _MOST_STATES)
    while len(step._states) > fan_in:
        step = await _merge_some_states(session, step, fan_in, deadline, min(effect, Effect.READS))
    response, arrays, sent = await _send(session, step, deadline, effect)
    warnings = step._observe(response, session, sent)
    return Outcome(step._values(response, arrays, handle), response, warnings)


def returned_arrays(response: pb.ReduceResponse) -> list[NDArray[Any]]:
    return [unpack(result.tensor) for result in response.results if result.HasField("tensor")]


async def _merge_some_states(
    session: Session, step: Step, fan_in: int, deadline: Deadline, effect: Effect
) -> Step:
    """The same request, with each `fan_in` of its states merged into one."""
    merge = Step(step._last_spec, partial=True, masked=step._masked and not step._then)
    fewer = copy.copy(step)
    fewer._states = []
    for start in range(0, len(step._states), fan_in):
        merge._states = step._states[start : start + fan_in]
        fewer._states += (await _send(session, merge, deadline, effect)).arrays
    return fewer


async def _send(session: Session, step: Step, deadline: Deadline, effect: Effect) -> _Reply:
    async def attempt(replica: Replica) -> _Reply:
        return await session.gpu.reading(
            step._gpu_tensors,
            lambda names: _attempt(session, replica, step, names, deadline),
            deadline,
        )

    if step._has_rows:
        # A caller's blocks can be read only once, so there is no second try of any kind.
        replica = await session.choose(deadline, effect)
        await _lost_regions.check(session, step._operands, deadline)
        return await attempt(replica)
    return await _lost_regions.recovering(
        session, step._operands, lambda: session.retrying(attempt, deadline, effect), deadline
    )


async def _attempt(
    session: Session, replica: Replica, step: Step, names: RegionNames, deadline: Deadline
) -> _Reply:
    async def encode() -> tuple[pb.ReduceRequest, dict[int, Source]]:
        request, sources = await step._encode(session, await replica.describe(deadline), {})
        step._complete(request, session, names)
        return request, sources

    request, sources = await encode()
    try:
        if sources:
            return await _stream(replica, request, sources, deadline)
        sent = time.monotonic()
        response = await replica.call(request, pb.ReduceResponse, deadline)
        return _Reply(response, returned_arrays(response), sent)
    except Error as error:
        if sources:
            # The first message is too large only if a restart has lowered the server's limit.
            again = error.reason == _reasons.MESSAGE_TOO_LARGE and not step._has_rows
        else:
            again = _reasons.should_stream(error, writes=bool(step._writes))
        if not again:
            raise
    # Encoding it again fits it to any new limit.
    return await _stream(replica, *await encode(), deadline)


async def _stream(
    replica: Replica, request: pb.ReduceRequest, sources: dict[int, Source], deadline: Deadline
) -> _Reply:
    first, sent = pb.ReduceStreamRequest(request=request), time.monotonic()
    try:
        with replica.stream(pb.ReduceStreamResponse, deadline) as stream:
            await upload(stream, first, sources)
            response = (await stream.receive()).response
            tensors = [result.tensor for result in response.results if result.HasField("tensor")]
            arrays = [await download(stream, tensor) for tensor in tensors]
            await stream.finish()
            return _Reply(response, arrays, sent)
    except Error as error:
        await replica.identify_oversized(error, first, deadline)
        raise
