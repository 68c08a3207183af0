"""Writes releases/COMMIT, from that commit's sources and its programs. `./dev snapshot` runs it.

Usage: snapshot.py COMMIT
"""

import shutil
import sys

import stored_states
import warpfold
from interface import todays_facts
from make_states import make_records
from programs import run
from releases import HERE, ROOT, STATE_FILE_INPUT, STATE_FILE_OPS, Release, serve

SOURCES = [
    ".gitignore",
    "buf.yaml",
    "client/python",
    "docs/cpp.md",
    "docs/expressions.md",
    "docs/operations.md",
    "docs/python.md",
    "examples",
    "proto/warpfold",
    "tests/client/certificates.py",
    "tests/client/python",
    "tests/client/token_files.py",
]

# Every form of line that the server reads. Each token starts with what it may do.
TOKENS = (
    "# nothing:in-a-comment\n"
    "\n"
    "write:bare\n"
    "write:s3cret.t0k#en/+== full\n"
    "  write:indented\tfull  # nothing:after-a-token\n"
    "read:plain read-only\n"
    "read:from-windows read-only\r\n"
    "read:plain read-only\n"
    "write:without-a-newline"
)

NO_EXEMPTIONS = """\
# Assertions of this release's Python tests that may fail today. "Compatibility" in docs/testing.md
# gives the form of an entry.
"""


def write(release: Release, commit: str) -> None:
    run("git", "-C", ROOT, "archive", f"--output={release.sources}", commit, "--", *SOURCES)
    release.interface.write_text("".join(f"{fact}\n" for fact in sorted(todays_facts())))
    release.tokens.write_text(TOKENS)
    release.exemptions.write_text(NO_EXEMPTIONS)
    with serve() as server, warpfold.Client(server.address) as client:
        stored_states.save(make_records(client), release.states)
        reduce = ["reduce", ",".join(STATE_FILE_OPS), str(STATE_FILE_INPUT), "--partial"]
        run("warpfold", "--server", server.address, *reduce, "-o", release.state_file)


def main(commit: str) -> None:
    release = Release(HERE / "releases" / commit)
    if release.folder.exists():
        sys.exit(f"{release.folder} exists, and a snapshot is never replaced")
    release.folder.mkdir()
    try:
        write(release, commit)
    except BaseException:
        shutil.rmtree(release.folder)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
