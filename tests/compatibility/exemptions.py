"""Lets single assertions of a release's Python tests fail, as its exemptions.toml lists them.

`apply` edits an unpacked copy of the tests, and keeps their line numbers. An exempt
`pytest.raises(...)` becomes this module's `raises(...)`, and an exempt `assert` is put inside
`with tolerate(...)`. The rest of the test runs as before. Those two functions note each failure
that they let pass, so that `unused` can name the entries that are no longer needed.
"""

import ast
import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import tomllib

# The kinds that may be exempt, each with what the text of such an `assert` must contain.
KINDS = {
    "lifted refusal": r"Error\b|returncode",
    "wording": r"\bstr\(|\bstderr\b",
    "state bytes": r"\bfingerprint\(",
    "catalogue": r"\bmissing\(|\.operations\b",
}
KINDS_FOR_RAISES = ("lifted refusal", "wording")

# These variables tell the tests' process where the list is, and where to note what it has used.
LIST_VARIABLE = "COMPATIBILITY_EXEMPTIONS"
USED_VARIABLE = "COMPATIBILITY_EXEMPTIONS_USED"


@dataclass(frozen=True)
class Exemption:
    """One assertion, in one test."""

    kind: str
    at: str  # FILE:LINE
    test: str
    match: str | None


def load(path: Path) -> list[Exemption]:
    document = tomllib.loads(path.read_text())
    if document.keys() - {"exemption"}:
        raise ValueError(f"{path} may hold only [[exemption]] tables")
    exemptions = []
    for entry in document.get("exemption", []):
        if entry.keys() - {"match"} != {"kind", "at", "tests", "reason"}:
            raise ValueError(f"the keys are kind, at, tests, reason and perhaps match: {entry}")
        if entry["kind"] not in KINDS:
            raise ValueError(f"the kind must be one of {list(KINDS)}: {entry}")
        if not entry["reason"].strip():
            raise ValueError(f"the reason is empty: {entry}")
        if not isinstance(entry["tests"], list) or not entry["tests"]:
            raise ValueError(f"tests must be a list of names: {entry}")
        for test in entry["tests"]:
            exemptions.append(Exemption(entry["kind"], entry["at"], test, entry.get("match")))
    return exemptions


def find_assertion(source: str, exemption: Exemption) -> ast.Assert | ast.Call:
    """Refuses a line that has no assertion of the exemption's kind."""
    line = int(exemption.at.partition(":")[2])
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Assert | ast.Call) or node.lineno != line:
            continue
        if isinstance(node, ast.Assert):
            if re.search(KINDS[exemption.kind], ast.unparse(node.test)):
                return node
        elif ast.unparse(node.func) == "pytest.raises" and exemption.kind in KINDS_FOR_RAISES:
            return node
    raise ValueError(f"{exemption.at} has no assertion of the kind '{exemption.kind}'")


def apply(exemptions: list[Exemption], tests: Path) -> None:
    """Edits the files in the folder `tests`."""
    assertions = {
        one.at: find_assertion((tests / one.at.partition(":")[0]).read_text(), one)
        for one in exemptions
    }
    this_module = f"__import__({__name__!r})"  # An import statement would need a line of its own.
    for at, node in assertions.items():
        path = tests / at.partition(":")[0]
        lines = path.read_text().split("\n")
        if isinstance(node, ast.Assert):
            old, new = "assert ", f"with {this_module}.tolerate({at!r}): assert "
        else:
            old, new = "pytest.raises(", f"{this_module}.raises({at!r}, "
        lines[node.lineno - 1] = lines[node.lineno - 1].replace(old, new, 1)
        path.write_text("\n".join(lines))


def unused(exemptions: list[Exemption], used: Path) -> list[Exemption]:
    """Those whose assertions did not fail in any run that kept its notes in `used`."""
    notes = used.read_text().splitlines() if used.exists() else []
    return [one for one in exemptions if repr(one) not in notes]


def use(at: str, kinds: list[str], match: str | None = None) -> bool:
    """Whether the running test may fail at that line. If so, notes that it has."""
    test = os.environ["PYTEST_CURRENT_TEST"].partition("::")[2].rpartition(" (")[0]
    for one in load(Path(os.environ[LIST_VARIABLE])):
        if (one.at, one.test, one.match) == (at, test, match) and one.kind in kinds:
            with open(os.environ[USED_VARIABLE], "a") as notes:
                print(repr(one), file=notes)
            return True
    return False


@contextlib.contextmanager
def tolerate(at: str) -> Iterator[None]:
    try:
        yield
    except AssertionError:
        if not use(at, list(KINDS)):
            raise


@contextlib.contextmanager
def raises(at: str, expected: Any, *, match: str | None = None) -> Iterator[Any]:
    """Like `pytest.raises`. No exemption allows an error of another type."""
    returned = False
    try:
        with pytest.raises(expected) as caught:
            yield caught
            returned = True
    except pytest.fail.Exception:
        if returned and use(at, ["lifted refusal"], match):
            return
        raise
    try:
        caught.match(match or "")
    except AssertionError:
        if not use(at, ["wording"], match):
            raise
