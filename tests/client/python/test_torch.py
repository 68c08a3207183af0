"""What needs PyTorch itself. test_real_data.py runs it in the examples' environment."""

import ml_dtypes
import numpy as np
import pytest

import warpfold
from warpfold import Activations, Step

torch = pytest.importorskip("torch")


@pytest.fixture
def model():
    torch.manual_seed(1)
    inner = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.ReLU(inplace=True))
    return torch.nn.Sequential(inner, torch.nn.Linear(6, 2))


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["bool", "int8", "float16", "bfloat16", "float64"])
def test_results_come_as_tensors_of_the_same_type(client, name):
    x = torch.arange(-5, 7).reshape(3, 4).to(getattr(torch, name))
    assert_same(client.reduce("max", x, axes=0, as_torch=True), x.amax(0))
    assert_same(client.reduce(["min", "max"], x, as_torch=True), (x.min(), x.max()))
    assert_same(client.batch([Step("max", x, axes=(), order="F", as_torch=True)]), [x])
    greatest = client.running("greatest", "max", axes=1)
    greatest.feed(x)
    assert_same(greatest.read(as_torch=True), x.amax(1))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_any_array_becomes_a_tensor(name):
    array = np.array([0.5, -2, 3]).astype(getattr(ml_dtypes, name))
    for view in (array, array[::-1], np.broadcast_to(array, (2, 3)), array[1]):
        tensor = warpfold.to_torch(view)
        assert tensor.dtype == getattr(torch, name)
        assert tensor.double().tolist() == view.astype(float).tolist()


def test_the_activations_of_every_layer(client, model):
    batches = torch.randn(3, 5, 7, 4)
    with Activations(client, model, ["min", "count"], channel_axis=-1) as seen:
        assert seen.read() == {}
        outputs = torch.stack([model(batch) for batch in batches])
        results = seen.read(as_torch=True)
    assert list(results) == ["0.0", "0.1", "1"]
    assert_same(results["1"], (outputs.amin((0, 1, 2)), torch.full((2,), 3 * 5 * 7)))
    assert results["0.0"][0].min() < 0 == results["0.1"][0].min()
    model(batches[0])
    assert client.list() == []


def test_inputs_are_seen_before_a_layer_overwrites_them(client, model):
    x = torch.randn(5, 4)
    with Activations(client, model, "min", layers=torch.nn.ReLU, inputs=True) as seen:
        model(x)
        assert seen.read() == {"0.1": model[0][0](x).min().item()}


def test_a_tuples_first_tensor_is_watched_and_named_states_stay(client):
    model, x = torch.nn.ModuleDict({"rnn": torch.nn.GRU(4, 3)}), torch.randn(5, 4)
    for _ in range(2):
        with Activations(client, model, "count", layers=["rnn"], name="run", where="x < 2"):
            model["rnn"](x)
    assert client.running("run/rnn").read() == 2 * 5 * 3


def test_a_mistaken_choice_of_layers_is_named(client, model):
    with pytest.raises(ValueError, match="no layer called 'head'"):
        Activations(client, model, "max", layers=["1", "head"])
    with pytest.raises(ValueError, match="no layer that matches"):
        Activations(client, model, "max", layers=torch.nn.Conv2d)
    with pytest.raises(TypeError, match="persist needs a name"):
        Activations(client, model, "max", persist=True)
