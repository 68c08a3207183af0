"""Partial states, shards and running states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from warpfold import Discard, Running, Shard

OPS = ["var", "argmax"]


def test_states_from_one_server_finish_on_another(client, tight, rng):
    x = rng.normal(size=(4, 6))
    states = [
        client.reduce(OPS, x[r : r + 2, c : c + 3], partial=True, shard=Shard((r, c), x.shape))
        for r in (2, 0)
        for c in (0, 3)
    ]
    assert {type(state) for state in states} == {bytes}
    var, argmax = tight.reduce(OPS, states=states, ddof=1)
    assert_allclose(var, x.var(ddof=1))
    assert argmax == x.argmax()


def test_large_and_resident_states_merge_with_streamed_data(tight, rng):
    x = rng.normal(size=(9, 3000))
    first = tight.reduce(OPS, x[:3], axes=0, partial=True)
    second = tight.reduce(OPS, x[3:6], axes=0, partial=True, shard=Shard((3, 0)), store=True)
    var, argmax = tight.reduce(OPS, x[6:], axes=0, shard=Shard((6, 0)), states=[first, second])
    assert_allclose(var, x.var(0))
    assert_array_equal(argmax, x.argmax(0))


def test_more_states_than_a_request_takes(client, tight):
    state = client.reduce("sum", [1, 2], partial=True)
    assert tight.reduce("sum", states=[state] * 4200, initial=1) == 3 * 4200 + 1
    assert client.reduce("sum", [4], states=[state] * 4200) == 3 * 4200 + 4


def test_a_wrong_state_is_refused(client):
    state = client.reduce("sum", [1, 2], partial=True)
    for op, states in [("max", [state]), ("sum", [state[:-1]]), ("sum", [b""])]:
        with pytest.raises(warpfold.InvalidArgumentError):
            client.reduce(op, states=states)
    with pytest.raises(TypeError, match="list of states"):
        client.reduce("sum", states=state)


def test_a_running_state_takes_in_each_call(client, rng):
    x = rng.normal(size=(30, 2))
    for block in np.split(x, 3):
        assert client.reduce(OPS, block, axes=0, running="r", to=Discard()) == (None, None)
    var, argmax = client.reduce(OPS, running=Running("r", reset=True, ttl=99))
    assert_allclose(var, x.var(0))
    assert_array_equal(argmax, x.argmax(0))

    state = client.tensor("r")
    assert state.ttl <= 99
    guarded = Running("r", if_version=state.version)
    assert_allclose(client.reduce(OPS, x[:5], axes=0, running=guarded)[0], x[:5].var(0))
    with pytest.raises(warpfold.FailedPreconditionError):
        client.reduce(OPS, x[:5], axes=0, running=guarded)
