"""Passes the server's warnings on to Python's, as coming from the caller's line."""

import contextlib
import contextvars
import inspect
import warnings
from collections.abc import Iterable, Iterator
from types import FrameType

# A task that runs one of the client's coroutines directly has only asyncio's frames above it.
_NOT_THE_CALLER = ("warpfold", "asyncio")

_silent = contextvars.ContextVar("warpfold_silent", default=False)


class WarpfoldWarning(UserWarning):
    """The server ran the request, but something in it is probably a mistake."""


def issue(messages: Iterable[str]) -> None:
    if _silent.get():
        return
    for message in messages:
        warnings.warn(message, WarpfoldWarning, stacklevel=_callers_level())


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Unlike warnings.catch_warnings, this affects only the present thread or task."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def _callers_level() -> int:
    """The `stacklevel`, as seen from `issue`, of the nearest frame of the user's own code."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and _package_of(frame) in _NOT_THE_CALLER:
        level, frame = level + 1, frame.f_back
    return level


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
