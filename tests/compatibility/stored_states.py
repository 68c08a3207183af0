"""Reads and checks the records in a release's states.json.gz. make_states.py describes them."""

import base64
import gzip
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose

import warpfold

Record = dict[str, Any]

SPECIAL_TYPES = {
    "bool": np.bool_,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
}


def element_type(name: str) -> np.dtype[Any]:
    """Warpfold's names count bits, and NumPy's count bytes."""
    return np.dtype(SPECIAL_TYPES.get(name) or f"{name[0]}{int(name[1:]) // 8}")


def save(records: Iterable[Record], path: Path) -> None:
    lines = ",\n".join(json.dumps(record) for record in records)
    path.write_bytes(gzip.compress(f"[\n{lines}\n]\n".encode(), mtime=0))


def load(path: Path) -> list[Record]:
    return list(json.loads(gzip.decompress(path.read_bytes())))


def reductions_of(record: Record) -> list[warpfold.Reduction]:
    return [warpfold.Reduction(**reduction) for reduction in record["reductions"]]


def real_numbers(array: np.ndarray) -> list[Any]:
    """Nested lists that JSON can hold. A complex number becomes a pair."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return list(array.tolist())


def assert_results(record: Record, results: Sequence[np.ndarray], key: str) -> None:
    """Compares the results with those under `key`."""
    rows = zip(record["reductions"], results, record["dtypes"], record[key], strict=True)
    for reduction, result, dtype, expected in rows:
        what = f"{reduction} of {record['types']}, {key}"
        assert result.dtype.name == dtype, what
        actual = real_numbers(result)
        if result.dtype.kind in "biu":
            assert actual == expected, what
            continue
        # A unit in the last place of the result's type; for f64, the loosest documented bound.
        limits = ml_dtypes.finfo(result.dtype)
        relative = max(float(limits.eps), 1e-12)
        absolute = max(float(limits.smallest_subnormal), 1e-12)
        if reduction["op"] == "logsumexp" and relative > 1e-12:
            absolute = 1e-5
        assert_allclose(actual, expected, relative, absolute, err_msg=what, strict=True)


def check(client: warpfold.Client, record: Record) -> None:
    """Finishes the state alone, and then merged with a new state of the other columns."""
    reductions, state = reductions_of(record), base64.b64decode(record["state"])
    assert_results(record, client.reduce(reductions, states=[state]), "alone")

    rows, columns = record["shape"]
    x, y = (
        np.frombuffer(base64.b64decode(data), element_type(name)).reshape(rows, -1)
        for name, data in zip(record["types"], record["rest"], strict=True)
    )
    shard = warpfold.Shard((0, columns - x.shape[1]), (rows, columns))
    options = record["rest_options"]
    new = client.reduce(reductions, x, y, axes=1, partial=True, shard=shard, **options)
    assert_results(record, client.reduce(reductions, states=[state, new]), "whole")
