"""Runs a list of steps in as few messages as the server's limits allow.

The list is cut into chains: the shortest runs of steps that hold both ends of every reference. A
message takes whole chains. A chain that no message can carry runs a step at a time, and the
results that its steps pass on travel through the client.
"""

import copy
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from grpc import StatusCode

from warpfold import _lost_regions, _reasons, _reduce, _store
from warpfold._channel import Deadline
from warpfold._destinations import Discard, Update
from warpfold._errors import UNANSWERED, Error, error_for
from warpfold._gpu.mappings import RegionNames
from warpfold._replica import Replica
from warpfold._resident import Resident
from warpfold._session import Effect, Session
from warpfold._step import Step, StepResult, tensors_of
from warpfold.v1 import service_pb2 as pb

_MOST_STEPS = 4096
# Larger messages are slower than several of this size.
_USUAL_MESSAGE_BYTES = 4 << 20
# A generous share of the reply for describing one result, or for an error's message.
_REPLY_BYTES_PER_RESULT = 512
# A message's GPU allocations are all mapped at once, and the server has a limit for mappings.
_USUAL_GPU_ALLOCATIONS = 32


@dataclass
class _Chain:
    steps: Sequence[Step]
    requests: list[pb.ReduceRequest]  # With references that count from the chain's start.
    weight: int  # The bytes that it needs of the request or the reply.
    server: pb.GetInfoResponse  # The one that it was encoded for.


class Batch:
    def __init__(self, session: Session, handle: _reduce.MakeHandle, deadline: Deadline) -> None:
        self._session = session
        self._handle = handle
        self._deadline = deadline
        self._outcomes: dict[Step, Any] = {}
        self._warnings: dict[Step, Sequence[str]] = {}
        self._effect = Effect.WRITE

    async def run(self, steps: Sequence[Step]) -> list[Any]:
        """Gives each step's answer or Error."""
        chains = _cut(steps)
        effect = max((step._effect(self._session) for step in steps), default=Effect.NONE)
        # A batch with any write is never sent again after UNAVAILABLE, even if the write has
        # if_version. The server would refuse that write the second time, but the steps before it
        # would run again and see it.
        self._effect = Effect.WRITE if effect is Effect.GUARDED_WRITE else effect
        if any(step._persists for step in steps):
            await self._session.refuse_old_server("persist", self._deadline)
        server = await self._server()
        for step in steps:
            # A mistake in any step is raised before the first runs.
            step._encode_spec(server, step._needs_filter())
            for tensor in step._gpu_tensors:
                tensor.export_again()
        try:
            if self._effect is not Effect.WRITE:
                await self._run_reads(chains)
            else:
                # A step that is refused for a lost region could not run again after a later write.
                await _lost_regions.check(self._session, _operands(chains), self._deadline)
                await self._run_chains(chains)
        except Error as error:
            # The steps that have ended keep their outcomes, since their writes stand.
            for step in steps:
                self._outcomes.setdefault(step, error)
        return [self._outcomes[step] for step in steps]

    def warnings(self, steps: Sequence[Step]) -> list[str]:
        """Each of the server's warnings once, after the position of the first step that got it."""
        positions: dict[str, list[int]] = {}
        for position, step in enumerate(steps):
            for warning in self._warnings.get(step, ()):
                positions.setdefault(warning, []).append(position)
        return [
            f"step {first} and {len(rest)} more: {warning}" if rest else f"step {first}: {warning}"
            for warning, (first, *rest) in positions.items()
        ]

    async def _server(self) -> pb.GetInfoResponse:
        return await self._session.server(self._deadline, self._effect)

    async def _run_reads(self, chains: list[Sequence[Step]]) -> None:
        """Runs chains that write nothing, and again those that were refused for a lost region."""
        used = self._session.regions.registered(_operands(chains)).values()
        await self._run_chains(chains)
        refused = [
            steps
            for steps in chains
            if any(isinstance(self._outcomes[step], _lost_regions.NO_SUCH_REGION) for step in steps)
            # These ran singly, and so have checked already. Their blocks cannot be read again.
            and not any(step._has_rows for step in steps)
        ]
        await _lost_regions.check(self._session, _operands(refused), self._deadline)
        # Another thread may have found the loss first.
        if not all(region.registered for region in used):
            await self._run_chains(refused)

    async def _run_chains(self, chains: list[Sequence[Step]]) -> None:
        waiting: list[_Chain] = []
        count = weight = 0
        allocations: set[int] = set()
        for steps in chains:
            server = await self._server()
            usual_bytes = min(server.max_message_bytes, _USUAL_MESSAGE_BYTES)
            chain = await self._encode(steps, server)
            on_gpu = {tensor.allocation.id for step in steps for tensor in step._gpu_tensors}
            if (
                not chain
                or count + len(steps) > _MOST_STEPS
                or weight + chain.weight > usual_bytes
                or len(allocations | on_gpu) > _USUAL_GPU_ALLOCATIONS
            ):
                await self._run_together(waiting)
                waiting, count, weight, allocations = [], 0, 0, set()
            if chain:
                waiting.append(chain)
                allocations |= on_gpu
                count, weight = count + len(steps), weight + chain.weight
            else:
                await self._run_singly(steps)
        await self._run_together(waiting)

    async def _encode(self, steps: Sequence[Step], server: pb.GetInfoResponse) -> _Chain | None:
        """None if no message can carry the steps."""
        if len(steps) > _MOST_STEPS or any(step._has_rows for step in steps):
            return None
        chain = _Chain(steps, [], 0, server)
        positions = {step: position for position, step in enumerate(steps)}
        for step in steps:
            request, sources = await step._encode(self._session, server, positions)
            chain.requests.append(request)
            chain.weight += request.ByteSize() + _REPLY_BYTES_PER_RESULT * len(step._destinations)
            if sources or chain.weight > server.max_message_bytes:
                return None
        return chain

    async def _run_together(self, chains: list[_Chain]) -> None:
        if not chains:
            return
        steps = [step for chain in chains for step in chain.steps]
        on_gpu = [tensor for step in steps for tensor in step._gpu_tensors]
        try:
            reply, sent = await self._session.retrying(
                lambda replica: self._session.gpu.reading(
                    on_gpu, lambda names: self._send(chains, replica, names), self._deadline
                ),
                self._deadline,
                self._effect,
            )
        except Error as error:
            limit = (await self._server()).max_message_bytes
            limit_fell = sum(chain.weight for chain in chains) > limit
            if error.reason != _reasons.MESSAGE_TOO_LARGE or not limit_fell:
                raise
            # A restart has lowered the limit. No step ran, so they are cut again to fit it.
            await self._run_chains([chain.steps for chain in chains])
            return
        for step, ended in zip(steps, reply.steps, strict=True):
            if ended.code:
                self._outcomes[step] = error_for(ended.code, ended.message, ended.reason or None)
            else:
                arrays = _reduce.returned_arrays(ended.response)
                values = step._values(ended.response, arrays, self._handle)
                self._warnings[step] = step._observe(ended.response, self._session, sent)
                self._outcomes[step] = step._answer(values, ended.response)
        await self._rerun_refused(chains)

    async def _send(
        self, chains: list[_Chain], replica: Replica, names: RegionNames
    ) -> tuple[pb.BatchResponse, float]:
        """One try of one message. Also gives the time at which it was sent."""
        server = await replica.describe(self._deadline)
        message = pb.BatchRequest()
        for chain in chains:
            if server is not chain.server and server.operations != chain.server.operations:
                # This one has another release. Encoding for it refuses what it would ignore.
                await self._encode(chain.steps, server)
            start = len(message.steps)
            message.steps.extend(chain.requests)
            for step, request in zip(chain.steps, message.steps[start:], strict=True):
                step._complete(request, self._session, names)
                for tensor in tensors_of(request):
                    if tensor.HasField("step"):
                        tensor.step.step += start
        sent = time.monotonic()
        return await replica.call(message, pb.BatchResponse, self._deadline), sent

    async def _rerun_refused(self, chains: list[_Chain]) -> None:
        """Runs a step at a time the chains in which a step was refused for lack of room.

        Only those after the message's last write can run again, since others would see that write.
        """
        since_last_write = list(itertools.takewhile(self._wrote_nothing, reversed(chains)))
        stale = False
        for chain in reversed(since_last_write):
            outcomes = [self._outcomes[step] for step in chain.steps]
            if stale or any(map(_reasons.should_run_alone, outcomes)):
                await self._run_singly(chain.steps)
                # If this chain has now written, the chains after it must run again to see that.
                stale = stale or not self._wrote_nothing(chain)

    def _wrote_nothing(self, chain: _Chain) -> bool:
        return all(isinstance(self._outcomes[step], Error) for step in chain.steps if step._writes)

    async def _run_singly(self, steps: Sequence[Step]) -> None:
        needed = {reference for step in steps for reference in step._references}
        passed_on: dict[StepResult, Any] = {}
        for step in steps:
            earlier = self._outcomes.get(step)
            if isinstance(earlier, Error) and earlier.reason == _reasons.COMPUTE_LIMIT:
                continue  # It would only spend that time again.
            try:
                self._outcomes[step] = await self._run_alone(step, needed, passed_on)
            except Error as error:
                self._outcomes[step] = error
                if isinstance(error, UNANSWERED):
                    raise

    async def _run_alone(
        self, step: Step, needed: set[StepResult], passed_on: dict[StepResult, Any]
    ) -> Any:
        """Takes its references from `passed_on`, and adds there its results that are `needed`."""

        def resolve(operand: Any) -> Any:
            if isinstance(operand, StepResult) and operand not in passed_on:
                message = "it needs the result of a step that failed"
                raise error_for(StatusCode.ABORTED, message, _reasons.STEP_FAILED)
            return passed_on[operand] if isinstance(operand, StepResult) else operand

        alone = copy.copy(step)
        alone._inputs = [resolve(operand) for operand in step._inputs]
        alone._states = [resolve(state) for state in step._states]
        alone._keys = {field: resolve(keys) for field, keys in step._keys.items()}
        alone._destinations = list(step._destinations)
        wanted = [k for k in range(len(step._destinations)) if step[k] in needed]
        for k in wanted:
            if isinstance(step._destinations[k], Update):
                raise error_for(
                    StatusCode.RESOURCE_EXHAUSTED,
                    "these linked steps are too large for one message (--max-message-bytes), and "
                    "so cannot pass on a result that is also written; put their inputs first",
                    _reasons.MESSAGE_TOO_LARGE,
                )
            if isinstance(step._destinations[k], Discard):
                alone._destinations[k] = None

        values, response, self._warnings[step] = await _reduce.run(
            self._session, alone, self._handle, self._deadline, self._effect
        )
        for k in wanted:
            value = values[k]
            # A later step may write to the stored tensor, and must not change what is passed on.
            if isinstance(value, Resident):
                value = await _store.get(value, self._deadline.left())
            passed_on[step[k]] = value
            if isinstance(step._destinations[k], Discard):
                values[k] = None
        return step._answer(values, response)


def _operands(chains: list[Sequence[Step]]) -> Iterator[object]:
    return (operand for steps in chains for step in steps for operand in step._operands)


def _cut(steps: Sequence[Step]) -> list[Sequence[Step]]:
    positions: dict[Step, int] = {}
    starts: list[int] = []
    for position, step in enumerate(steps):
        if not isinstance(step, Step):
            raise TypeError(f"step {position} is a {type(step).__name__}, not a warpfold.Step")
        if step in positions:
            raise ValueError(f"step {position} is the same object as step {positions[step]}")
        starts.append(position)
        for reference in step._references:
            if reference.step not in positions:
                raise ValueError(f"step {position} uses a step that is not before it in the batch")
            while starts[-1] > positions[reference.step]:
                starts.pop()
        positions[step] = position
    return [steps[start:end] for start, end in itertools.pairwise([*starts, len(steps)])]
