"""Runs the examples on real data, in the environment that ./dev test makes for them."""

import os
import re
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harness import ROOT

PATIENCE = 600  # Seconds. A model of 350 MB may have to be downloaded.


@pytest.fixture
def python(build):
    """Runs that environment's interpreter, and gives what it prints."""
    if not (build / "tools/examples/requirements.txt").exists():
        pytest.skip("./dev test makes the examples' environment, if it finds micromamba")

    def output(*arguments):
        done = subprocess.run(
            [build / "tools/examples/bin/python", *arguments],
            env=os.environ | {"PYTHONPATH": str(ROOT / "client/python")},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return output


@pytest.fixture
def run(python, server):
    return lambda example, *arguments: python(
        ROOT / "examples" / example, *arguments, "--server", server.address
    )


def test_the_tests_that_need_pytorch_pass(python, build):
    tests = ROOT / "tests/client/python/test_torch.py"
    assert "skipped" not in python("-m", "pytest", f"--build={build}", tests)


def test_the_python_in_the_readme_runs(python, start_server, tmp_path):
    address = start_server("--state-dir", tmp_path / "state").address
    page = (ROOT / "README.md").read_text()
    snippets = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert "{'0': " in python("-c", "\n".join(snippets).replace("127.0.0.1:50051", address))


def first_columns(table, count):
    return np.array([line.split()[:count] for line in table.splitlines()[1:]], float).T


def test_the_climatology_of_the_pacific_is_xarrays(run):
    months, ours, theirs, missing, differing = first_columns(
        run("monthly_climatology.py", "--longitudes", "120", "290"), 5
    )
    assert_array_equal(months, range(1, 13))
    assert_allclose(ours, theirs, rtol=1e-9)
    assert ((ours > 299) & (ours < 303)).all()  # Kelvin.
    assert missing.all()
    assert not differing.any()


def test_the_ranges_of_distilgpt2s_activations_are_pytorchs(run, client, tmp_path):
    flags = ["--tokens", "300", "--compare", "--output", tmp_path / "ranges.npz"]
    channels, greatest, ours, exact, differing = first_columns(
        run("calibrate_activations.py", ROOT / "README.md", *flags), 5
    )
    assert len(ours) == 6 * 4  # Each of its blocks has four linear layers.
    assert_allclose(ours, exact, rtol=0.005)
    assert not differing.any()

    saved = list(np.load(tmp_path / "ranges.npz").values())
    assert {len(one) for one in saved} == {768, 3072}
    assert_array_equal([one.argmax() for one in saved], channels)
    assert_allclose([one.max() for one in saved], greatest, rtol=1e-5)
    assert client.list() == []


def test_sentences_are_searched_and_clustered_as_numpy_would(run, client, tmp_path):
    flags = ["--sentences", "600", "--clusters", "5", "--output", tmp_path / "found.npz"]
    printed = run("search_sentences.py", "--ask", "What does assert do?", *flags)
    assert "assert" in printed.splitlines()[1].lower()

    saved = np.load(tmp_path / "found.npz")
    vectors, centres = saved["vectors"].astype(float), saved["centres"]
    assert vectors.shape == (600, 384)
    assert_array_equal(saved["rows"], np.argsort(-saved["queries"] @ vectors.T)[:, :3])
    nearest = np.linalg.norm(vectors[:, None] - centres, axis=2).argmin(1)
    assert_array_equal(saved["sizes"], np.bincount(nearest))
    assert_allclose(centres, [vectors[nearest == k].mean(0) for k in range(5)], atol=1e-7)
    assert client.list() == []
