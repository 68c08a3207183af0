"""Runs the programs on PATH for the deployment's tests, on loopback."""

import contextlib
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

PATIENCE = 120  # Seconds. Only a failing test waits this long.
FREE_PORT = "127.0.0.1:0"

T = TypeVar("T")
Variables = Mapping[str, str]


def wait_until(condition: Callable[[], T | None], what: Callable[[], object]) -> T:
    give_up = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < give_up, what()
        time.sleep(0.05)
    return result


def with_only(variables: Variables | None) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("WARPFOLD_")}
    return inherited | dict(variables or {})


def run(
    *command: str | Path, variables: Variables | None = None, stdin: str = "", status: int = 0
) -> str:
    """Returns all that the command prints."""
    done = subprocess.run(
        command,
        env=with_only(variables),
        input=stdin,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=PATIENCE,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def fetch(url: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=PATIENCE) as response:
        return str(response.read().decode())


@dataclass
class Daemon:
    process: subprocess.Popen[bytes]
    log: Path

    def logged(self, pattern: str) -> str:
        """Waits for the pattern to appear in the log, and returns its first group."""

        def search() -> re.Match[str] | None:
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return wait_until(search, self.log.read_text)[1]

    def address(self, words: str) -> str:
        """The loopback address that follows these words in the log."""
        return self.logged(words + r"(127\.0\.0\.1:\d+)\D")


@contextlib.contextmanager
def daemon(
    command: Sequence[str], folder: Path, variables: Variables | None = None
) -> Iterator[Daemon]:
    log = folder / f"{command[0]}.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=with_only(variables), stdout=output, stderr=output)
    try:
        yield Daemon(process, log)
    finally:
        process.kill()
        process.wait()
