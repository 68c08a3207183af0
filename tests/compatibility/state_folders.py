"""The state folders that are kept in state_folders/, one for each version of the format.

Usage: state_folders.py, with a build's bin folder on PATH. It adds one for that build's format.
"""

import contextlib
import sqlite3
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import warpfold
from releases import HERE, serve

KEPT = HERE / "state_folders"
X = np.arange(12, dtype=np.float32).reshape(3, 4)
PAIRS = np.array([1 + 2j, 3 - 4j])
TTL = 3e9  # Seconds: the longest there is, about 95 years.


@contextlib.contextmanager
def clients(folder):
    """Of two namespaces. The server ends by SIGKILL, so its last commits stay in SQLite's log."""
    tokens = folder.with_name("tokens")
    tokens.write_text("one\ntwo namespace=team\n")
    with (
        serve("--state-dir", str(folder), "--token-file", str(tokens)) as server,
        warpfold.Client(server.address, token="one") as default,
        warpfold.Client(server.address, token="two") as team,
    ):
        yield default, team


def fill(folder):
    with clients(folder) as (default, team):
        x = default.put(X, "x", capacity=6, persist=True)
        x.append(X[0])
        x[::-1, 1].write([10, 20, 30, 40])
        x.set_shape((8, 2))
        default.running("seen", ["max", "count"], axes=0, persist=True).feed(X)
        team.put(PAIRS, "x", ttl=TTL, persist=True)
        team.put(np.True_, "é/scalar", persist=True)
        # In the tensors, so that the folder is all that has to be kept.
        versions = [tensor.version for tensor in default.list()]
        team.put(np.array(versions, np.uint64), "versions", persist=True)


def check(folder):
    with clients(folder) as (default, team):
        assert [tensor.name for tensor in default.list()] == ["seen", "x"]
        assert [tensor.version for tensor in default.list()] == list(
            team.tensor("versions").numpy()
        )
        x, expected = default.tensor("x"), np.concatenate([X, X[:1]])
        expected[::-1, 1] = [10, 20, 30, 40]
        assert_array_equal(x.numpy(), expected.reshape(8, 2), strict=True)
        assert (x.capacity, x.ttl, x.persistent) == (12, None, True)
        x.append(X[0, :2])

        seen = default.running("seen")
        seen.feed(X[:1] + 100)
        assert_array_equal(seen.read(), [X[0] + 100, [4] * 4])

        assert_array_equal(team.tensor("x").numpy(), PAIRS, strict=True)
        assert TTL / 10 < team.tensor("x").ttl < 2 * TTL
        assert team.tensor("é/scalar").numpy() == np.True_


def format_of(folder):
    """Opening the catalogue empties SQLite's log into it."""
    with contextlib.closing(sqlite3.connect(folder / "catalogue.sqlite")) as catalogue:
        return catalogue.execute("PRAGMA user_version").fetchone()[0]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, packed = Path(scratch, "state"), Path(scratch, "state.tar.gz")
        fill(folder)
        with tarfile.open(packed, "w:gz") as archive:
            archive.add(folder, folder.name)
        kept = KEPT / f"{format_of(folder)}.tar.gz"
        if kept.exists():
            sys.exit(f"{kept} exists, and is never replaced")
        kept.write_bytes(packed.read_bytes())


if __name__ == "__main__":
    main()
