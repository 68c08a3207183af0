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


def watch(client, tensors, op, **options):
    """The results of one layer that gives each of the tensors, or None if it has none."""
    layers = torch.nn.ModuleDict({"shared": torch.nn.Identity()})
    with Activations(client, layers, op, **options) as seen:
        for x in tensors:
            layers["shared"](x)
        return seen.read(as_torch=True).get("shared")


def test_a_layers_tensors_may_have_any_shapes(client):
    tensors = [torch.randn(shape) for shape in [(0, 4), (3, 2, 2, 2), (3, 4), (), (2, 3, 4)]]
    values = torch.cat([x.flatten() for x in tensors])
    assert watch(client, tensors, ["max", "count"]) == (values.max(), len(values))


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_channels_are_kept_whatever_the_rank_and_the_strides(client, axis):
    rows = [torch.randn(*shape, 4) for shape in [(0,), (3,), (2, 3), (5,), (2,) * 9, (2, 3, 5)]]
    tensors = [torch.tensor(9.0), *(x.movedim(-1, axis) for x in rows)]
    values = torch.cat([x.reshape(-1, 4) for x in rows])
    expected = (values.amax(0), torch.full((4,), len(values)))
    assert_same(watch(client, tensors, ["max", "count"], channel_axis=axis), expected)


def test_a_layer_without_values_has_no_results(client):
    assert watch(client, [torch.ones(0, 4)], "max") is None
    assert watch(client, [torch.ones(0, 4), torch.tensor(1.0)], "max", channel_axis=-1) is None


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_tensors_give_their_values_and_no_padding(client):
    items = [torch.randn(2, 4), torch.randn(0, 4), torch.randn(3, 4)]
    for layout in (torch.strided, torch.jagged):
        nested = [torch.nested.nested_tensor(items, layout=layout)]
        assert watch(client, nested, "count") == 5 * 4
        for axis in (2, -1):
            assert_same(watch(client, nested, "max", channel_axis=axis), torch.cat(items).amax(0))
        with pytest.raises(ValueError, match="first axis of a nested"):
            watch(client, nested, "max", channel_axis=0)

    block = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = torch.nn.TransformerEncoder(block, 1).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad(), Activations(client, encoder, "count", channel_axis=-1) as seen:
        encoder(torch.randn(2, 3, 8), src_key_padding_mask=padding)
        assert seen.read()["layers.0.linear1"].tolist() == [5] * 16


def test_an_error_names_its_layer_and_spares_the_others(client, model):
    with pytest.raises(ValueError, match="layer 'shared': it had 2 channels and now has 4"):
        watch(client, [torch.ones(3, 2), torch.ones(3, 4)], "max", channel_axis=1)
    with pytest.raises(ValueError, match=r"layer 'shared': channel_axis is 1, but .* rank 1"):
        watch(client, [torch.ones(3)], "max", channel_axis=1)
    with Activations(client, model, "max") as seen:
        model[1](torch.ones(6))
        model[0][0].forward = lambda x: x
        with pytest.raises(warpfold.InvalidArgumentError, match=r"layer '0\.0': "):
            model[0][0](torch.ones(4, dtype=torch.complex64))
        assert list(seen.read()) == ["1"]


def test_a_mistaken_choice_of_layers_is_named(client, model):
    with pytest.raises(ValueError, match="no layer called 'head'"):
        Activations(client, model, "max", layers=["1", "head"])
    with pytest.raises(ValueError, match="no layer that matches"):
        Activations(client, model, "max", layers=torch.nn.Conv2d)
    with pytest.raises(TypeError, match="persist needs a name"):
        Activations(client, model, "max", persist=True)
