"""The flags of a request, wrong usage, and the exit status."""

import socket

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from cli_harness import CUBE, ROOT, SQUARE, CliTest, set_up_module

FOLDS = ROOT / "examples" / "folds"

setUpModule = set_up_module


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

    def test_each_operation_may_have_its_own_map_filter_and_type(self):
        command = ["count,count,sum,max", "[1,-2,3]", "--label=all,big,total,top"]
        flags = ["--where=x > 0", "--where=count:", "--where", "big: x > 2", "--out-dtype=sum:f32"]
        flags += ["--map=top:x > 2 ? 0 : -x", "--map", "x > 2 ? 10 : x"]
        results = self.json("reduce", *command, *flags)["results"]
        self.assertEqual(
            [(result["values"], result["dtype"]) for result in results],
            [(3, "i64"), (1, "i64"), (11, "f32"), (0, "i64")],
        )
        self.assertEqual(self.values("sum", "[2]", variables={"WARPFOLD_MAP": "pow(x, 3)"}), [8])
        for words, wrong in {
            "--map: 'mean' is neither an operation nor a label": ["--map=mean:x"],
            "--where: it is given twice for 'big'": ["--where=big:x", "--where=big:x"],
            "--where: it is given twice;": ["--where=x", "--where=x"],
            "--out-dtype": ["--out-dtype=max:f3"],
        }.items():
            self.assert_fails(2, words, "reduce", *command, *wrong)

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
