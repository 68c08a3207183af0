"""What to compute, apart from the data."""

import copy
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from typing_extensions import NotRequired, TypedDict, Unpack

from warpfold import _dtypes, _foreign
from warpfold._arrays import unmasked
from warpfold._errors import FailedPreconditionError
from warpfold.v1 import service_pb2, tensor_pb2
from warpfold.v1 import spec_pb2 as pb


class FoldField(TypedDict):
    name: str
    type: str
    identity: str
    map: str
    combine: str


class Fold(TypedDict):
    """A caller's own operation, as a fold file has it."""

    version: NotRequired[int]
    state: Sequence[FoldField]
    finish: str


class ReductionOptions(TypedDict, total=False):
    label: str
    map: str
    where: str
    skip_nan: bool
    params: Mapping[str, SupportsFloat]
    out_dtype: DTypeLike | None
    if_empty: SupportsFloat | None
    weights: str
    initial: SupportsFloat | None
    ddof: float
    p: float
    eps: float
    ties: Literal["first", "last"]
    reproducible: bool
    k: int
    smallest: bool
    edges: ArrayLike
    bins: int
    range: ArrayLike
    q: ArrayLike
    method: Literal["linear", "lower", "higher", "nearest", "midpoint"]
    relative_error: float
    fast: bool


class SpecOptions(ReductionOptions, total=False):
    axes: int | Iterable[int] | None
    keepdims: bool
    order: Literal["C", "F"]
    strategy: Literal["thread", "warp", "block", "column", "split", "pairs"]
    threads_per_block: int
    split_blocks: int


_ONLY_FOR_SOME = (
    *("weights", "initial", "ddof", "p", "eps", "ties", "reproducible", "fast"),
    *("k", "smallest"),
    *("edges", "bins", "range"),
    *("q", "method", "relative_error"),
)
_ORDERS = {"C": pb.ORDER_ROW_MAJOR, "F": pb.ORDER_COLUMN_MAJOR}
_TIES = {"first": pb.TIES_FIRST, "last": pb.TIES_LAST}
_STRATEGIES = {name.removeprefix("STRATEGY_").lower(): n for name, n in pb.Strategy.items() if n}
_METHODS = {
    name.removeprefix("QUANTILE_METHOD_").lower(): n for name, n in pb.QuantileMethod.items() if n
}


class Reduction:
    """An operation with options of its own, which take the place of the call's."""

    def __init__(self, op: str | Fold, **options: Unpack[ReductionOptions]) -> None:
        if not isinstance(op, str | Mapping):
            raise TypeError(
                f"an operation is a name, a fold or a Reduction, not {type(op).__name__}"
            )
        self.op = op
        self.options = checked(options, ReductionOptions)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"Reduction({self.op!r}{options})"


Op = str | Fold | Reduction


def checked(options: Mapping[str, Any], allowed: Any) -> dict[str, Any]:
    """Refuses options that the TypedDict `allowed` lacks, and leaves out those that are None."""
    if not options:
        return {}
    for name in options:
        if name not in allowed.__optional_keys__:
            known = ", ".join(sorted(allowed.__optional_keys__))
            raise TypeError(f"there is no option {name!r}; there are {known}")
    for name in ("map", "where", "weights"):
        if not isinstance(options.get(name), str | None):
            raise TypeError(f"{name} is an expression; to use an array, pass it as y and name that")
    for name, value in options.items():
        if name != "groups" and np.ma.isMaskedArray(value) and np.ma.is_masked(value):
            raise TypeError(f"{name} cannot have masked or null elements; fill them first")
    if "bins" in options and np.ndim(options["bins"]):
        raise TypeError("bins is a number of even bins; give a list as edges")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"edges", "range"}:
        given[name] = real_numbers(name, given[name])
    if "q" in given:
        given["q"] = _shares(given["q"])
    return given


def _shares(q: ArrayLike) -> float | list[float]:
    """A list stays a list even if it has one item, since it adds an axis to the result."""
    array = unmasked(_foreign.read(q), "q")
    if array.ndim > 1 or not array.size or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(
            f"q is {array.dtype} of shape {array.shape}; "
            "it must be a real number, or a list of one or more"
        )
    shares: float | list[float] = array.astype(np.float64).tolist()
    return shares


def real_numbers(option: str, value: ArrayLike) -> list[int | float]:
    """Gives floats, but leaves as integers those that a float would round."""
    array = unmasked(_foreign.read(value), option)
    if array.ndim != 1 or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(
            f"{option} is {array.dtype} of shape {array.shape}; it must be a list of real numbers"
        )
    # An array has one type, so it has already rounded the integers of a list that also has floats.
    items = value if isinstance(value, Sequence) else array
    return [_exact(item) for item in items]


def _exact(item: Any) -> int | float:
    number = item.item() if hasattr(item, "item") else item
    rounded = float(number)
    return rounded if rounded == number or number % 1 != 0 else int(number)


class Spec:
    """One or more reductions, with checked options."""

    def __init__(self, op: Op | Sequence[Op], options: Mapping[str, Any]) -> None:
        self.many = isinstance(op, Sequence) and not isinstance(op, str)
        ops: Any = op if self.many else [op]
        self.reductions = [one if isinstance(one, Reduction) else Reduction(one) for one in ops]
        self.options = {k: v for k, v in options.items() if k in SpecOptions.__optional_keys__}
        if (axes := self.options.get("axes")) is not None:
            listed = axes if np.iterable(axes) else [axes]
            self.options["axes"] = [operator.index(axis) for axis in listed]

    def encode(self, server: service_pb2.GetInfoResponse) -> pb.ReduceSpec:
        get = self.options.get
        spec = pb.ReduceSpec(
            reductions=map(_encode_reduction, self.reductions, self._share_out(server)),
            axes=None if get("axes") is None else pb.Axes(list=get("axes")),
            keepdims=bool(get("keepdims")),
            order=_choose("order", get("order"), _ORDERS),
        )
        tuning = pb.Tuning(
            strategy=_choose("strategy", get("strategy"), _STRATEGIES),
            threads_per_block=get("threads_per_block"),
            split_blocks=get("split_blocks"),
        )
        if tuning.ByteSize():
            spec.tuning.CopyFrom(tuning)
        _refuse_ignored_options(spec, server)
        return spec

    def _share_out(self, server: service_pb2.GetInfoResponse) -> list[dict[str, Any]]:
        """The call's options for each reduction: `ddof` goes to var but not to mean."""
        shares = [dict(self.options) for _ in self.reductions]
        for option in self.options.keys() & _ONLY_FOR_SOME:
            takers = [op.name for op in server.operations if option in op.options]
            # If none takes it they all get it, and the server says what is wrong.
            if any(reduction.op in takers for reduction in self.reductions):
                for reduction, share in zip(self.reductions, shares, strict=True):
                    if reduction.op not in takers:
                        del share[option]
        return shares


class EncodedSpec(Spec):
    """One that a server has given, and that goes back to it as it is."""

    def __init__(self, message: pb.ReduceSpec) -> None:
        ops = [reduction.op for reduction in message.reductions]
        axes = list(message.axes.list) if message.HasField("axes") else None
        super().__init__(ops[0] if len(ops) == 1 else ops, {"axes": axes})
        self._message = message

    def encode(self, server: service_pb2.GetInfoResponse) -> pb.ReduceSpec:
        return copy.deepcopy(self._message)


def _refuse_ignored_options(spec: pb.ReduceSpec, server: service_pb2.GetInfoResponse) -> None:
    """A server that predates these two options would ignore them, and give a wrong result."""
    if not any(one.weights or one.HasField("if_empty") for one in spec.reductions):
        return
    if not any("weights" in op.options for op in server.operations):
        raise FailedPreconditionError("this server is too old for weights and if_empty")


def _encode_reduction(reduction: Reduction, shared: Mapping[str, Any]) -> pb.Reduction:
    if "edges" in reduction.options:
        shared = {**shared, "bins": None, "range": None}
    if "bins" in reduction.options:
        shared = {**shared, "edges": None}
    op, get = reduction.op, {**shared, **reduction.options}.get
    params = {**shared.get("params", {}), **reduction.options.get("params", {})}
    edges = get("edges") or []
    exact = any(isinstance(edge, int) for edge in edges)
    q = get("q")
    return pb.Reduction(
        op=op if isinstance(op, str) else None,
        fold=None if isinstance(op, str) else _encode_fold(op),
        label=get("label"),
        map=get("map"),
        where=get("where"),
        skip_nan=bool(get("skip_nan")),
        params={name: _encode_scalar(f"params[{name!r}]", n) for name, n in params.items()},
        initial=None if get("initial") is None else _encode_scalar("initial", get("initial")),
        if_empty=None if get("if_empty") is None else _encode_scalar("if_empty", get("if_empty")),
        weights=get("weights"),
        out_dtype=None if get("out_dtype") is None else _dtypes.from_numpy(get("out_dtype", "")),
        ddof=get("ddof"),
        p=get("p"),
        eps=get("eps"),
        ties=_choose("ties", get("ties"), _TIES),
        reproducible=bool(get("reproducible")),
        k=get("k"),
        smallest=bool(get("smallest")),
        edges=None if exact else edges,
        exact_edges=[_encode_scalar("an edge", edge) for edge in edges] if exact else None,
        bins=get("bins"),
        range=get("range"),
        q=None if isinstance(q, list) else q,
        q_list=q if isinstance(q, list) else None,
        method=_choose("method", get("method"), _METHODS),
        relative_error=get("relative_error"),
        fast=bool(get("fast")),
    )


def _encode_fold(fold: Fold) -> pb.Fold:
    if fold.get("version", 1) != 1:
        raise ValueError(f"the fold has version {fold['version']!r}; this client reads version 1")
    _require_keys("a fold", fold.keys() - {"version"}, Fold)
    message = pb.Fold(finish=fold["finish"])
    for field in fold["state"]:
        _require_keys("a fold's field", field, FoldField)
        message.state.add(**{**field, "type": _dtypes.from_name(field["type"])})
    return message


def _require_keys(what: str, keys: Iterable[str], form: Any) -> None:
    if set(keys) != form.__required_keys__:
        raise ValueError(
            f"{what} has the keys {sorted(form.__required_keys__)}, not {sorted(keys)}"
        )


def _encode_scalar(what: str, value: Any) -> tensor_pb2.Scalar:
    if np.ma.is_masked(value):
        raise TypeError(f"{what} is masked; it must be a real number")
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, int):
        if not -(2**63) <= number < 2**64:
            raise ValueError(f"{what} is {number}, which does not fit in 64 bits")
        if number >= 2**63:
            return tensor_pb2.Scalar(uint_value=number)
        return tensor_pb2.Scalar(int_value=int(number))
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{what} must be a real number, not {type(value).__name__}")
    return tensor_pb2.Scalar(value=float(number))


def _choose(option: str, value: str | None, choices: Mapping[str, Any]) -> Any:
    if value is not None and value not in choices:
        raise ValueError(f"{option} is {value!r}; it must be one of {', '.join(choices)}")
    return None if value is None else choices[value]
