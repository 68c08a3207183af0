"""Runs warpfold-bench end to end at small sizes. No test depends on how fast anything is.

usage: bench_test.py BIN_FOLDER Cpu|Simulator
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

BIN = Path(sys.argv[1])

CUTS = [f"{form}/{cut}" for form in ("segments", "groups") for cut in ("short", "long", "skewed")]
BEYOND_SUITE = [*CUTS, "topk/10", "histogram/256", "sketch/vector"]

# Stands in for the interpreter, and so for NumPy. It says that every sum is 0.
WRONG_PEER = """
import sys
print("ok 0.0", flush=True)
while line := sys.stdin.buffer.readline():
    words = line.split()
    if words[0] == b"load":
        sys.stdin.buffer.read(int(words[3]))
    print("ok 1 0" if words[0] == b"case" else "ok", flush=True)
"""

# It skips sums, and at any other case kills the benchmark that started it.
PEER_THAT_ENDS_THE_RUN = """
import os, sys
print("ok 0.0", flush=True)
while words := sys.stdin.buffer.readline().split():
    if words[0] == b"load":
        sys.stdin.buffer.read(int(words[3]))
    elif words[1] != b"sum":
        sys.exit(os.kill(os.getppid(), 9))
    print("ok" if words[0] == b"load" else "skip", flush=True)
"""


class Bench(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def bench(self, *arguments: str, code: int = 0) -> str:
        flags = ["--rounds=3", f"--python={sys.executable}", f"--out={self.folder}"]
        done = subprocess.run(
            [BIN / "warpfold-bench", *flags, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(done.returncode, code, done.stdout)
        return done.stdout

    def report(self) -> Any:
        return json.loads((self.folder / "bench.json").read_text())

    def chart_labels(self) -> list[str]:
        return [*ElementTree.parse(self.folder / "bench.svg").getroot().itertext()]

    def script(self, body: str) -> str:
        path = self.folder / "peer"
        path.write_text(f"#!{sys.executable}\n{body}")
        path.chmod(0o755)
        return f"--python={path}"


class Cpu(Bench):
    def test_a_whole_run_reports_every_case_and_judges_its_own_figures(self) -> None:
        flags = ["--size=256KiB", "--peers=numpy", "--skip=shapes/argmax"]
        names = self.bench(*flags, "--list").split()
        printed = self.bench(*flags)
        report = self.report()
        cases = {case["name"]: case for case in report["cases"]}
        suite = {name: case for name, case in cases.items() if "@" not in name}
        beyond = {name: suite.pop(name) for name in BEYOND_SUITE}
        workloads = {name: suite.pop(name) for name, case in cases.items() if case["family"]}

        scratch = [f"scratch/{name}" for name in report["scratch_bytes"]]
        shapes = [f"shapes/{name}" for name in report["kernels_for_random_shapes"]]
        self.assertEqual([*cases, *scratch, *shapes], names)
        self.assertEqual(sum(case["headline"] for case in cases.values()), 17)
        self.assertEqual(cases["sum/rows@10x"]["bytes"], 10 * cases["sum/rows"]["bytes"])
        self.assertEqual(cases["sum/rows@4KiB"]["bytes"], 4096)
        self.assertEqual([name for name in suite if not suite[name]["peers"]], ["sum/rows_bf16"])
        self.assertEqual(report["failures"], [])
        self.assertFalse(report["simulated"])
        self.assertIn((self.folder / "bench.txt").read_text(), printed)
        self.assertLessEqual(set(suite), set(self.chart_labels()))

        verdicts = {verdict["target"]: verdict for verdict in report["verdicts"]}
        for target in [t for t in verdicts if t == "speed over torch.topk" or "search" in t]:
            self.assertEqual(verdicts.pop(target)["outcome"], "not measured")
        for verdict in verdicts.values():
            figure = verdict["figure"]
            met = verdict.get("at_least", figure) <= figure <= verdict.get("at_most", figure)
            self.assertEqual(verdict["outcome"], "met" if met else "MISSED", verdict)
        speedups = {name: c["peers"][0]["speedup"] for name, c in suite.items() if c["peers"]}
        each, headline, whole = report["verdicts"][:3]
        self.assertEqual(each["figure"], min(speedups.values()))
        self.assertEqual(each["misses"], [name for name in speedups if speedups[name] < 0.95])
        self.assertEqual(headline["cases"], 17)
        self.assertAlmostEqual(whole["figure"], statistics.geometric_mean(speedups.values()))

        cuts = verdicts["speed over the best peer: segment and group sums"]
        self.assertEqual(cuts["figure"], min(beyond[name]["over_best_peer"] for name in CUTS))
        self.assertEqual(cuts["cases"], len(CUTS))
        histogram = verdicts["speed over numpy.histogram"]
        self.assertEqual(histogram["figure"], beyond["histogram/256"]["over_best_peer"])

        short = [c["over_best_peer"] for c in workloads.values() if c["family"] == "short rows"]
        mean = verdicts["geometric mean of short rows"]["figure"]
        self.assertAlmostEqual(mean, statistics.geometric_mean(short))
        raced = [c["over_best_peer"] for c in (suite | beyond | workloads).values() if c["peers"]]
        self.assertEqual(verdicts["speed over the best peer, every case"]["figure"], min(raced))

    def test_a_peer_that_is_wrong_is_not_timed_and_fails_the_run(self) -> None:
        flags = ["sum/whole", "--size=4KiB", "--peers=numpy", self.script(WRONG_PEER)]
        self.assertIn("FAILED sum/whole: numpy: sum[0] is 0, not ", self.bench(*flags, code=1))
        self.assertEqual(self.report()["cases"][0]["peers"], [])

    def test_a_peer_that_dies_fails_the_run(self) -> None:
        flags = ["sum/whole", "--size=4KiB", "--peers=numpy", self.script("print('ok 0.0')")]
        self.assertIn("numpy: its process has ended", self.bench(*flags, code=1))

    def test_targets_are_not_met_for_want_of_peers(self) -> None:
        printed = self.bench("max/*", "--size=4KiB", f"--python={self.folder}/missing")
        self.assertIn("without numpy: ", printed)
        names = {case["name"] for case in self.report()["cases"]}
        self.assertEqual(names, {"max/rows", "max/rows_of_24", "max/u8_3_columns"})
        self.assertEqual(self.report()["verdicts"][0]["outcome"], "not measured")

    def test_the_workloads_are_a_pattern_of_their_own(self) -> None:
        workloads = self.bench("workloads", "--list").split()
        others = self.bench("--skip=workloads", "--list").split()
        self.assertCountEqual(workloads + others, self.bench("--list").split())
        self.assertLessEqual({*BEYOND_SUITE, "max/rows_of_24"}, set(workloads))
        self.assertLessEqual({"max/rows", "sum/rows@10x", "shapes/sum"}, set(others))

    def test_cases_without_time_are_named_and_fail_the_run(self) -> None:
        self.bench("sum/whole", "max/rows", "--size=4KiB", "--peers=none", "--seconds=0", code=1)
        self.assertEqual(self.report()["failures"], ["no time was left for sum/whole, max/rows"])

    def test_a_run_that_is_killed_leaves_its_results_so_far(self) -> None:
        flags = ["sum/whole", "max/rows", "--size=4KiB", "--peers=numpy"]
        self.bench(*flags, self.script(PEER_THAT_ENDS_THE_RUN), code=-9)
        self.assertEqual([case["name"] for case in self.report()["cases"]], ["sum/whole"])

    def test_a_baseline_is_raced_and_judged(self) -> None:
        flags = ["sum/whole", "topk/10", "--size=4KiB", "--peers=none"]
        self.assertIn("x base", self.bench(*flags, f"--baseline={BIN / 'warpfold-server'}"))
        report = self.report()
        speedups = [case["baseline"]["speedup"] for case in report["cases"]]
        self.assertEqual(report["verdicts"][-1]["figure"], min(speedups))
        self.assertIn("baseline: ", self.bench(*flags, "--baseline=/bin/false", code=1))

    def test_bad_arguments_are_refused(self) -> None:
        self.assertIn("nothing matches", self.bench("mode/*", code=2))
        self.assertIn("power of two", self.bench("--size=1MB", code=2))


class Simulator(Bench):
    def test_every_output_says_that_it_is_simulated(self) -> None:
        names = ["sum/whole", "argmax/columns", "dot/broadcast_row", "groups/skewed"]
        printed = self.bench("--device=simulator", "--size=16KiB", *names)
        report = self.report()
        self.assertEqual([case["name"] for case in report["cases"]], names)
        self.assertEqual({case["memory"]["name"] for case in report["cases"]}, {"copy"})
        self.assertTrue(report["simulated"])
        self.assertEqual({v["outcome"] for v in report["verdicts"]}, {"simulated", "not measured"})
        for text in printed, (self.folder / "bench.txt").read_text(), "".join(self.chart_labels()):
            self.assertIn("SIMULATED", text)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
