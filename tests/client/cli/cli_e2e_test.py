"""Runs warpfold against a real server, on files that NumPy wrote, and compares with NumPy.

Usage: cli_e2e_test.py BIN_DIR [unittest arguments]
"""

import json
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

BIN = Path(sys.argv.pop(1)).resolve()
FOLDS = Path(__file__).resolve().parents[3] / "examples" / "folds"
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("WARPFOLD_")}
SERVER = "unix:server.sock"  # Like every other file here, it is in the scratch directory.

TYPE_CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
CUBE = np.random.default_rng(1).normal(size=(4, 5, 6))
SQUARE = "[[1,2],[3,4]]"


def warpfold(*arguments, server=SERVER, variables=None, **options):
    return subprocess.run(
        [BIN / "warpfold", "--server", server, *arguments],
        env=ENVIRONMENT | (variables or {}),
        **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options),
        check=False,
    )


def setUpModule():
    scratch = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(scratch.cleanup)
    os.chdir(scratch.name)
    np.save("cube.npy", CUBE)

    flags = ["--listen", SERVER, "--metrics-listen", "127.0.0.1:0", "--device", "cpu"]
    flags += ["--resident-bytes", "512MiB"]
    with open("server.log", "w") as log:
        server = subprocess.Popen([BIN / "warpfold-server", *flags], env=ENVIRONMENT, stderr=log)
    unittest.addModuleCleanup(server.wait)
    unittest.addModuleCleanup(server.kill)
    give_up = time.monotonic() + 120
    while warpfold("health").returncode != 0:
        if server.poll() is not None or time.monotonic() > give_up:
            raise RuntimeError("the server did not start:\n" + Path("server.log").read_text())
        time.sleep(0.05)


class CliTest(unittest.TestCase):
    def output(self, *arguments, **options):
        done = warpfold(*arguments, **options)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.output(*arguments, "--json", **options), parse_constant=self.fail)

    def values(self, *arguments, **options):
        return [r["values"] for r in self.json("reduce", *arguments, **options)["results"]]

    def saved(self, *arguments):
        self.output("reduce", *arguments, "-o", "out.npy")
        return np.load("out.npy")

    def assert_reads_as(self, expected, *arguments):
        """A sum over no axes gives back the elements themselves."""
        actual = self.saved("sum", *arguments, "--axes=none")
        self.assertEqual(actual.shape, expected.shape)
        assert_array_equal(actual, expected)

    def assert_fails(self, status, words, *arguments, **options):
        done = warpfold(*arguments, **options)
        self.assertEqual((done.returncode, done.stdout or ""), (status, ""), done.stderr)
        self.assertRegex(done.stderr, r"\Awarpfold: .*\n\Z")
        self.assertIn(words, done.stderr)


class InputTest(CliTest):
    def test_npy_of_each_type_in_each_byte_order(self):
        for descr in [order + code for code in TYPE_CODES for order in "<>"]:
            with self.subTest(descr):
                array = np.arange(6).reshape(2, 3) * (1 - 2j if "c" in descr else 21)
                np.save("a.npy", array.astype(descr))
                self.assert_reads_as(array.astype(descr), "a.npy")

    def test_npy_of_each_version_and_layout(self):
        for version in [(1, 0), (2, 0), (3, 0)]:
            for array in [CUBE, np.asfortranarray(CUBE), np.array(2.5), np.zeros((3, 0))]:
                with self.subTest(version=version, shape=array.shape):
                    with open("a.npy", "wb") as file:
                        np.lib.format.write_array(file, array, version)
                    self.assert_reads_as(array, "a.npy")

    def test_npz_stored_compressed_and_zip64(self):
        long = np.arange(100_000.0)
        for save in [np.savez, np.savez_compressed]:
            for limit in [zipfile.ZIP64_LIMIT, 16]:
                with self.subTest(save=save.__name__, zip64_from=limit):
                    with mock.patch("zipfile.ZIP64_LIMIT", limit):
                        save("run:1.npz", long, **{"dense/größe.w:0": CUBE.T})
                    self.assert_reads_as(long, "run:1.npz:arr_0")
                    self.assert_reads_as(CUBE.T, "run:1.npz:dense/größe.w:0")

    def test_a_key_is_needed_only_when_there_is_a_choice(self):
        np.savez("one.npz", a=CUBE)
        np.savez("two.npz", a=CUBE, b=np.array([None]))
        self.assert_reads_as(CUBE, "one.npz")
        self.assert_reads_as(CUBE, "two.npz:a")
        self.assert_fails(1, "the keys are 'a', 'b'", "reduce", "sum", "two.npz")
        self.assert_fails(1, "no tensor is named 'c'", "reduce", "sum", "two.npz:c")

    def test_safetensors_at_odd_offsets(self):
        expected = np.array([1.5, -2, 0.25], "f4")
        tensors = {
            "F8_E4M3": bytes([0x3C, 0xC0, 0x28]),
            "BF16": expected.view("u2")[1::2].tobytes(),
            "F32": expected.tobytes(),
            "C64": expected.astype("c8").tobytes(),
            "F8_E5M2": expected.astype("f2").view("u1")[1::2].tobytes(),
        }
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for dtype, raw in tensors.items():
            offsets = [len(data), len(data) + len(raw)]
            header[f"layer.{dtype}"] = {"dtype": dtype, "shape": [3], "data_offsets": offsets}
            data += raw
        text = json.dumps(header).encode()
        Path("m.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
        for dtype in tensors:
            with self.subTest(dtype):
                wide = "c64" if dtype == "C64" else "f32"
                self.assert_reads_as(expected, f"m.safetensors:layer.{dtype}", "--out-dtype", wide)

    def test_literals(self):
        self.assertEqual(self.values("dot", SQUARE, "[10,1]", "--axes", "-1"), [[12, 34]])
        self.assertEqual(self.values("sum", "-3"), [-3])
        self.assertEqual(self.saved("max", "[1,2]", "--dtype", "f16").dtype, np.float16)
        Path("[odd].npy").write_bytes(Path("cube.npy").read_bytes())
        self.assert_reads_as(CUBE, "[odd].npy")

    def test_views_select_what_numpy_selects(self):
        np.save("fortran.npy", np.asfortranarray(CUBE))
        views = {
            "::-1,1:3": CUBE[::-1, 1:3],
            "-1, ..., ::-2": CUBE[-1, ..., ::-2],
            "None,2:99,-99:2,None,4": CUBE[None, 2:99, -99:2, None, 4],
            "0,0,0": CUBE[0, 0, 0],
            "3,4,5": CUBE[3, 4, 5],
            "1,3:1": CUBE[1, 3:1],
        }
        for file in ["cube.npy", "fortran.npy"]:
            for view, expected in views.items():
                with self.subTest(file=file, view=view):
                    self.assert_reads_as(expected, file, "--view", view)

    def test_an_unreadable_file_gets_its_cause(self):
        np.save("objects.npy", np.array([{}, None]))
        np.save("records.npy", np.zeros(2, [("a", "f4"), ("b", "i4")]))
        np.save("words.npy", np.array(["a", "b"]))
        np.save("dates.npy", np.array(["2020-01-01"], "datetime64[D]"))
        np.savez_compressed("whole.npz", CUBE)
        np.savetxt("table.csv", CUBE[0])
        Path("cut.npy").write_bytes(Path("cube.npy").read_bytes()[:-1])
        Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:-30])
        Path("array.pkl").write_bytes(pickle.dumps(CUBE))
        Path("lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
        with zipfile.ZipFile("model.pt", "w") as checkpoint:
            checkpoint.writestr("model/data.pkl", pickle.dumps({}))
        with zipfile.ZipFile("boast.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write("cube.npy")
            archive.getinfo("cube.npy").file_size = 1 << 60
        for file, words in {
            "objects.npy": "pickled",
            "records.npy": "structured",
            "words.npy": "strings",
            "dates.npy": "datetimes",
            "table.csv": "unknown format",
            "cut.npy": "truncated",
            "cut.npz": "truncated",
            "array.pkl": "pickled",
            "lfs.safetensors": "git lfs pull",
            "model.pt": "PyTorch",
            "boast.npz": "damaged",
            "absent\n.npy": "'absent\\n.npy': no such file",
        }.items():
            with self.subTest(file):
                self.assert_fails(1, words, "reduce", "sum", file)


class OptionTest(CliTest):
    def test_each_option_reaches_only_the_operations_that_take_it(self):
        mean, var, high, norm = self.values(
            "mean,var,max,norm_p", "cube.npy", "--axes=0,-1", "--ddof=1", "--initial=2", "--p=3"
        )
        assert_allclose(mean, CUBE.mean((0, -1)))
        assert_allclose(var, CUBE.var((0, -1), ddof=1))
        assert_array_equal(high, CUBE.max((0, -1), initial=2))
        assert_allclose(norm, np.cbrt((abs(CUBE) ** 3).sum((0, -1))))
        self.assertEqual(self.values("max,argmax", "[3,8,8,1]", "--ties", "last"), [8, 2])
        self.assertEqual(self.values("all_close", "[1.0]", "[1.05]", "--eps", "0.1"), [True])

    def test_expressions_and_filters(self):
        flags = ["--map", "-x * k", "--where", "x > t", "--param", "t=0.5", "--param", "k=3"]
        assert_allclose(self.values("sum", *flags, "cube.npy"), [-3 * CUBE[CUBE > 0.5].sum()])
        self.assertEqual(self.values("mean,count", "[1,nan,2]", "--skip-nan"), [1.5, 2])
        odd = 2**53 + 1
        flags = ["--where", "x == c", "--param", f"c={odd}"]
        self.assertEqual(self.values("count,max", f"[{odd - 1},{odd}]", *flags), [1, odd])

    def test_the_example_folds(self):
        geometric, weighted = f"@{FOLDS}/geometric_mean.json", f"@{FOLDS}/weighted_mean.json"
        assert_allclose(self.values(f"mean,{geometric}", "[1,4,16]"), [7, 4])
        assert_allclose(self.values(weighted, SQUARE, "[3,1]", "--axes=1"), [[1.25, 3.25]])

    def test_a_flag_overrides_its_environment_variable(self):
        variables = {"WARPFOLD_AXES": "0", "WARPFOLD_KEEPDIMS": "1", "WARPFOLD_SKIP_NAN": "false"}
        self.assertEqual(self.values("sum", SQUARE, variables=variables), [[[4, 6]]])
        self.assertEqual(self.values("sum", SQUARE, "--axes=1", variables=variables), [[[3], [7]]])

    def test_wrong_usage_exits_with_2(self):
        for words, arguments in {
            "subcommand is required": [],
            "redcue": ["redcue"],
            "X is required": ["reduce", "sum"],
            "--axis": ["reduce", "sum", SQUARE, "--axis=0"],
            "--axes: 'one'": ["reduce", "sum", SQUARE, "--axes=one"],
            "ragged": ["reduce", "sum", "[[1,2],[3]]"],
            "--view: index 2": ["reduce", "sum", SQUARE, "--view=2"],
            "--ddof: none": ["reduce", "sum,max", SQUARE, "--ddof=1"],
            "--dtype": ["reduce", "sum", "cube.npy", "--dtype=f32"],
            "only explain": ["reduce", "sum", "f32[3]"],
            "write an .npz": ["reduce", "min,max", SQUARE, "-o", "out.npy"],
            "--timeout": ["health", "--timeout=0"],
            "--partial: it needs": ["reduce", "sum", SQUARE, "--partial"],
            "--add: it needs --store": ["reduce", "sum", SQUARE, "--add"],
            "--reset: it needs": ["reduce", "sum", SQUARE, "--reset"],
            "one name for each result": ["reduce", "min,max", SQUARE, "--store=a"],
            "not both": ["reduce", "sum", SQUARE, "--store=a", "-o", "out.npy"],
            "--view: it describes X": ["reduce", "sum", "--running=r", "--view=0"],
            "only one of": ["put", SQUARE, "a", "--add", "--append"],
            "name the tensor": ["put", SQUARE, "--append"],
            "--ttl: it is for a new": ["put", SQUARE, "a", "--write", "--ttl=5"],
            "--capacity: '-1'": ["put", SQUARE, "a", "--capacity=-1"],
            "--if-version: 'new'": ["rm", "a", "--if-version=new"],
            ".npy or .safetensors": ["get", "a", "-o", "a.csv"],
            "--listing": ["explain", "sum", "f32[3]", "--listing=sass"],
        }.items():
            with self.subTest(arguments):
                self.assert_fails(2, words, *arguments)

    def test_a_failed_call_exits_with_1(self):
        self.assert_fails(1, "'summ'", "reduce", "summ", SQUARE)
        self.assert_fails(1, "axes", "reduce", "sum", SQUARE, "--axes=2")
        self.assert_fails(1, "column", "reduce", "sum", SQUARE, "--map", "x +\n")
        self.assert_fails(1, "33", "reduce", "sum", SQUARE, "--threads-per-block=33")
        self.assert_fails(1, "70000", "reduce", "sum", SQUARE, "--split-blocks=70000")
        self.assert_fails(1, "cannot reach", "health", server="unix:absent.sock")
        with socket.socket(socket.AF_UNIX) as silent:
            silent.bind("silent.sock")
            silent.listen()
            self.assert_fails(1, "in time", "info", "--timeout=0.1", server="unix:silent.sock")


class OutputTest(CliTest):
    def test_text(self):
        self.assertEqual(self.output("reduce", "sum", SQUARE, "--axes=0"), "[4, 6]\n")
        self.assertEqual(self.output("reduce", "max", "[0.1]", "--dtype=f32"), "0.1\n")
        self.assertEqual(self.output("reduce", "min,mean", SQUARE), "min: 1\nmean: 2.5\n")
        self.assertRegex(self.output("reduce", "sum", SQUARE, "--report"), r"^10\n\ndevice +cpu\n")

    def test_json_is_exact_and_reports_how_the_call_ran(self):
        self.assertEqual(self.values("max", f"[{2**64 - 1}]"), [2**64 - 1])
        self.assertEqual(self.values("min,sum", "[-inf,inf]"), ["-Infinity", "NaN"])
        execution = self.json("reduce", "min,sum", "[-inf,inf]")["execution"]
        self.assertEqual((execution["device"], execution["kernel_cached"]), ("cpu", True))
        stages = ["queue", "compile", "upload", "kernel", "download"]
        self.assertEqual(list(execution["seconds"]), stages)

    def test_numpy_loads_an_archive_of_results(self):
        flags = ["--axes=1", "--order=column", "--label=a/b,top,top", "-o", "out.npz"]
        listing = self.output("reduce", "min,max,argmax", "cube.npy", *flags)
        self.assertEqual(listing, "a_b: f64[4,6]\ntop: f64[4,6]\ntop_2: i64[4,6]\n")
        with np.load("out.npz") as archive:
            assert_array_equal(archive["a_b"], CUBE.min(1))
            assert_array_equal(archive["top"], CUBE.max(1))
            assert_array_equal(archive["top_2"], CUBE.argmax(1))
            self.assertTrue(archive["top"].flags.f_contiguous)

    def test_what_cannot_be_saved_is_refused_before_the_work(self):
        command = ["reduce", "sum", SQUARE, "-o", "absent/a.npy"]
        self.assert_fails(1, "cannot write 'absent/a.npy'", *command, server="unix:absent.sock")
        self.assert_fails(2, "--out-dtype", "reduce", "sum", "[1]", "--dtype=bf16", "-o", "b.npy")
        self.assertFalse(Path("b.npy").exists())

    def test_a_failed_write_is_reported_and_keeps_the_old_file(self):
        def limit_file_size():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

        command = ["reduce", "sum", "cube.npy", "--axes=none"]
        for path in [Path("kept.npy"), Path("kept.npz")]:
            path.write_text("old")
            before = set(os.listdir())
            self.assert_fails(1, "cannot write", *command, "-o", path, preexec_fn=limit_file_size)
            self.assertEqual((path.read_text(), set(os.listdir())), ("old", before))
        with open("stdout.txt", "w") as file:
            self.assert_fails(1, "cannot write", *command, stdout=file, preexec_fn=limit_file_size)


class ResidentTest(CliTest):
    def fetched(self, *arguments):
        self.output("get", *arguments, "-o", "got.npy")
        return np.load("got.npy")

    def test_put_list_get_and_remove(self):
        line = self.output("put", "cube.npy", "life/cube", "--ttl=3600", "--capacity=8")
        self.assertRegex(line, r"^@life/cube: f64\[4,5,6\] on cpu, version \d+\n$")
        self.output("put", SQUARE, "@life/square", "--dtype=i8", "--on-device=cpu")
        cube, square = self.json("ls", "life/")["tensors"]
        self.assertEqual((cube["capacity_rows"], cube["bytes"]), (8, 2 * CUBE.nbytes))
        self.assertTrue(0 < cube["ttl_seconds"] <= 3600 and square["ttl_seconds"] is None)
        self.assertRegex(
            self.output("ls", "life/"), r"\nlife/square +i8\[2,2\] +cpu +4 B +- +- +\d+\n"
        )
        self.assertGreaterEqual(self.json("info")["devices"][0]["resident_bytes"], cube["bytes"])
        self.assertIn(" of 512.0 MiB ", self.output("info"))

        assert_array_equal(self.fetched("life/cube"), CUBE)
        assert_array_equal(self.fetched("@life/cube", "--view=::-1,2"), CUBE[::-1, 2])
        self.assertEqual(self.output("get", "life/square", "--view=:,1"), "[2, 4]\n")
        self.assertEqual(self.json("get", "life/square")["values"], [[1, 2], [3, 4]])

        self.assert_fails(1, "'life/none'", "rm", "life/cube", "life/none", "life/square")
        self.assertEqual(self.output("ls", "life/"), "")

    def test_the_server_picks_a_name_that_is_left_out(self):
        self.assertEqual(self.output("get", self.json("put", "[7]")["name"]), "[7]\n")

    def test_writes_and_versions(self):
        first = self.json("put", SQUARE, "rows", "--capacity=3", "--if-version=0")["version"]
        self.output("put", "[5,6]", "rows", "--append", "--if-version", first)
        self.assert_fails(1, "version", "put", "0", "rows", "--write", "--if-version", first)
        self.assert_fails(1, "version", "rm", "rows", "--if-version", first)
        self.assert_fails(1, "capacity", "put", "[7,8]", "rows", "--append")
        self.output("put", "[0,9]", "rows", "--at=::2,0")
        self.output("put", "10", "rows", "--add", "--at=1")
        self.output("put", "@rows", "flipped", "--view=::-1")
        assert_array_equal(self.fetched("flipped"), [[9, 6], [13, 14], [0, 2]])

    def test_a_resident_input_is_sliced_on_the_server(self):
        self.output("put", "cube.npy", "cube")
        self.assert_reads_as(CUBE[::-1, 1:3], "@cube", "--view=::-1,1:3")
        assert_allclose(self.saved("dot", "cube.npy", "@cube", "--axes=0"), (CUBE * CUBE).sum(0))
        plan = self.json("explain", "sum", "@cube", "--view=::2", "--axes=1")
        self.assertEqual(plan["results"][0]["shape"], [2, 6])
        self.assert_fails(1, "'absent'", "reduce", "sum", "@absent")
        self.assert_fails(2, "--view: index 4", "reduce", "sum", "@cube", "--view=4")

    def test_results_are_stored_and_added(self):
        lines = self.output("reduce", "min,max", SQUARE, "--axes=0", "--store=lo,hi")
        self.assertRegex(lines, r"^min: @lo: i64\[2\] .*\nmax: @hi: i64\[2\] .*\n$")
        (result,) = self.json("reduce", "sum", SQUARE, "--store=hi", "--add", "--at=1")["results"]
        self.assertEqual(result["resident"]["shape"], [2])
        assert_array_equal(self.fetched("lo"), [1, 2])
        assert_array_equal(self.fetched("hi"), [3, 14])

    def test_a_type_that_numpy_lacks_is_saved_as_safetensors(self):
        self.output("put", "[1.5,-2]", "half", "--dtype=bf16")
        self.assert_fails(2, ".safetensors", "get", "half", "-o", "half.npy")
        self.output("get", "half", "-o", "half.safetensors")
        raw = Path("half.safetensors").read_bytes()
        entry = {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}
        self.assertEqual(
            json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")]), {"half": entry}
        )
        self.assertEqual(raw[-4:], np.array([1.5, -2], "f4").view("u2")[1::2].tobytes())

    def test_an_interrupted_get_keeps_the_old_file_and_leaves_no_other(self):
        def limit_file_size(action):
            signal.signal(signal.SIGXFSZ, action)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

        np.save("long.npy", np.arange(100_000))
        self.output("put", "long.npy", "long")
        Path("kept.npy").write_text("old")
        before = set(os.listdir())
        get = ["get", "long", "-o", "kept.npy"]
        self.assert_fails(1, "'absent'", "get", "absent", "-o", "kept.npy")
        self.assert_fails(
            1, "cannot write", *get, preexec_fn=lambda: limit_file_size(signal.SIG_IGN)
        )
        killed = warpfold(*get, preexec_fn=lambda: limit_file_size(signal.SIG_DFL))
        self.assertEqual(killed.returncode, -signal.SIGXFSZ)
        self.assertEqual((Path("kept.npy").read_text(), set(os.listdir())), ("old", before))


class StateTest(CliTest):
    def test_partial_states_merge_with_the_indices_of_the_whole(self):
        request = ["var,argmax", "cube.npy", "--axes=0", "--partial"]
        self.output("reduce", *request, "--view=:1", "-o", "head.npy")
        self.output("reduce", *request, "--view=1:", "--origin=1,0,0", "--store=tail")
        var, index = self.values("var,argmax", "--ddof=1", "--merge", "head.npy", "@tail")
        assert_allclose(var, CUBE.var(0, ddof=1))
        assert_array_equal(index, CUBE.argmax(0))
        self.assert_fails(1, "state", "reduce", "sum", "--merge", "head.npy")

    def test_a_running_state_is_fed_read_and_reset(self):
        self.assertEqual(self.values("count,argmax", "[1,2]", "--running=seen"), [2, 1])
        self.assertEqual(self.values("count,argmax", "[9,3]", "--running=seen"), [4, 2])
        self.assertEqual(self.values("count,argmax", "--running=seen", "--reset"), [4, 2])
        self.assertEqual(self.values("count,argmax", "[5]", "--running=seen"), [1, 0])

    def test_a_state_is_not_reset_if_its_results_cannot_be_saved(self):
        self.output("reduce", "max", "[3]", "--dtype=bf16", "--running=peak")
        self.assert_fails(
            2, "--out-dtype", "reduce", "max", "--running=peak", "--reset", "-o", "p.npy"
        )
        os.mkdir("folder.npy")
        reset = ["reduce", "max", "--running=peak", "--reset", "--out-dtype=f32"]
        self.assert_fails(1, "Is a directory", *reset, "-o", "folder.npy")
        self.assertEqual(self.values("max", "--running=peak"), [3])


class LargeFileTest(CliTest):
    SHAPE = (1 << 15, 1 << 10)  # 256 MiB of i64.

    @classmethod
    def setUpClass(cls):
        cls.array = np.lib.format.open_memmap("large.npy", "w+", "i8", cls.SHAPE)
        cls.array[::7, 3] = np.arange(len(cls.array[::7]))
        cls.addClassCleanup(os.remove, "large.npy")

    def lean_output(self, *arguments):
        """Also checks that the program never holds half of the file."""
        # A child's peak starts from its parent's, so a small process stands between.
        measure = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [sys.executable, "-c", measure, BIN / "warpfold", "--server", SERVER, *arguments]
        *lines, kibibytes = subprocess.check_output(
            command, env=ENVIRONMENT, text=True
        ).splitlines()
        self.assertLess(int(kibibytes) * 1024, self.array.nbytes / 2)
        return "\n".join(lines)

    def test_reduce_holds_little_of_a_file(self):
        self.assertEqual(
            self.lean_output("reduce", "argmax", "large.npy"), str(self.array.argmax())
        )
        column = self.lean_output("reduce", "argmax", "large.npy", "--view=::-1,3")
        self.assertEqual(column, str(self.array[::-1, 3].argmax()))

    def test_archives_and_big_endian_files_too(self):
        self.addCleanup(os.remove, "large.npz")
        np.savez("large.npz", self.array.view(">i8"))
        total = self.lean_output("reduce", "sum", "large.npz")
        self.assertEqual(total, str(self.array.view(">i8").sum()))

    def test_put_and_get_hold_little_of_a_file(self):
        self.lean_output("put", "large.npy", "large")
        self.addCleanup(self.output, "rm", "large")
        self.addCleanup(os.remove, "copy.npy")
        self.lean_output("get", "large", "-o", "copy.npy")
        self.assertTrue(np.array_equal(np.load("copy.npy", mmap_mode="r"), self.array))


class InspectionTest(CliTest):
    def test_explain_needs_no_data(self):
        command = ["explain", "dot", "f32[100000,8192]", "f32[8192]", "--axes=1", "--view=::2"]
        explanation = self.json(*command)
        self.assertEqual(explanation["equation"], "ij,j->i")
        result = {"label": "dot", "dtype": "f32", "shape": [50000]}
        self.assertEqual(explanation["results"], [result])
        self.assertEqual(explanation["loops"][0]["input_strides"], [16384, 0])
        self.assertRegex(self.output(*command), r"^equation +ij,j->i\nresults +dot: f32\[50000\]")
        for listing in ["source", "assembly"]:
            self.assertIn("ret", self.output(*command, "--arch=cpu", "--listing", listing))

    def test_explain_can_leave_the_kernel_compiled(self):
        request = ["norm1", "cube.npy", "--map", "x * x * x"]
        explanation = self.json("explain", *request, "--compile")
        execution = self.json("reduce", *request)["execution"]
        self.assertTrue(explanation["compiled"] and execution["kernel_cached"])
        self.assertEqual(explanation["kernel"], execution["kernel"])

    def test_info_and_health(self):
        info = self.json("info")
        self.assertEqual([device["name"] for device in info["devices"]], ["cpu"])
        (var,) = [operation for operation in info["operations"] if operation["name"] == "var"]
        self.assertEqual(var["options"], ["ddof"])
        self.assertRegex(self.output("info"), r"\nvar +1 +ddof +all but c64,c128 ")
        self.assertEqual(self.output("health"), "SERVING\n")


class BenchTest(CliTest):
    def test_reports_calls_latency_and_stages(self):
        report = self.json(
            "bench", "sum", "f32[4,256]", "--axes=1", "--calls=50", "--concurrency=3"
        )
        self.assertEqual((report["calls"], report["failures"], report["device"]), (50, {}, "cpu"))
        self.assertAlmostEqual(report["bytes_per_second"] / report["calls_per_second"], 4096)
        latency = report["latency"]
        self.assertTrue(0 < report["stages"]["kernel"]["p50"] < latency["p50"] <= latency["p99"])
        self.assertEqual(report["stages"]["compile"]["max"], 0)

    def test_resident_inputs_are_dropped_at_the_end(self):
        before = self.output("ls")
        arguments = ["bench", "dot", "bf16[8,6]", "[1,2,3]", "--view=::-1,::2", "--resident"]
        text = self.output(*arguments, "--discard", "--rate=500", "--calls=5")
        self.assertRegex(text, r"calls +5 in .*\n.* of 500 asked for(.|\n)*whole call")
        self.assert_fails(1, "axes has 2", *arguments, "--axes=2")
        self.assertEqual(self.output("ls"), before)

    def test_wrong_flags_are_named(self):
        for flag in ["--rate=0", "--rate=nan", "--duration=-1", "--concurrency=0", "--calls=0"]:
            self.assert_fails(2, flag.split("=")[0], "bench", "sum", "[1]", flag)
        self.assert_fails(2, "more than this host's memory", "bench", "sum", "f64[99999999999999]")


if __name__ == "__main__":
    unittest.main()
