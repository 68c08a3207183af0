"""inspect, diff and put of whole models, against NumPy in f64."""

import contextlib
import json
import os
import pty
import re
import subprocess
import time
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from checkpoints import bfloat16, save, save_index, save_shards
from cli_harness import BIN, ENVIRONMENT, SERVER, CliTest, set_up_module, start_server, warpfold

setUpModule = set_up_module

RANDOM = np.random.default_rng(17)
PACKED = ("F4", (4,), b"ab")
SMALL = {f"h.{k}.weight": RANDOM.normal(size=(3, k + 1)).astype("f4") for k in range(12)}


def floats(*values):
    return np.array(values, "f4")


def parts(array):
    array = np.ravel(array)
    return np.concatenate([array.real, array.imag]) if np.iscomplexobj(array) else array


class InspectTest(CliTest):
    def assert_describes(self, model, arrays):
        rows = {row["name"]: row for row in self.json("inspect", model)["tensors"]}
        self.assertEqual(rows.keys(), arrays.keys())
        for name, array in arrays.items():
            with self.subTest(name):
                row, values = rows[name], parts(array)
                finite = values[np.isfinite(values)]
                self.assertEqual(row["shape"], list(array.shape))
                self.assertEqual(
                    [row["nan"], row["inf"], row["zeros"]],
                    [np.isnan(values).sum(), np.isinf(values).sum(), (values == 0).sum()],
                )
                found = [row[key] for key in ("min", "max", "mean", "std")]
                if finite.size == 0:
                    self.assertEqual(found, [None] * 4)
                    continue
                self.assertEqual(found[:2], [finite.min().item(), finite.max().item()])
                wide = finite.astype(np.longdouble)
                expected = np.array([wide.mean(), wide.std()], "f8")
                assert_allclose(
                    found[2:], expected, rtol=1e-12, atol=1e-12 * float(abs(wide).mean())
                )
                powers = np.rint(np.log2(abs(wide[wide != 0]))).clip(-40, 23).astype(int)
                counts = dict(zip(*np.unique(powers, return_counts=True), strict=True))
                self.assertEqual({int(k): n for k, n in row["magnitudes"].items()}, counts)

    def test_every_kind_of_tensor(self):
        arrays = {
            "broken": floats(1, np.nan, -np.inf, 0, -0.0, np.inf, 3e38, 1e-45, np.nan),
            "all NaN": floats(np.nan, np.nan),
            "empty": np.empty((0, 3), "f4"),
            "scalar": np.array(2.5, "f4"),
            "streamed": RANDOM.choice(floats(-3, 0, 0.1, 20), (700, 1000)),
            "huge": np.array([1e300, -1e300, 1e-300]),
            "half": np.array([65504, -1, np.inf], "f2"),
            "mask": np.array([[True, False, True]]),
            "ids": np.array([-(2**63), 2**63 - 1, 2**53 + 1, 0]),
            "complex": np.array([1 + 2j, complex(np.nan, 0)], "c8"),
        }
        tensors = dict(arrays)
        tensors["bf16"], arrays["bf16"] = bfloat16(RANDOM.normal(size=50))
        tensors["f8"], arrays["f8"] = ("F8_E4M3", (3,), b"\x38\xfe\x7f"), floats(1, -448, np.nan)
        self.assert_describes(save("all.safetensors", tensors), arrays)

    def test_archives_and_single_arrays(self):
        arrays = {"a": np.asfortranarray(SMALL["h.4.weight"]), "b": floats(1, 2).astype(">f4")}
        for write in (np.savez, np.savez_compressed):
            write("m.npz", **arrays, note="text", record=np.zeros(1, "i4,f4"))
            self.assert_describes("m.npz", arrays)
            skipped = self.json("inspect", "m.npz")["skipped"]
            self.assertEqual([entry["name"] for entry in skipped], ["note", "record"])
        self.assert_describes("m.npz:b", {"b": arrays["b"]})
        np.save("a.npy", arrays["a"])
        self.assert_describes("a.npy", {"array": arrays["a"]})

    def test_a_type_that_cannot_be_read_is_skipped(self):
        model = save("packed.safetensors", {"q": PACKED, "scale": floats(2)})
        lines = self.output("inspect", model, "--check").splitlines()
        self.assertRegex(lines[-2], "^skipped q: dtype 'F4' is not supported")
        self.assertEqual(lines[-1], "1 tensor, 1 value: 0 NaN, 0 inf, 1 skipped")
        self.assertEqual(self.json("inspect", model, "--only=q")["tensors"], [])
        done = warpfold("inspect", model, "--only=q", "--check")
        self.assertEqual(done.returncode, 1)
        self.assertIn("nothing was checked", done.stderr)
        self.assert_fails(1, "nothing was stored", "put", model, "--only=q")

    def test_the_table_marks_the_worst_and_a_check_fails(self):
        spike = np.concatenate([np.tile(floats(-1, 1), 5000), floats(64)])
        tensors = {"plain": floats(1, 1, 1, 1, -4, 0), "spike": spike, "bad": floats(np.nan, 2)}
        done = warpfold("inspect", save("worst.safetensors", tensors), "--check")
        self.assertEqual(done.returncode, 1)
        self.assertEqual(done.stderr, "warpfold: some values are not finite, in 'bad'\n")
        self.assertEqual(
            done.stdout,
            "   NAME   TYPE        MIN  MAX    MEAN   STD  ZEROS  |x| 2^0 to 2^6\n"
            "!  bad    f32[2]        2    2       2     0     0%   █              1 NaN\n"
            "   plain  f32[6]       -4    1       0  1.83  16.7%  █ ▂\n"
            "*  spike  f32[10001]   -1   64  0.0064  1.19     0%  █     ▁         "
            "outlier at 54 std\n"
            "3 tensors, 10,009 values: 1 NaN, 0 inf\n",
        )

    def test_only_and_sort(self):
        model = save("small.safetensors", SMALL)

        def names(*flags):
            return [row["name"] for row in self.json("inspect", model, *flags)["tensors"]]

        self.assertEqual(names(), list(SMALL))  # h.2 comes before h.10.
        self.assertEqual(
            names("--only", "[h].1?.*", "--only=h.3.weight"),
            ["h.3.weight", "h.10.weight", "h.11.weight"],
        )
        for column, key in {
            "size": lambda a: -a.size,
            "min": np.min,
            "max": lambda a: -a.max(),
            "std": lambda a: -a.std(),
            "outlier": lambda a: -abs(a - a.mean()).max() / a.std(),
        }.items():
            self.assertEqual(names("--sort", column), sorted(SMALL, key=lambda n: key(SMALL[n])))
        self.assert_fails(2, "'big' is not one of name, size", "inspect", model, "--sort=big")
        self.assert_fails(1, "matches 'weight'", "inspect", model, "--only=weight", "--check")

    def test_names_stay_text_in_a_terminal(self):
        name = "a\n\x1b[2J\u009b1mé"
        model = save("names.safetensors", {name: floats(np.inf), "q\x1b": PACKED})
        self.assertEqual(self.json("inspect", model)["tensors"][0]["name"], name)
        for variables, colored in [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False)]:
            reader, terminal = pty.openpty()
            warpfold("inspect", model, stdout=terminal, variables=variables)
            os.close(terminal)
            text = ""
            with open(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
                while piece := screen.read(1 << 16):
                    text += piece.decode()
            self.assertIn(r"a\n\x1b[2J\xc2\x9b", text)
            self.assertEqual(
                re.findall("\x1b.{2,3}m|\x1b|\x9b", text), ["\x1b[31m", "\x1b[0m"] * colored
            )

    def test_memory_does_not_grow_with_the_model(self):
        """Each size takes another path: batched, whole, and from a source."""
        sizes = [1 << 14] * 1500 + [1 << 20] * 24 + [1 << 24]
        tensors = {f"t{k}": np.ones(size, "f4") for k, size in enumerate(sizes)}
        save("large.safetensors", tensors)
        self.addCleanup(os.remove, "large.safetensors")
        text = self.output_within(4 * sum(sizes) / 2.5, "inspect", "large.safetensors")
        self.assertIn(f"1,525 tensors, {sum(sizes):,} values: 0 NaN, 0 inf", text)


class ShardsTest(CliTest):
    def test_shards_read_as_the_whole_does(self):
        whole = self.json("inspect", save("whole/model.safetensors", SMALL))
        index = save_shards("cut", SMALL, 5)
        for junk in ("config.json", "._model.safetensors", "rng.npz"):
            Path("cut", junk).write_text("{}")
        Path(index).write_bytes(b"\xef\xbb\xbf" + Path(index).read_bytes().replace(b"\n", b"\r\n"))
        for model in (index, "cut", "cut/", "whole"):
            self.assertEqual(self.json("inspect", model), whole)
        for model in (index, "cut"):
            self.assert_reads_as(SMALL["h.7.weight"], f"{model}:h.7.weight")
        self.assert_fails(1, "the keys are 'h.7.weight',", "reduce", "sum", f"{index}:h.7")

    def test_more_shards_than_files_may_be_open(self):
        index = save_shards("many", {f"t{k}": floats(k) for k in range(2000)}, 2000)
        limited = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "-", BIN / "warpfold", "inspect"]
        output = subprocess.check_output(
            [*limited, index, "--json", "--server", SERVER], env=ENVIRONMENT
        )
        self.assertEqual([row["max"] for row in json.loads(output)["tensors"]], list(range(2000)))

    def test_a_hugging_face_cache_has_links_to_blobs(self):
        save_shards("hub/blobs", SMALL, 2)
        snapshot = Path("hub/snapshots/abc")
        snapshot.mkdir(parents=True)
        for number, file in enumerate(sorted(Path("hub/blobs").iterdir())):
            (snapshot / file.name).symlink_to(f"../../blobs/{number}")
            file.rename(f"hub/blobs/{number}")
        self.assertEqual(len(self.json("inspect", snapshot)["tensors"]), len(SMALL))
        self.assert_reads_as(SMALL["h.1.weight"], f"{snapshot}:h.1.weight")
        self.assert_fails(1, "has no .safetensors", "inspect", "hub")
        os.remove("hub/blobs/1")
        self.assert_fails(1, "00002.safetensors': it is a link to a file that", "inspect", snapshot)

    def test_a_bad_shard_is_named(self):
        save("bad/good.safetensors", {"a": floats(1)})
        outside = Path(save("outside.safetensors", {"b": floats(1)})).resolve()
        Path("bad/pointer").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
        Path("bad/cut").write_bytes(outside.read_bytes()[:-1])
        os.mkfifo("bad/pipe")
        for shard, words in {
            "absent": "it is missing",
            "pointer": "git lfs pull",
            "cut": "truncated",
            "pipe": "not a regular file",
            "model.safetensors.index.json": "unknown format",
            "good.safetensors": "'b'",
            "../outside.safetensors": "outside the index's folder",
            "x/../../outside.safetensors": "outside the index's folder",
            str(outside): "outside the index's folder",
        }.items():
            index = save_index("bad", {"a": "good.safetensors", "b": shard})
            for command in (["inspect", index], ["put", index], ["reduce", "sum", f"{index}:b"]):
                self.assertIn(f"shard '{shard}'", self.assert_fails(1, words, *command))
        self.assertEqual(self.output("ls", "a"), "")

        # Only the shards that are needed have to be there.
        index = save_index("bad", {"a": "good.safetensors", "b": "absent"})
        self.assertEqual(len(self.json("inspect", index, "--only=a")["tensors"]), 1)
        self.assertEqual(self.values("sum", f"{index}:a"), [1])

    def test_a_folder_of_shards_without_their_index_is_refused(self):
        os.remove(save_shards("part", SMALL, 2))
        self.assert_fails(1, "lacks the shards' index;", "inspect", "part")
        os.remove("part/model-00002-of-00002.safetensors")
        missing = "lacks the shards' index and 'model-00002-of-00002.safetensors'"
        for command in (["inspect", "--check"], ["put"], ["diff", "part"], ["reduce", "sum"]):
            self.assert_fails(1, missing, *command, "part")
        alone = self.json("inspect", "part/model-00001-of-00002.safetensors")
        self.assertEqual(len(alone["tensors"]), len(SMALL) // 2)
        save("variant/unet-2-of-2.fp16.safetensors", SMALL)
        self.assert_fails(1, "and 'unet-1-of-2.fp16.safetensors'", "inspect", "variant")
        for k, name in enumerate(["model-00001-of-00001", "best-of-3", "v2-of-mine"]):
            save(f"lone{k}/{name}.safetensors", SMALL)
            self.assertEqual(len(self.json("inspect", f"lone{k}")["tensors"]), len(SMALL))

    def test_a_tensor_that_the_index_leaves_out_gets_a_warning(self):
        save("stale/s", {"a": floats(1), "b": floats(np.nan)})
        done = warpfold("inspect", save_index("stale", {"a": "s"}))
        self.assertRegex(done.stderr, r"\Awarpfold: warning: 'stale/s': .* 'b'\n\Z")

    def test_what_is_no_model(self):
        for text, words in {
            '{"hidden_size": 768}': "no weight_map",
            '{"weight_map": {"a": ': "not valid JSON",
            '{"weight_map": {"a": 1}}': "the shard of 'a'",
            '{"weight_map": {}}': "no tensors",
            "version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
        }.items():
            index = Path(save_index("wrong", {}))
            index.write_text(text)
            self.assert_fails(1, words, "inspect", index)
            self.assert_fails(1, words, "inspect", "wrong")
        self.assert_fails(1, "no tensors", "inspect", save("none.safetensors", {}))
        self.assert_fails(1, "'nowhere': no such file", "inspect", "nowhere")
        short = save("short.safetensors", {"a": ("F32", (2,), b"abcd")})
        self.assert_fails(1, "'short.safetensors': tensor 'a'", "inspect", short)
        save_shards("two", SMALL, 2)
        save("two/consolidated.safetensors", SMALL)
        both = "'consolidated.safetensors', 'model.safetensors.index.json'; name one"
        self.assert_fails(1, both, "inspect", "two")


class DiffTest(CliTest):
    def test_the_figures_are_in_f64_across_types_and_orders(self):
        base = RANDOM.normal(size=(300, 1000)).astype("f4")
        rounded, rounded_values = bfloat16(base)
        wave = np.array([[1 + 2j, 3j], [4, -1j]])
        pairs = {
            "bf16": (base, rounded_values),
            "close": (base[:2].astype("f8"), base[:2].astype("f8") * (1 + 1e-12)),
            "integers": (np.array([255, 0, 7], "u1"), np.array([-128, 127, 7], "i1")),
            "fortran": (np.asfortranarray(base[:5, :7]), base[1:6, :7]),
            "complex": (np.asfortranarray(wave), (wave.T * 2).astype("c8")),
        }
        np.savez("first.npz", **{name: a for name, (a, _) in pairs.items()})
        save("second", {name: b for name, (_, b) in pairs.items()} | {"bf16": rounded})
        report = self.json("diff", "first.npz", "second")
        rows = {row["name"]: row for row in report["tensors"]}
        self.assertEqual((report["equal"], rows["bf16"]["dtypes"]), (False, ["f32", "bf16"]))
        for name, pair in pairs.items():
            a, b = (parts(side).astype("f8") for side in pair)
            norm = np.linalg.norm
            row = rows[name]
            self.assertEqual(
                (row["changed"], row["max_difference"]), ((a != b).sum(), abs(a - b).max())
            )
            expected = [norm(a - b) / norm(a), a @ b / norm(a) / norm(b)]
            assert_allclose(
                [row["relative_error"], row["cosine"]], expected, rtol=1e-12, err_msg=name
            )

    def test_zeros_and_values_that_are_not_finite(self):
        nan, inf = np.nan, np.inf
        cases = {  # Changed, not finite, the greatest difference, the relative error, the cosine.
            "empty": (floats(), floats(), [0, 0, 0, 0, None]),
            "zeros": (floats(0), floats(-0.0), [0, 0, 0, 0, None]),
            "grown": (floats(0), floats(2), [1, 0, 2, "Infinity", None]),
            "alike": (floats(nan, inf, 2), floats(nan, inf, 2), [0, 0, 0, 0, 1]),
            "broken": (floats(1, inf, 4), floats(nan, -inf, 3), [3, 2, 1, 0.25, 1]),
        }
        a, b = (save(f"side{k}", {name: case[k] for name, case in cases.items()}) for k in (0, 1))
        keys = ("changed", "non_finite", "max_difference", "relative_error", "cosine")
        self.assertEqual(
            {row["name"]: [row[key] for key in keys] for row in self.json("diff", a, b)["tensors"]},
            {name: case[2] for name, case in cases.items()},
        )

    def test_values_at_the_limits_of_their_types(self):
        huge, top = np.array([1.7e308, 1.6e308]), np.array([2**64 - 1], "u8")
        cases = {  # The greatest difference, and the relative error.
            "one norm overflows": (huge, huge * 0.99, [1.7e306, 0.01]),
            "both overflow": (huge, -huge, [np.inf, 2]),
            "the distance overflows": (huge[:1], -huge[:1], [np.inf, 2]),
            "i64": (np.array([2**53, 5]), np.array([2**53 + 1, 5]), [1, 2.0**-53]),
            "ends": (np.array([-(2**63)]), np.array([2**63 - 1]), [2.0**64, 2]),
            "u64 and i64": (np.array([2**63], "u8"), np.array([2**63 - 1]), [1, 2.0**-63]),
            "f64 and u64": (np.array([2.0**64]), top, [1, 2.0**-64]),
            "i64 and f64": (np.array([-1]), np.array([-1 - 2.0**-52]), [2.0**-52] * 2),
        }
        a, b = (save(f"edge{k}", {name: case[k] for name, case in cases.items()}) for k in (0, 1))
        rows = {row["name"]: row for row in self.json("diff", a, b)["tensors"]}
        for name, (_, _, expected) in cases.items():
            found = [float(rows[name][key]) for key in ("max_difference", "relative_error")]
            assert_allclose(found, expected, rtol=1e-12, err_msg=name)

    def test_tensors_that_are_picked_out_are_paired_whatever_their_keys(self):
        model = save("tied", {"embed": floats(1, 2), "head": floats(1, 2), "other": floats(1, 5)})
        np.save("embed.npy", floats(1, 2))
        for same in (f"{model}:head", "embed.npy"):
            text = self.output("diff", f"{model}:embed", same, "--check")
            self.assertEqual(text, "1 tensor equal\n")
        [row] = self.json("diff", f"{model}:embed", f"{model}:other")["tensors"]
        self.assertEqual((row["name"], row["max_difference"]), ("embed vs other", 3))
        renamed = self.json("diff", save("v", {"v": floats(1)}), save("w", {"w": floats(1)}))
        self.assertEqual(renamed["only_in_first"], ["v"])

    def test_each_kind_of_difference_fails_a_check_and_a_type_alone_does_not(self):
        base = {"w": floats(1, 2), "id": np.array([2**60]), "q": PACKED}
        first = save("base", base)
        self.assertEqual(
            self.output(
                "diff", first, save("wide", base | {"w": np.array([1.0, 2])}), "--check"
            ).splitlines()[-1],
            "2 tensors equal, 1 skipped",
        )
        for words, other in {
            "*  w     f32[2]    50.0%               1           0.447  0.98994949": {
                "w": floats(1, 3)
            },
            "!  w ": {"w": floats(1, np.nan)},
            "id    i64[1]     100%": {"id": np.array([2**60 + 1])},
            "reshaped w: (2) to (1, 2)": {"w": floats([1, 2])},
            "only in the second: more": {"more": floats(1)},
            "skipped q: different bytes": {"q": ("F4", (4,), b"ac")},
            "skipped q: different types": {"q": ("F6_E2M3", (4,), b"ab")},
            "reshaped q: (4) to (2, 2)": {"q": ("F4", (2, 2), b"ab")},
            "skipped w: one is complex": {"w": np.array([1, 2], "c8")},
        }.items():
            second = save("other", base | other)
            done = warpfold("diff", first, second, "--check")
            self.assertEqual((done.returncode, done.stderr), (1, "warpfold: the models differ\n"))
            self.assertIn(words, done.stdout)
            self.assertEqual(self.output("diff", first, second), done.stdout)

    def test_lists_only_prefix_and_sort(self):
        first = save_shards("before", SMALL, 3)
        tuned = {f"module.{name}": a * (1 + k) for k, (name, a) in enumerate(SMALL.items())}
        tuned["module.h.1.weight"] = floats(1)
        tuned["head"] = tuned.pop("module.h.2.weight")
        second = save("after", tuned)
        report = self.json("diff", first, second, "--prefix=module.", "--sort=relative_error")
        self.assertEqual(report["only_in_first"] + report["only_in_second"], ["h.2.weight", "head"])
        self.assertEqual(report["reshaped"], [{"name": "h.1.weight", "shapes": [[3, 2], [1]]}])
        errors = [row["relative_error"] for row in report["tensors"]]
        assert_allclose(errors, [11, 10, 9, 8, 7, 6, 5, 4, 3, 0], rtol=1e-6)
        same = self.output("diff", first, second, "--prefix=module.", "--only=*.0.*", "--check")
        self.assertEqual(same, "1 tensor equal\n")
        self.assert_fails(1, "matches 'x'", "diff", first, second, "--only=x")


class PutTest(CliTest):
    def test_a_model_is_stored_under_its_keys(self):
        tensors = SMALL | {"@at": np.array(7), "large": np.arange(1e6), "none": floats()}
        index = save_shards("up", tensors | {"q": PACKED}, 3)
        report = self.json("put", index, "--prefix=up/", "--ttl=600")
        self.assertEqual([entry["name"] for entry in report["skipped"]], ["q"])
        self.assertEqual({t["name"] for t in report["tensors"]}, {f"up/{name}" for name in tensors})
        self.assertTrue(all(t["ttl_seconds"] for t in self.json("ls", "up/")["tensors"]))
        for name, array in tensors.items():
            self.output("get", f"up/{name}", "-o", "got.npy")
            assert_array_equal(np.load("got.npy"), array, strict=True)
        self.assertRegex(self.output("put", "up", "--only=@*"), r"\A@@at: i64\[\] on cpu[^\n]*\n\Z")

    def test_small_tensors_keep_their_types_and_every_bit(self):
        sizes = {"BOOL": 1, "F8_E4M3": 1, "F8_E5M2": 1, "BF16": 2, "F32": 4, "U64": 8, "C64": 8}
        # Among the floats are NaNs with a sign and a payload.
        raw = b"\xff" * 8 + b"\x80" + RANDOM.bytes(39)
        tensors = {name: (name, (2, 3), raw[: 6 * size]) for name, size in sizes.items()}
        self.output("put", save("bits", tensors))
        for name, (_, _, data) in tensors.items():
            self.output("get", name, "-o", "got.safetensors")
            got = Path("got.safetensors").read_bytes()
            self.assertTrue(got.endswith(data) and f'"dtype":"{name}"'.encode() in got, name)

        columns, deep = np.asfortranarray(SMALL["h.4.weight"]), np.ones((1,) * 32)
        np.savez("layouts.npz", columns=columns, deep=deep)
        self.output("put", "layouts.npz", "--if-version=0")
        self.output("put", "layouts.npz", "--add")
        self.assertEqual(self.json("get", "columns")["values"], (2 * columns).tolist())
        self.assertEqual(self.json("get", "deep")["values"], (2 * deep).tolist())
        self.assert_fails(1, "tensor 'columns'", "put", "layouts.npz", "--if-version=0")

    def test_small_tensors_share_one_call(self):
        server = "unix:logged.sock"
        start_server(server, "--log-level=debug")
        model = save("small", SMALL)
        for command in (["put", model], ["inspect", model], ["diff", model, model], ["ls"]):
            self.output(*command, server=server)
        log, give_up = Path(f"{server}.log"), time.monotonic() + 60
        while "method=List" not in log.read_text() and time.monotonic() < give_up:
            time.sleep(0.01)
        self.assertEqual(re.findall(r"method=(Batch|Put|Reduce)", log.read_text()), ["Batch"] * 3)

    def test_one_tensor_is_put_as_before_unless_a_flag_asks_for_a_model(self):
        one, two = save("one", {"w": floats(1)}), save("two.st", {"v": floats(1), "w": floats(2)})
        self.assertNotEqual(self.json("put", one)["name"], "w")
        self.assertNotEqual(self.json("put", f"{two}:w")["name"], "w")
        self.assertEqual(self.json("put", one, "--prefix", "")["tensors"][0]["name"], "w")
        self.assert_fails(1, "name one as FILE:KEY", "put", two, "name")
        self.assert_fails(2, "NAME", "put", two, "name", "--only=w")
        for flag in ("--view=0", "--dtype=f32", "--at=0", "--if-version=5"):
            self.assert_fails(2, "X is a model", "put", two, flag)

    def test_a_bad_name_stores_nothing_and_a_full_server_says_what_stays(self):
        for name in ("a\nb", "x" * 300):
            model = save("odd", {"fine": floats(1), name: floats(1)})
            self.assert_fails(1, "cannot name a resident tensor", "put", model, "--prefix=odd/")
        self.assertEqual(self.output("ls", "odd/"), "")
        start_server("unix:small.sock", "--resident-bytes=1MiB")
        model = save("big", {"fits": floats(1), "too large": np.zeros(1 << 18)})
        words = "stopped after 1 of 2 tensors, which stay: tensor 'too large'"
        self.assert_fails(1, words, "put", model, server="unix:small.sock")
