"""One exception type for each gRPC status that a caller may want to tell apart."""

from grpc import StatusCode


class Error(Exception):
    """A call failed.

    Attributes:
        code: Its gRPC status.
        reason: Why it failed, such as "COMPUTE_LIMIT", where the code alone does not say what to do
            next. Otherwise None, as it is for every answer of an older server.
        request_id: The id under which the server logged it. None if no server answered, or if only
            one step of a batch failed.
    """

    code = StatusCode.UNKNOWN
    reason: str | None = None
    request_id: str | None = None


class InvalidArgumentError(Error, ValueError):
    """The request is wrong. The message names the field, its value and what would be right."""

    code = StatusCode.INVALID_ARGUMENT


class NotFoundError(Error, LookupError):
    """This server has no such tensor or region, or another tensor has taken its name."""

    code = StatusCode.NOT_FOUND


class FailedPreconditionError(Error):
    """The server's data is not as the call requires: `if_version` is out of date, for example."""

    code = StatusCode.FAILED_PRECONDITION


class ResourceExhaustedError(Error):
    """The call would pass a limit. The message names it, and the server's flag for it."""

    code = StatusCode.RESOURCE_EXHAUSTED


class UnauthenticatedError(Error):
    """The server needs a token, and got none that it knows."""

    code = StatusCode.UNAUTHENTICATED


class PermissionDeniedError(Error):
    """The token is read-only, or the server does not allow this to anyone."""

    code = StatusCode.PERMISSION_DENIED


class AbortedError(Error):
    """A step needs one that failed, or another call changed a running state during a stream."""

    code = StatusCode.ABORTED


class UnavailableError(Error, ConnectionError):
    """The server cannot be reached or is stopping. A write may or may not have happened."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceededError(Error, TimeoutError):
    """The timeout passed. A write may or may not have happened."""

    code = StatusCode.DEADLINE_EXCEEDED


class CancelledError(Error):
    """The client was closed, or the server gave up the call as it stopped."""

    code = StatusCode.CANCELLED


# The call got no verdict from the server, so the fault is not in the request.
UNANSWERED = (UnavailableError, DeadlineExceededError, CancelledError)

# What a Python caller can do about these reasons.
_ADVICE = {
    "WRONG_SERVER": "Give the client that server's own address, and not a balancer's. To start "
    "again here instead, use a new client, or drop the state with its handle",
}

_TYPES = {kind.code: kind for kind in Error.__subclasses__()}
_CODES = {code.value[0]: code for code in StatusCode}


def error_for(code: StatusCode | int, message: str, reason: str | None = None) -> Error:
    status = code if isinstance(code, StatusCode) else _CODES.get(code, StatusCode.UNKNOWN)
    if reason in _ADVICE:
        message = f"{message}. {_ADVICE[reason]}"
    error = _TYPES.get(status, Error)(message)
    error.code, error.reason = status, reason
    return error
