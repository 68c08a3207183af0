"""Inputs, options and results of single calls."""

import ctypes
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from harness import ROOT
from reference import GEOMETRIC_MEAN
from warpfold import Reduction

NARROW = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
CUBE = np.arange(120, dtype=np.float64).reshape(4, 5, 6)


def test_the_first_example_of_the_contract(server, rng):
    array, query = rng.normal(size=(9, 4)), rng.normal(size=4)
    with warpfold.Client(server.address) as client:
        total = client.reduce("sum", array, axes=0)
        t = client.put(array)
        lo, hi = client.reduce(["min", "max"], t[::2], axes=1)
        scores = client.reduce("dot", t, query, axes=1, store=True)
        assert_allclose(scores.numpy(), array @ query)
        t.drop()
        scores.drop()
    assert_allclose(total, array.sum(0))
    assert_array_equal([lo, hi], [array[::2].min(1), array[::2].max(1)])


@pytest.mark.parametrize("code", "?bhiqBHIQefdFD")
@pytest.mark.parametrize("order", "<>")
def test_every_type_in_either_byte_order(client, code, order):
    x = np.array([[1, 0, 3], [4, 5, 6]]).astype(np.dtype(code).newbyteorder(order))
    assert_array_equal(client.reduce("sum", x, axes=1), x.sum(1), strict=True)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats(client, dtype):
    x = np.array([0.5, -2, 3], dtype)
    result = client.reduce("sum", x)
    assert result == 1.5
    assert result.dtype == (dtype if dtype is ml_dtypes.bfloat16 else np.float32)
    assert_array_equal(client.put(x).numpy(), x, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        CUBE.T,
        CUBE[::-1, 1:4, ::-2],
        np.broadcast_to(CUBE[:, :1], (3, 4, 7, 6)),
        np.broadcast_to(2.0, (3, 0)),
        np.empty((0, 3)),
        np.rec.fromarrays([np.ones(5, "u1"), np.arange(5.0)])["f1"],
        np.float64(2.5),
        2.5,
        [[1.0, 2], [3, 4]],
    ],
)
def test_any_layout_arrives_element_for_element(client, x):
    assert_array_equal(client.reduce("sum", x, axes=()), np.asarray(x), strict=True)


def test_results_are_scalars_or_writable_arrays(client):
    assert type(client.reduce("sum", CUBE)) is np.float64
    assert client.reduce(["sum"], CUBE) == (CUBE.sum(),)
    assert client.reduce("sum", CUBE, axes=0).flags.writeable


def test_axes_keepdims_and_order(client):
    result = client.reduce("max", CUBE, axes=(0, np.int64(-1)), keepdims=True)
    assert_array_equal(result, CUBE.max((0, 2), keepdims=True), strict=True)
    result = client.reduce("max", CUBE, axes=1, order="F")
    assert result.flags.f_contiguous
    assert_array_equal(result, CUBE.max(1))


def test_every_option_of_a_reduction(client):
    x = np.array([3, np.nan, -1, 3, 0.5])
    reductions = {
        Reduction("sum", map="x * k", params={"k": np.float32(2)}): 11,
        Reduction("count", where="x > k"): 2,
        Reduction("max", initial=7): 7,
        Reduction("var", ddof=1): np.nanvar(x, ddof=1),
        Reduction("norm_p", p=3): 55.125 ** (1 / 3),
        Reduction("all_close", eps=0.6): True,
        Reduction("argmax", ties="last"): 3,
        Reduction("sum", out_dtype=np.int16): 5,
        Reduction("count", skip_nan=False): 5,
    }
    results = client.reduce(list(reductions), x, x + 0.5, skip_nan=True, params={"k": 1})
    assert_allclose(results, list(reductions.values()))
    assert results[7].dtype == np.int16


def test_a_calls_option_goes_to_the_operations_that_take_it(client):
    assert client.reduce(["mean", "var"], [1, 2, 3], ddof=1) == (2, 1)
    with pytest.raises(warpfold.InvalidArgumentError, match="ddof"):
        client.reduce(["mean", "sum"], [1, 2, 3], ddof=1)


def test_integer_params_stay_exact(client):
    for x in (np.array([2**64 - 1, 2**64 - 2], np.uint64), np.array([-(2**62) - 1, -(2**62)])):
        assert client.reduce("count", x, where="x == c", params={"c": x[0]}) == 1


def test_callers_folds(client):
    assert_allclose(client.reduce(GEOMETRIC_MEAN, [2, 8]), 4)
    fold = json.loads((ROOT / "examples/folds/weighted_mean.json").read_text())
    assert client.reduce([fold, "sum"], [1, 2], [3, 1]) == (1.25, 3)


def test_three_inputs(client):
    assert client.reduce("sum", [1, 2], 10, [[1], [2]], map="x * y + z") == 66


class Foreign:
    """Another library's tensor: only DLPack can read it. It can claim a type that NumPy lacks."""

    def __init__(self, array, type_code=None, device=1, versioned=True):
        self.array, self.type_code, self.device, self.versioned = (
            array,
            type_code,
            device,
            versioned,
        )

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(max_version=(1, 0) if self.versioned else None)
        if self.type_code is not None:
            pointer = ctypes.pythonapi.PyCapsule_GetPointer
            pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
            name, offset = (b"dltensor_versioned", 52) if self.versioned else (b"dltensor", 20)
            ctypes.c_uint8.from_address(pointer(capsule, name) + offset).value = self.type_code
        return capsule


def test_dlpack(client):
    assert_array_equal(client.reduce("sum", Foreign(CUBE.T), axes=0), CUBE.T.sum(0))


def test_a_lazy_negation_is_applied_first(client):
    negated = Foreign(CUBE)
    negated.resolve_neg = lambda: Foreign(-CUBE)
    assert client.reduce("sum", negated) == -CUBE.sum()


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize(("dtype", "type_code"), list(zip(NARROW, [4, 10, 12], strict=True)))
def test_dlpack_types_that_numpy_refuses(client, dtype, type_code, versioned):
    x = np.array([[1.5, -2, 0.25], [3, 4, 6]], dtype)
    foreign = Foreign(x.view(f"u{x.itemsize}").T, type_code, versioned=versioned)
    assert_array_equal(client.put(foreign).numpy(), x.T, strict=True)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        (("sum", Foreign(CUBE, device=10)), {}, TypeError, "neither on the CPU nor"),
        (("sum", ["a"]), {}, TypeError, "no element type <U1"),
        (("sum", np.ones(2, np.longdouble)), {}, TypeError, "no element type"),
        ((CUBE, "sum"), {}, TypeError, "an operation is"),
        (("sum", CUBE), {"axis": 0}, TypeError, "no option 'axis'"),
        (("sum", CUBE), {"axes": 1.5}, TypeError, "integer"),
        (("sum", CUBE), {"where": CUBE > 0}, TypeError, "where is an expression"),
        (("sum", CUBE), {"initial": 2**64}, ValueError, "64 bits"),
        (("sum", CUBE), {"params": {"c": "1"}}, TypeError, "real number"),
        (("argmax", CUBE), {"ties": "any"}, ValueError, "first, last"),
        (({**GEOMETRIC_MEAN, "version": 2}, CUBE), {}, ValueError, "version 2"),
        (({"finish": "n"}, CUBE), {}, ValueError, "keys"),
        ((["min", "max"], CUBE), {"store": "one"}, ValueError, "2 destinations"),
        (("sum", CUBE), {"to": "name"}, TypeError, "not a Store"),
        (("sum", warpfold.Step("sum", CUBE)), {}, ValueError, "batch"),
        (("summ", CUBE), {}, warpfold.InvalidArgumentError, "summ"),
        (("sum", CUBE), {"axes": 3}, warpfold.InvalidArgumentError, "3"),
    ],
)
def test_a_mistake_is_named(client, arguments, options, error, words):
    with pytest.raises(error, match=words):
        client.reduce(*arguments, **options)


def test_errors_keep_their_status_through_pickle(client):
    with pytest.raises(warpfold.NotFoundError) as caught:
        client.tensor("nothing")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.code.name) == (warpfold.NotFoundError, "NOT_FOUND")
    assert "nothing" in str(copy)


def test_explain_info_and_health(client):
    huge = np.broadcast_to(np.float32(0), (1 << 20, 1 << 10))
    plan = client.explain(Reduction("dot", label="d"), huge, huge[0], axes=1, listing="source")
    assert (plan.equation, plan.results[0].label) == ("ij,j->i", "d")
    assert plan.results[0].type.shape == [1 << 20]
    assert "define" in plan.listing
    assert client.explain("sum", client.put(CUBE)[0, 0, ::2]).loops[0].input_strides == [2]
    assert [device.name for device in client.info().devices] == ["cpu"]
    assert client.health() is True


def test_the_address_can_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("WARPFOLD_SERVER", server.address)
    with warpfold.Client() as client:
        assert server.address in repr(client)


def test_threads_share_a_client(tight):
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda n: tight.reduce("sum", np.ones(100 * n)), range(40)))
    assert sums == [100 * n for n in range(40)]
