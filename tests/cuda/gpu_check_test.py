"""Runs scripts/gpu-check on a bundle of stand-in programs, which need no GPU."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"

# Prints what GoogleTest prints for one test. The shard's number picks what happens within it.
DEVICE_TEST = """
echo "device: cuda:0 ${MODEL:-Stand-in} sm_90"
echo "[ RUN      ] Suite.Test${GTEST_SHARD_INDEX:-}"
case ${GTEST_SHARD_INDEX:-none} in
  "${HANGS:-}") exec sleep 60 ;;
  "${CRASHES:-}") exit 3 ;;
  "${WAITS:-}") until [[ -e $OUT/go ]]; do sleep 0.05; done ;;
esac
echo "[       OK ] Suite.Test${GTEST_SHARD_INDEX:-} of ${GTEST_TOTAL_SHARDS:-1}"
echo "[  PASSED  ] 1 test."
"""

SANITIZER = """
[[ -z ${REFUSED:-} ]] || { echo "Error: Device not supported"; exit 1; }
[[ $1 == --tool ]] || exec "$@"
"${@:5}" && [[ $2 != "${FINDS:-}" ]]
"""

# Asked first to import the packages, and then to run the check.
PYTHON = """
if [[ $1 == -c ]]; then exit "${IMPORT_STATUS:-0}"; fi
echo "checking $2 with $PYTHONPATH"
exit "${CHECK_STATUS:-0}"
"""

BENCHMARK = 'echo "device: cuda:0 Stand-in"'


class GpuCheck(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.bundle = Path(folder.name)
        (self.bundle / "bin").mkdir()
        (self.bundle / "REVISION").write_text("test")
        for script in "gpu-check", "server.sh":
            shutil.copy(SCRIPTS / script, self.bundle)
        for name, body in {
            "device_test": DEVICE_TEST,
            "compute-sanitizer": SANITIZER,
            "python": PYTHON,
            "warpfold-bench": BENCHMARK,
            "warpfold-bench-transfer": BENCHMARK,
        }.items():
            program = self.bundle / "bin" / name
            program.write_text(f"#!/usr/bin/env bash\n{body}\n")
            program.chmod(0o755)

    def start(self, arguments: str, **settings: str) -> subprocess.Popen[str]:
        path = f"{self.bundle / 'bin'}:{os.environ['PATH']}"
        return subprocess.Popen(
            [self.bundle / "gpu-check", *arguments.split()],
            env={**os.environ, "OUT": str(self.bundle), "PATH": path, **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def check(self, arguments: str, code: int = 0, **settings: str) -> str:
        with self.start(arguments, **settings) as process:
            printed = process.communicate()[0]
        self.assertEqual(process.returncode, code, printed)
        return printed

    def test_results_come_while_another_shard_still_runs(self) -> None:
        with self.start("tests --jobs 3 --seconds 60", WAITS="0") as process:
            assert process.stdout is not None
            awaited = {f"tests-{k}: [       OK ] Suite.Test{k} of 3\n" for k in (1, 2)}
            while awaited and (line := process.stdout.readline()):
                awaited.discard(line)
            (self.bundle / "go").touch()
            self.assertIn("tests-0: [       OK ] Suite.Test0 of 3", process.stdout.read())
        self.assertEqual((awaited, process.returncode), (set(), 0))

    def test_each_bad_shard_is_named_with_its_test_and_the_next_stage_still_runs(self) -> None:
        printed = self.check("tests bench --jobs 3 --seconds 12", 1, HANGS="0", CRASHES="2")
        self.assertIn(
            "FAILED   tests: tests-0: Suite.Test0 did not finish in time; "
            "tests-2: Suite.Test2 ended with status 3\n",
            printed,
        )
        self.assertIn("1 passed, 1 failed, 0 skipped", printed)

    def test_the_simulator_passes_for_no_gpu(self) -> None:
        printed = self.check("tests sanitizer transfers workloads", 1, MODEL="Warpfold simulator")
        self.assertIn("the simulator ran, not a GPU", printed)
        self.assertIn("0 passed, 4 failed", printed)

    def test_a_finding_of_any_tool_fails_the_sanitizer_stage(self) -> None:
        self.assertIn("synccheck-1: [  PASSED  ]", self.check("sanitizer --jobs 6"))
        for jobs in 1, 6:
            printed = self.check(f"sanitizer --jobs {jobs}", 1, FINDS="racecheck")
            self.assertIn("FAILED   sanitizer: racecheck-0: it ended with status 1", printed)
            self.assertIn("synccheck-0: [  PASSED  ]", printed)

    def test_a_host_that_refuses_the_sanitizer_skips_it(self) -> None:
        printed = self.check("sanitizer transfers", REFUSED="yes")
        self.assertIn("1 passed, 0 failed, 1 skipped", printed)

    def test_the_ipc_stage_has_the_verdict_of_its_check_and_is_skipped_without_pytorch(
        self,
    ) -> None:
        printed = self.check("ipc", PYTHON="python")
        self.assertIn(f"bin/warpfold-server with {self.bundle}/python\n", printed)
        self.assertIn("FAILED   ipc", self.check("ipc", 1, PYTHON="python", CHECK_STATUS="1"))
        self.assertIn("skipped  ipc", self.check("ipc", 1, PYTHON="python", IMPORT_STATUS="1"))

    def test_stages_that_run_one_by_one_share_a_report(self) -> None:
        printed = self.check("workloads") + self.check("bench --seconds 100")
        self.assertEqual((self.bundle / "gpu-check.txt").read_text(), printed)
        self.assertRegex(printed, r"--out \S+/workloads --seconds 4\d\d --rounds 15 workloads\n")
        self.assertRegex(printed, r"--rounds 5 --skip workloads,\*@\*\n")

    def test_bad_arguments_are_refused(self) -> None:
        for arguments in "everything", "--jobs 0", "--seconds", "@":
            self.assertIn("usage: gpu-check", self.check(arguments, 2))


if __name__ == "__main__":
    unittest.main()
