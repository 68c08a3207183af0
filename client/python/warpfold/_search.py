"""Nearest neighbours, as a nested reduction."""

from typing import Any, Literal

import numpy as np

from warpfold._arrays import as_array
from warpfold._gpu.tensor import GpuTensor
from warpfold._packing import in_place
from warpfold._resident import Resident
from warpfold._spec import Reduction
from warpfold._step import Step, Then

Metric = Literal["dot", "cosine", "euclidean", "manhattan"]

_OPERATIONS = {
    "dot": "dot",
    "cosine": "cosine_similarity",
    "euclidean": "euclidean",
    "manhattan": "manhattan",
}


class Search(Step):
    """One request of a batch, with the arguments of `Client.search`.

    `step[0]` is its scores, and `step[1]` its indices.
    """

    def __init__(
        self,
        x: Any,
        queries: Any,
        k: int = 10,
        *,
        metric: Metric = "dot",
        mask: Any = None,
        fast: bool = False,
    ) -> None:
        if metric not in _OPERATIONS:
            raise ValueError(f"metric is {metric!r}; it must be one of {', '.join(_OPERATIONS)}")
        x, queries = _read(x, "x"), _read(queries, "queries")
        if x.ndim != 2 or queries.shape[-1:] != x.shape[1:]:
            raise ValueError(
                f"x has shape {x.shape} and queries {queries.shape}; "
                "x must be a matrix, and the queries as wide as its rows"
            )
        # Scores of f16 or bf16 would tie far too often.
        narrow = [one.dtype.itemsize <= 2 for one in (x, queries)]
        floats = [one.dtype.kind not in "biu" for one in (x, queries)]
        out_dtype = np.float32 if all(narrow) and any(floats) else None
        first = [Reduction(_OPERATIONS[metric], fast=fast, out_dtype=out_dtype)]
        if mask is not None:
            mask = _read(mask, "mask")
            if mask.ndim != 1:
                raise ValueError(f"mask has shape {mask.shape}; it needs one entry for each row")
            mask = mask[:, None]
            first.append(Reduction("any", map="z"))
        best = Then(
            ["topk", "argtopk"],
            axes=-1,
            k=k,
            smallest=metric in ("euclidean", "manhattan"),
            skip_nan=True,
            where="" if mask is None else "y",
        )
        super().__init__(first, x, queries[..., None, :], mask, axes=-1, then=best)


def _read(value: Any, what: str) -> Any:
    value = in_place(value)
    return value if isinstance(value, Resident | GpuTensor) else as_array(value, what)
