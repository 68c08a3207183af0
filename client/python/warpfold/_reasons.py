"""Reads a failure's reason from the wire, and says what a refusal lets the client do next.

A server gives each RESOURCE_EXHAUSTED failure a reason. Two kinds still arrive without one: those
of gRPC itself, which refuses an oversized request and resets calls when it is short of memory, and
those of a server that is older than reasons.
"""

import contextlib

from google.protobuf.message import DecodeError

from warpfold._errors import Error, ResourceExhaustedError
from warpfold.v1 import failure_pb2

MESSAGE_TOO_LARGE = "MESSAGE_TOO_LARGE"
OVERLOADED = "OVERLOADED"
COMPUTE_LIMIT = "COMPUTE_LIMIT"
STEP_FAILED = "STEP_FAILED"

_ERROR_INFO_TYPE = "type.googleapis.com/google.rpc.ErrorInfo"
_DOMAIN = "warpfold"


def reason_in(details: bytes) -> str | None:
    """`details` is the grpc-status-details-bin trailer, which may be empty or a proxy's."""
    with contextlib.suppress(DecodeError):
        for detail in failure_pb2.FailureStatus.FromString(details).details:
            if detail.type_url == _ERROR_INFO_TYPE:
                info = failure_pb2.FailureInfo.FromString(detail.value)
                if info.domain == _DOMAIN:
                    return info.reason or None
    return None


def is_unexplained(error: Error) -> bool:
    return isinstance(error, ResourceExhaustedError) and error.reason is None


def should_stream(error: Error, *, writes: bool) -> bool:
    """Whether a request that failed as one message should be sent again as a stream."""
    if not is_unexplained(error):
        return error.reason == MESSAGE_TOO_LARGE
    # An older server may mean that the results are too large, so a stream is worth one try. A
    # failure with a request id is the server's own, and changed nothing. One without may be a reset
    # that came after a write.
    return not writes or error.request_id is not None


def should_run_alone(outcome: object) -> bool:
    """Whether a step that ended like this in a batch may succeed in a call of its own."""
    return isinstance(outcome, Error) and (
        outcome.reason in (MESSAGE_TOO_LARGE, OVERLOADED) or is_unexplained(outcome)
    )
