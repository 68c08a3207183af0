"""./dev release test: runs the default build's tests against a release's programs.

Usage: run.py ARCHIVE [ctest flags]

Tests find the programs in their build folder's bin/. So this makes a second such folder, with the
same tests and the same ctest files, whose two programs are those of the unpacked archive.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
CHECK = BUILD / "release/check"
PROGRAMS = ["warpfold", "warpfold-server"]

# The default build's tests that start one of the programs.
SERVED_TESTS = [
    "cli_e2e_test",
    "client_gpu_test",
    "client_test",
    "crashes_test",
    "cuda_start_test",
    "deploy_test",
    "e2e_test",
    "gpu_regions_test",
    "namespaces_test",
    "overload_test",
    "persistence_test",
    "python_cuda_sim_test",
    "python_test",
    "soak_test",
]


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder, "--strip-components=1"], check=True)


def link_programs(release: Path) -> None:
    (CHECK / "bin").mkdir(parents=True)
    for name in PROGRAMS:
        (CHECK / "bin" / name).symlink_to(release / "bin" / name)
    # A test looks beside its own file, which a symbolic link would leave in the default build.
    for path in (BUILD / "bin").iterdir():
        if path.name not in PROGRAMS:
            os.link(path, CHECK / "bin" / path.name)
    for name in ("lib", "sim", "tools"):
        (CHECK / name).symlink_to(BUILD / name)


def write_ctest_files(release: Path) -> None:
    for path in BUILD.glob("tests/**/CTestTestfile.cmake"):
        copy = CHECK / path.relative_to(BUILD)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(
            re.sub(re.escape(str(BUILD)) + r"\b", lambda _: str(CHECK), path.read_text())
        )
    (CHECK / "CTestTestfile.cmake").write_text(
        "subdirs(tests)\n"
        f'add_test(archive_test "{sys.executable}" "{HERE}/archive_test.py" "{release}")\n'
    )


@contextlib.contextmanager
def default_programs_hidden() -> Iterator[None]:
    """Makes a test fail if it finds its way to them. If this is killed, a build puts them back."""
    with contextlib.ExitStack() as restore:
        for name in PROGRAMS:
            hidden = (BUILD / "bin" / name).rename(CHECK / f"default-{name}")
            restore.callback(hidden.rename, BUILD / "bin" / name)
        yield


def main(archive: Path, flags: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it tidies up.
    if CHECK.exists():
        shutil.rmtree(CHECK)
    wanted = {*SERVED_TESTS, "archive_test"}
    ctest = ["ctest", "--test-dir", str(CHECK), "--tests-regex", f"^({'|'.join(wanted)})$"]
    with tempfile.TemporaryDirectory() as scratch:
        release = Path(scratch).resolve() / "moved release"
        unpack(archive, release)
        link_programs(release)
        write_ctest_files(release)
        listed = json.loads(subprocess.check_output([*ctest, "--show-only=json-v1"]))["tests"]
        if missing := wanted - {test["name"] for test in listed}:
            sys.exit(f"release: the build has no {', '.join(sorted(missing))}")
        with default_programs_hidden():
            options = ["--parallel", "2", "--output-on-failure", "--no-tests=error"]
            return subprocess.run([*ctest, *options, *flags]).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
