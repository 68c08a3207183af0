"""Explaining segments, groups, states and streams, from Python and from the command line."""

import subprocess

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

import warpfold
from harness import PATIENCE
from stand_in import StandIn

X = np.ones((6, 4), np.float32)
IDS = np.zeros(6, np.int32)

# Python's options, the command line's flags, and the fields that both must send.
REQUESTS = [
    ({}, [], {}),
    (
        {"groups": IDS, "num_groups": 3},
        ["--groups=i32[6]", "--num-groups=3"],
        {"groups": {"dtype": "DTYPE_I32", "shape": ["6"]}, "numGroups": "3"},
    ),
    (
        {"segments": [0, 2, 6]},
        ["--segments=[0,2,6]"],
        {"segments": {"dtype": "DTYPE_I64", "shape": ["3"]}},
    ),
    (
        {"groups": [], "num_groups": 1},
        ["--groups=[]", "--num-groups=1"],
        {"groups": {"dtype": "DTYPE_I64", "shape": ["0"]}, "numGroups": "1"},
    ),
    ({"partial": True}, ["--partial"], {"partial": True}),
    ({"states": 2}, ["--merge", "a.npy", "@b"], {"states": 2}),
    ({"states": [b"a"]}, ["--merge", "a.npy"], {"states": 1}),
    ({"running": "r"}, ["--running=r"], {"running": True}),
    ({"streamed": True}, ["--streamed"], {"streamed": True}),
]


def run_cli(build, server, *flags):
    command = [build / "bin" / "warpfold", "--server", server.address, "explain", "sum", "f32[6,4]"]
    return subprocess.run([*command, *flags], capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(("options", "flags", "fields"), REQUESTS)
def test_what_is_sent(build, options, flags, fields):
    with StandIn() as server, warpfold.Client(server.address) as client:
        client.explain("sum", X, **options)
        assert run_cli(build, server, *flags).stderr == ""
    sent = [MessageToDict(request) for request in server.requests]
    assert [{k: v for k, v in one.items() if k not in ("x", "spec")} for one in sent] == [
        fields
    ] * 2


@pytest.mark.parametrize(("options", "flags", "fields"), REQUESTS[1:])
def test_an_older_server_that_ignored_a_field_is_not_believed(build, options, flags, fields):
    with StandIn() as server, warpfold.Client(server.address) as client:
        server.explanation.ClearField("mode")
        assert len(client.explain("sum", X).results) == 1
        with pytest.raises(warpfold.FailedPreconditionError, match="too old"):
            client.explain("sum", X, **options)
        assert "too old" in run_cli(build, server, *flags).stderr


def kinds(explanation):
    return [step.kind for step in explanation.steps]


def test_the_real_server_lists_the_steps(client):
    plain = client.explain("sum", X, axes=0)
    assert plain.mode == "direct"
    (fold,) = [step for step in plain.steps if step.kind == "fold"]
    assert plain.kernel in fold.kernels

    top = client.explain("topk", X, k=2)
    assert top.mode == "accumulated"
    assert "selection" in kinds(top)

    for ids in (IDS, client.put(IDS)):
        grouped = client.explain("sum", X, axes=0, groups=ids, num_groups=3)
        assert kinds(grouped).index("key check") < kinds(grouped).index("grouped fold")
        assert grouped.results[0].type.shape == [3, 4]


def test_the_real_server_explains_segments_states_and_streams(client):
    assert client.explain("sum", X, axes=0, segments=[0, 2, 6]).results[0].type.shape == [2, 4]
    (state,) = client.explain(["min", "max"], X, partial=True).results
    assert state.label == "state"
    assert client.explain("sum", X, states=2).mode == "accumulated"
    assert client.explain("sum", X, streamed=True).mode == "direct"  # It fits in one block.
    assert client.explain("sum", np.zeros(1 << 20), streamed=True).mode == "streamed"
