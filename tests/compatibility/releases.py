"""What is kept of each release, and today's build to check it against.

Today's build is the one whose programs are first on PATH.
"""

import contextlib
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from programs import FREE_PORT, daemon, run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# What the state in every release's state.npy was made from.
STATE_FILE_OPS = ["mean", "var", "argmax"]
STATE_FILE_INPUT = [1.5, 12.0, 3.0]


@dataclass(frozen=True)
class Release:
    """One folder of releases/. snapshot.py writes it."""

    folder: Path

    @property
    def sources(self) -> Path:
        return self.folder / "sources.tar.gz"

    @property
    def interface(self) -> Path:
        return self.folder / "interface.txt"

    @property
    def states(self) -> Path:
        return self.folder / "states.json.gz"

    @property
    def state_file(self) -> Path:
        return self.folder / "state.npy"

    @property
    def tokens(self) -> Path:
        return self.folder / "tokens"

    @property
    def exemptions(self) -> Path:
        return self.folder / "exemptions.toml"

    def unpack(self, folder: Path) -> Path:
        """Puts the release's sources in `folder`, and returns it."""
        folder.mkdir(exist_ok=True)
        run("tar", "--extract", "--file", self.sources, "--directory", folder)
        return folder

    def examples(self, page: str, language: str) -> list[str]:
        """The blocks of code in that language, in one of the release's pages."""
        with tarfile.open(self.sources) as archive:
            file = archive.extractfile(page)
            assert file is not None, page
            text = file.read().decode()
        blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        assert blocks, f"{page} has no {language}"
        return blocks


RELEASES = [Release(folder) for folder in sorted((HERE / "releases").iterdir())]
for_each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda one: one.folder.name)


def build_folder() -> Path:
    program = shutil.which("warpfold-server")
    assert program, "put the build's bin folder on PATH"
    return Path(program).resolve().parents[1]


def install_client(prefix: Path) -> None:
    """Installs today's C++ client."""
    run("cmake", "--install", build_folder(), "--component", "dev", "--prefix", prefix)


@dataclass(frozen=True)
class Server:
    address: str
    metrics_url: str


@contextlib.contextmanager
def serve(*flags: str) -> Iterator[Server]:
    """Runs today's server on the CPU, on free loopback ports."""
    ports = ["--listen", FREE_PORT, "--metrics-listen", FREE_PORT]
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon(["warpfold-server", "--device", "cpu", *ports, *flags], Path(folder)) as server,
    ):
        metrics = server.address("metrics on http://")
        yield Server(server.address("listening on "), f"http://{metrics}/metrics")
