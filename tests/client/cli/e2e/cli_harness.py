"""Runs warpfold against a real server, in a scratch directory.

The programs come from $WARPFOLD_TEST_BIN, by default build/bin. To run some of the tests:

    PYTHONPATH=.. python3 -m unittest inputs_test
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

ROOT = Path(__file__).resolve().parents[4]
BIN = Path(os.environ.get("WARPFOLD_TEST_BIN", ROOT / "build" / "bin")).resolve()
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("WARPFOLD_")}
SERVER = "unix:server.sock"  # Like every other file here, it is in the scratch directory.

CUBE = np.random.default_rng(1).normal(size=(4, 5, 6))
SQUARE = "[[1,2],[3,4]]"


def warpfold(*arguments, server=SERVER, variables=None, **options):
    return subprocess.run(
        [BIN / "warpfold", *(["--server", server] if server else []), *arguments],
        env=ENVIRONMENT | (variables or {}),
        **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options),
        check=False,
    )


def enter_scratch() -> None:
    """Until the module's tests end."""
    scratch = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(scratch.cleanup)
    unittest.addModuleCleanup(os.chdir, os.getcwd())
    os.chdir(scratch.name)


def start_server(address: str, *flags: str, probe: Sequence[str] = ()) -> None:
    """Waits for `health` with the flags `probe` to succeed. It runs until the module ends."""
    command = [str(BIN / "warpfold-server"), "--listen", address, "--device", "cpu", *flags]
    log = Path(f"{address}.log")
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--metrics-listen", "off"], env=ENVIRONMENT, stderr=output
        )
    unittest.addModuleCleanup(server.wait)
    unittest.addModuleCleanup(server.kill)
    give_up = time.monotonic() + 120
    while (
        warpfold("health", *probe, variables={"WARPFOLD_SERVER": address}, server=None).returncode
        != 0
    ):
        if server.poll() is not None or time.monotonic() > give_up:
            raise RuntimeError("the server did not start:\n" + log.read_text())
        time.sleep(0.05)


def set_up_module() -> None:
    enter_scratch()
    np.save("cube.npy", CUBE)
    start_server(SERVER, "--resident-bytes", "512MiB")


class CliTest(unittest.TestCase):
    def output(self, *arguments, **options):
        done = warpfold(*arguments, **options)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def output_within(self, memory_bytes, *arguments):
        """Also checks the program's peak memory."""
        # A child's peak starts from its parent's, so a small process stands between.
        measure = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [sys.executable, "-c", measure, BIN / "warpfold", "--server", SERVER, *arguments]
        *lines, kibibytes = subprocess.check_output(
            command, env=ENVIRONMENT, text=True
        ).splitlines()
        if not os.environ.get("WARPFOLD_TEST_SANITIZER"):  # ASan holds 256 MiB of freed memory.
            self.assertLess(int(kibibytes) * 1024, memory_bytes)
        return "\n".join(lines)

    def json(self, *arguments, **options):
        return json.loads(self.output(*arguments, "--json", **options), parse_constant=self.fail)

    def values(self, *arguments, **options):
        return [r["values"] for r in self.json("reduce", *arguments, **options)["results"]]

    def saved(self, *arguments):
        self.output("reduce", *arguments, "-o", "out.npy")
        return np.load("out.npy")

    def assert_reads_as(self, expected, *arguments):
        """A sum over no axes gives back the elements themselves."""
        actual = self.saved("sum", *arguments, "--axes=none")
        self.assertEqual(actual.shape, expected.shape)
        assert_array_equal(actual, expected)

    def assert_fails(self, status, words, *arguments, **options):
        done = warpfold(*arguments, **options)
        self.assertEqual((done.returncode, done.stdout or ""), (status, ""), done.stderr)
        self.assertRegex(done.stderr, r"\Awarpfold: .*\n\Z")
        self.assertIn(words, done.stderr)
        return done.stderr
