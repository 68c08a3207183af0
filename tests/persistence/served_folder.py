"""The fixture `folder`: a state folder, and servers on it. Their program is the first on PATH."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

import warpfold
from programs import FREE_PORT, Daemon, Variables, daemon, fetch, run, wait_until


@dataclass
class Served:
    server: Daemon
    address: str
    client: warpfold.Client

    def gauge(self, name: str) -> float:
        page = fetch(f"http://{self.server.address('metrics on http://')}/metrics")
        (value,) = re.findall(rf"(?m)^warpfold_{name} (\S+)$", page)
        return float(value)

    def await_gauge(self, name: str, value: float) -> None:
        wait_until(lambda: self.gauge(name) == value, lambda: self.gauge(name))


@dataclass
class Folder:
    path: Path

    def _command(
        self, flags: tuple[str, ...], device: str = "cpu", listen: str = FREE_PORT
    ) -> list[str]:
        ports = ["--listen", listen, "--metrics-listen", FREE_PORT]
        return [
            "warpfold-server",
            "--device",
            device,
            "--state-dir",
            str(self.path),
            *ports,
            *flags,
        ]

    @contextlib.contextmanager
    def serve(
        self,
        *flags: str,
        device: str = "cpu",
        listen: str = FREE_PORT,
        variables: Variables | None = None,
    ) -> Iterator[Served]:
        """The server ends by SIGKILL."""
        with daemon(self._command(flags, device, listen), self.path.parent, variables) as server:
            address = server.address("listening on ")
            with warpfold.Client(address) as client:
                yield Served(server, address, client)

    def refusal(self, *flags: str) -> str:
        """The log of a server that must not start."""
        return run(*self._command(flags), status=1)

    def command(self, name: str, other: Path, status: int = 0) -> str:
        return run("warpfold-server", name, other, "--state-dir", self.path, status=status)

    def sql(self, statement: str, *values: object) -> list[tuple[object, ...]]:
        with contextlib.closing(sqlite3.connect(self.path / "catalogue.sqlite")) as db, db:
            return db.execute(statement, values).fetchall()

    def file_of(self, name: str, suffix: str = ".safetensors") -> Path:
        [(number,)] = self.sql("SELECT file FROM tensors WHERE name = ?", name)
        return self.path / "tensors" / f"{number}{suffix}"

    def files(self) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in (self.path / "tensors").iterdir()}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "state")
