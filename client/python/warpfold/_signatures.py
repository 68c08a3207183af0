"""What `reduce` returns for each form of call, for type checkers."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeVar, overload

from typing_extensions import Unpack

from warpfold._spec import Op
from warpfold._step import RequestOptions, StepOptions

One = TypeVar("One", covariant=True)
Many = TypeVar("Many", covariant=True)
OneStored = TypeVar("OneStored", covariant=True)
ManyStored = TypeVar("ManyStored", covariant=True)
State = TypeVar("State", covariant=True)


class Reduce(Protocol[One, Many, OneStored, ManyStored, State]):
    """Generic, so that the blocking client can give values and the other awaitables."""

    @overload
    def __call__(
        self,
        op: Op,
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        timeout: float | None = None,
        **options: Unpack[RequestOptions],
    ) -> One: ...
    @overload
    def __call__(
        self,
        op: Sequence[Op],
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        timeout: float | None = None,
        **options: Unpack[RequestOptions],
    ) -> Many: ...
    @overload
    def __call__(
        self,
        op: Op,
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        store: Literal[True] | str,
        timeout: float | None = None,
        **options: Unpack[RequestOptions],
    ) -> OneStored: ...
    @overload
    def __call__(
        self,
        op: Sequence[Op],
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        store: Literal[True],
        timeout: float | None = None,
        **options: Unpack[RequestOptions],
    ) -> ManyStored: ...
    @overload
    def __call__(
        self,
        op: Op | Sequence[Op],
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        partial: Literal[True],
        timeout: float | None = None,
        **options: Unpack[RequestOptions],
    ) -> State: ...
    @overload
    def __call__(
        self,
        op: Op | Sequence[Op],
        x: Any = None,
        y: Any = None,
        z: Any = None,
        *,
        timeout: float | None = None,
        **options: Unpack[StepOptions],
    ) -> Any: ...
