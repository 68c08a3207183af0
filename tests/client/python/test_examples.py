"""Runs the programs in examples/, and the snippets in docs/python.md."""

import json
import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from harness import PATIENCE, ROOT

TYPE_NAMES = {"float32": "F32", "bfloat16": "BF16", "int64": "I64", "bool": "BOOL"}


def write_checkpoint(path, tensors):
    header, data = {"__metadata__": {"format": "np"}}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        dtype = TYPE_NAMES[tensor.dtype.name]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def run(server, example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments, "--server", server.address]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def table(done, columns, status=0):
    assert (done.returncode, done.stderr) == (status, "")
    return np.array([line.split()[:columns] for line in done.stdout.splitlines()[1:]], float)


def test_checkpoint_health(tight_server, tmp_path, rng):
    tensors = {
        "large": rng.normal(size=(100, 100)).astype(np.float32),
        "mask": np.array([True, False, True]),
        "narrow": rng.normal(3, size=(9, 7)).astype(ml_dtypes.bfloat16),
        "steps": np.array(-7),
        "empty": np.empty((0, 2), np.float32),
    }
    path = write_checkpoint(tmp_path / "sound.safetensors", tensors)
    assert len(table(run(tight_server, "checkpoint_health.py", path), 4)) == 5

    tensors["narrow"][2, :3] = np.nan
    write_checkpoint(path, tensors)
    *rows, empty = table(run(tight_server, "checkpoint_health.py", path), 4, status=1)
    wide = [tensor.astype(float) for tensor in tensors.values() if tensor.size]
    expected = [[np.isnan(x).sum(), np.nanmax(abs(x)), np.nanmean(x), np.nanstd(x)] for x in wide]
    assert_allclose(rows, expected, rtol=1e-5)
    assert_array_equal(empty, [0, 0, np.nan, np.nan])

    path.write_bytes(path.read_bytes()[:-1])
    done = run(tight_server, "checkpoint_health.py", path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cut short" in done.stderr


def test_cosine_scores(server, client, tmp_path, rng):
    matrix, queries = (
        rng.normal(size=(300, 16)).astype(ml_dtypes.bfloat16),
        rng.normal(size=(2, 16)),
    )
    path = write_checkpoint(tmp_path / "model.safetensors", {"words": matrix})
    np.save(tmp_path / "queries.npy", queries)
    wide = matrix.astype(float)
    cosines = queries @ wide.T / np.outer(*(np.linalg.norm(a, axis=1) for a in (queries, wide)))
    expected = [[q, row, cosines[q, row]] for q in (0, 1) for row in np.argsort(-cosines[q])[:10]]

    done = run(server, "cosine_scores.py", path, "words", "--queries", tmp_path / "queries.npy")
    assert_allclose(table(done, 3), expected, atol=1e-6)
    done = run(server, "cosine_scores.py", path, "words", "--rows", "17", "--top", "1")
    assert table(done, 3).tolist() == [[0, 17, 1]]
    assert client.list() == []

    # A row of zeros has no score, so fewer rows have one than are asked for.
    write_checkpoint(path, {"few": np.array([[0, 0], [-3, 4], [1, 0]], np.float32)})
    done = run(server, "cosine_scores.py", path, "few", "--rows", "2")
    assert table(done, 3).tolist() == [[0, 2, 1], [0, 1, -0.6]]


def test_feature_drift(tight_server, tight, tmp_path, rng):
    batches = rng.normal(size=(3, 2000, 2))
    batches[2, :, 1] += 1
    batches[:, ::9, 0] = np.nan
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path, batch in zip(paths, batches, strict=True):
        np.save(path, batch)
    flags = ["--range", "-2", "2", "--bins", "40"]
    first = table(run(tight_server, "feature_drift.py", *paths[:2], *flags), 5)
    assert np.isnan(first[:2, [2, 4]]).all()
    assert (first[2:, 2] < 0.06).all()

    # A later run goes on from the state on the server.
    last = table(run(tight_server, "feature_drift.py", paths[2], *flags), 5)
    for feature, (_, _, drift, *medians) in enumerate(last):
        samples = [x[~np.isnan(x)] for x in (batches[2, :, feature], batches[:2, :, feature])]
        now, before = ((x[:, None] < np.linspace(-2, 2, 41)).mean(0) for x in samples)
        assert_allclose(drift, abs(now - before).max(), atol=1e-4)
        assert_allclose(medians, [np.median(x) for x in samples], atol=0.1)
    assert [tensor.name for tensor in tight.list()] == ["drift"]


def test_column_statistics(server, tmp_path, rng):
    x = rng.normal(100, size=(800_000, 3))  # More than one block.
    x[::7, 1] = np.nan
    np.save(tmp_path / "x.npy", x)
    statistics = [f(x, axis=0) for f in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)]
    expected = np.transpose([range(3), (~np.isnan(x)).sum(0), *statistics])
    assert_allclose(
        table(run(server, "column_statistics.py", tmp_path / "x.npy"), 6), expected, 1e-9
    )


def test_the_snippets_in_the_docs_run(start_server, tmp_path):
    address = start_server("--allow-shared-memory", "--state-dir", tmp_path / "state").address
    page = (ROOT / "docs" / "python.md").read_text()
    snippets = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(snippets) > 5
    program = re.sub(r"127\.0\.0\.1:\d+", address, "\n".join(snippets))
    variables = os.environ | {"WARPFOLD_SERVER": address}
    subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=variables, check=True, timeout=PATIENCE
    )
