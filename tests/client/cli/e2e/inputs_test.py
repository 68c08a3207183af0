"""What warpfold reads: files that NumPy wrote, small and large, and literals and views."""

import json
import os
import pickle
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

from cli_harness import (
    CUBE,
    SQUARE,
    CliTest,
    set_up_module,
)

TYPE_CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]

setUpModule = set_up_module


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


class LargeFileTest(CliTest):
    SHAPE = (1 << 15, 1 << 10)  # 256 MiB of i64.

    @classmethod
    def setUpClass(cls):
        cls.array = np.lib.format.open_memmap("large.npy", "w+", "i8", cls.SHAPE)
        cls.array[::7, 3] = np.arange(len(cls.array[::7]))
        cls.addClassCleanup(os.remove, "large.npy")

    def lean_output(self, *arguments):
        """Also checks that the program never holds half of the file."""
        return self.output_within(self.array.nbytes / 2, *arguments)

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
