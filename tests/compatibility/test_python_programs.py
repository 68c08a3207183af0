"""Every release's Python tests pass against today's server, with today's client and its own.

Those tests also run the release's examples/, and the snippets in its docs/python.md.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import exemptions
from programs import run
from releases import HERE, ROOT, Release, build_folder, for_each_release

# The simulator's kernels are slow to build, and its tests use no API that the others do not.
NEEDS_CUDA = ["test_simulator.py"]
# With its own client, a release's tests can show only a change in the server. These ask nothing
# of the server that the others do not, and are slow.
ONLY_FOR_TODAYS_CLIENT = ["test_dask.py", "test_package.py", "test_stored_states.py"]


def run_tests(release: Release, tree: Path, client: Path, left_out: list[str]) -> int:
    """Runs the tests in `tree` with the package in the folder `client`. Returns the exit status."""
    variables = {
        "PYTHONPATH": f"{client}{os.pathsep}{HERE}",
        exemptions.LIST_VARIABLE: str(release.exemptions),
        exemptions.USED_VARIABLE: str(tree / "used"),
    }
    program = "import warpfold; print(warpfold.__file__)"
    imported = run(sys.executable, "-c", program, variables=variables)
    assert imported == f"{client}/warpfold/__init__.py\n"

    print(f"\nThe tests of {release.folder.name}, with the client in {client}:", flush=True)
    flags = [f"--build={build_folder()}", *(f"--ignore={file}" for file in left_out)]
    command = [sys.executable, "-m", "pytest", "--tb=short", *flags]
    tests = tree / "tests/client/python"
    return subprocess.run(command, cwd=tests, env=os.environ | variables).returncode


@for_each_release
def test_the_releases_tests_pass_but_for_the_listed_assertions(release, tmp_path):
    tree = release.unpack(tmp_path / "release")
    listed = exemptions.load(release.exemptions)
    exemptions.apply(listed, tree / "tests/client/python")

    old_client = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target"]
    run(*install, old_client, tree / "client/python")
    with_its_client = run_tests(release, tree, old_client, NEEDS_CUDA + ONLY_FOR_TODAYS_CLIENT)

    # test_package.py installs whatever is in these two folders.
    for folder in ("client/python", "proto"):
        shutil.rmtree(tree / folder)
        (tree / folder).symlink_to(ROOT / folder)
    with_todays_client = run_tests(release, tree, ROOT / "client/python", NEEDS_CUDA)

    assert (with_its_client, with_todays_client) == (0, 0), "see pytest's own output below"
    stale = exemptions.unused(listed, tree / "used")
    assert not stale, f"these no longer fail, so remove them from {release.exemptions}"
