"""The promise that a later release can merge and finish the partial states of an earlier one.

states_v1.json holds states of format version 1, and the inputs that they were made from. Never
replace one: if a test here fails, callers' saved states have stopped working too. To add states
for new operations, start a server and run this file as a program.
"""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import warpfold
from reference import OPTIONS, expected
from warpfold import _dtypes

FILE = Path(__file__).with_name("states_v1.json")
STORED = json.loads(FILE.read_text())
TYPES = ["f32", "f64", "f16", "bf16", "i32", "u8", "c64", "i64", "u64", "c128"]
FOLD = {
    "state": [
        {"name": "s", "type": "f64", "identity": "0", "map": "f64(x) * i", "combine": "a.s + b.s"},
        {"name": "k", "type": "i32", "identity": "0", "map": "i32(x > y)", "combine": "a.k + b.k"},
    ],
    "finish": "s / n + k",
}


def inputs(quarters, type_name):
    """x and y. Every type holds these values exactly, and the first row lies in [0, 1]."""
    dtype = _dtypes.to_numpy(_dtypes.from_name(type_name))
    values = np.array(quarters, np.float64)
    match dtype.kind:
        case "u":
            return abs(values).astype(dtype)
        case "i":
            return values.astype(dtype)
        case "c":
            return (values / 4 + 1j * values[::-1]).astype(dtype)
    return (values / 4).astype(dtype)


def draw(seed):
    rng = np.random.default_rng(seed)
    return np.stack([rng.integers(0, 4, (2, 5)), rng.choice([-9, -5, -2, 1, 3, 7, 8], (2, 5))], 1)


def reductions(names):
    """A name that ends in "?" has a filter, which gives its state a count of its own."""
    return [
        warpfold.Reduction(
            FOLD if name == "fold" else name.rstrip("?"),
            where="x != y" if name.endswith("?") else None,
            **OPTIONS.get(name, {}),
        )
        for name in names
    ]


def reference(name, x, y):
    if name == "fold":
        return (x * np.arange(x.shape[1])).mean(1) + (x > y).sum(1)
    if name.endswith("?"):
        return [expected(name[:-1], a[a != b], b[a != b]) for a, b in zip(x, y, strict=True)]
    return expected(name, x, y)


def fingerprint(client, names, type_name):
    """Changes with the fields even where the results would not, as when two addends swap places.

    Arithmetic on these inputs is exact in any order, so the bytes are the same on every machine.
    """
    x, y = inputs(np.zeros((2, 2, 5)), type_name)
    x[:], y[:] = 1, 3
    return zlib.crc32(client.reduce(reductions(names), x, y, axes=1, partial=True))


def missing(client, type_name):
    """The operations that take this type and have no stored state."""
    code = _dtypes.from_name(type_name)
    names = [op.name for op in client.info().operations if code in op.dtypes]
    names += [] if type_name.startswith("c") else ["fold", "mean?", "var?"]
    have = {op for one in STORED["states"] if one["type"] == type_name for op in one["ops"].split()}
    return [name for name in names if name not in have]


def test_every_operation_has_a_stored_state(client):
    assert {name: missing(client, name) for name in TYPES} == {name: [] for name in TYPES}


@pytest.mark.parametrize("stored", STORED["states"], ids=lambda s: f"{s['type']} {s['ops'][:12]}")
def test_a_stored_state_merges_with_a_fresh_one(client, stored):
    names = stored["ops"].split()
    assert fingerprint(client, names, stored["type"]) == stored["fingerprint"]

    old, new = inputs(STORED["quarters"], stored["type"]), inputs(draw(2), stored["type"])
    shard = warpfold.Shard((0, old.shape[2]))
    fresh = client.reduce(reductions(names), *new, axes=1, shard=shard, partial=True)
    results = client.reduce(reductions(names), states=[base64.b64decode(stored["state"]), fresh])

    wide = np.complex128 if stored["type"].startswith("c") else np.float64
    x, y = np.concatenate([old, new], axis=2).astype(wide)
    for name, result in zip(names, results, strict=True):
        # A unit in the last place of the result's type; for f64, the loosest documented bound.
        tolerance = {2: 2**-10, 4: 2**-23}.get(result.real.itemsize, 1e-12)
        tolerance = 2**-7 if result.dtype.name == "bfloat16" else tolerance
        absolute = 1e-5 if name == "logsumexp" and tolerance > 1e-12 else 1e-12
        assert_allclose(
            result.astype(wide), reference(name, x, y), tolerance, absolute, err_msg=name
        )


def add_missing_states():
    STORED.setdefault("quarters", draw(1).tolist())
    with warpfold.Client() as client:
        for type_name in TYPES:
            names, (x, y) = missing(client, type_name), inputs(STORED["quarters"], type_name)
            for start in range(0, len(names), 14):
                fused = names[start : start + 14]
                state = client.reduce(reductions(fused), x, y, axes=1, partial=True)
                entry = {"type": type_name, "ops": " ".join(fused)}
                entry["fingerprint"] = fingerprint(client, fused, type_name)
                STORED["states"].append(entry | {"state": base64.b64encode(state).decode()})
    lines = ",\n".join(json.dumps(state) for state in STORED["states"])
    FILE.write_text(f'{{"quarters": {STORED["quarters"]}, "states": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    add_missing_states()
