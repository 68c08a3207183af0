"""Reads as much of the Dockerfile language as this project's uses."""

import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Stage:
    base: str
    steps: list[tuple[str, str]] = field(default_factory=list)  # A keyword and the rest.

    def only(self, keyword: str) -> str:
        [text] = [text for step, text in self.steps if step == keyword]
        return text

    def environment(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in shlex.split(self.only("ENV")))

    def entry_point(self) -> list[str]:
        return list(json.loads(self.only("ENTRYPOINT")))

    def health_check(self) -> list[str]:
        return list(json.loads(self.only("HEALTHCHECK").partition(" CMD ")[2]))


def read_stages() -> dict[str, Stage]:
    lines = [line for line in (ROOT / "Dockerfile").read_text().splitlines() if line[:1] != "#"]
    stages: dict[str, Stage] = {}
    for line in filter(None, "\n".join(lines).replace("\\\n", "").splitlines()):
        keyword, text = line.split(maxsplit=1)
        if keyword == "FROM":
            base, _, name = text.split()
            stage = stages[name] = Stage(base)
        else:
            stage.steps.append((keyword, text))
    return stages


def read_context() -> list[str]:
    """The paths that .dockerignore lets through, after it has excluded everything."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    everything, *exceptions = [line for line in lines if line[:1] != "#"]
    if everything != "*" or any(line[:1] != "!" for line in exceptions):
        raise ValueError(".dockerignore must be a * and then its exceptions")
    return [line[1:] for line in exceptions]
