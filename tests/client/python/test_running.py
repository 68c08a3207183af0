"""Handles of running states, states that are lost, and persistence."""

import asyncio
import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from harness import Relay
from stand_in import StandIn
from warpfold import Discard, Reduction, Running, Step, Store, Then, _last_uses

X = np.arange(24.0).reshape(6, 4) % 7

pytestmark = pytest.mark.filterwarnings("error::warpfold.WarpfoldWarning")


def feed(client, name, x=1):
    return client.reduce("count", x, running=name)


def test_a_handle_feeds_reads_and_resets(client):
    stats = client.running("seen", ["max", "var"], axes=0, ddof=1)
    with pytest.raises(warpfold.NotFoundError):
        stats.read()
    assert stats.feed(X[:2]) is None
    stats.feed(iter([X[2:3], X[3:]]))
    assert_allclose(stats.read(), [X.max(0), X.var(0, ddof=1)])
    assert_allclose(stats.reset(), [X.max(0), X.var(0, ddof=1)])
    stats.feed(X[:2])
    assert_array_equal(stats.read()[0], X[:2].max(0))
    stats.drop()
    assert client.list() == []


def test_a_handle_feeds_in_a_batch_and_takes_partial_states(client):
    left, right = client.running("left", "sum"), client.running("right", "sum")
    assert client.batch([left.step(X), left.step(X), right.step(X[0])]) == [None] * 3
    right.feed(states=[left.reset(partial=True)])
    assert right.read() == 2 * X.sum() + X[0].sum()
    with pytest.raises(TypeError, match="an input or states"):
        right.feed()


def test_only_a_feed_starts_the_time_to_live_again(client):
    stats = client.running("seen", "sum", ttl=1000)
    stats.feed(X)
    fed = client.tensor("seen")
    stats.read()
    assert client.tensor("seen").version == fed.version
    assert 0 < fed.ttl <= 1000


IDS = [0, 2, 0, 2, 2, 0]
SPECS = {
    "one": ("max", {"axes": 0}, {}),
    "several": (["argmax", Reduction("count", where="x > t", params={"t": 2})], {}, {}),
    "no axes": ("sum", {"axes": ()}, {}),
    "a table": ("topk", {"k": 3, "axes": 0}, {}),
    "groups": ("sum", {"axes": 0, "num_groups": 3}, {"groups": IDS}),
    "segments": ("sum", {"axes": 0}, {"segments": [0, 2, 6]}),
    "then": ("sum", {"axes": 1, "then": Then(["max", "count"])}, {}),
    "grouped then": ("sum", {"axes": 1, "then": Then("sum", num_groups=3)}, {"groups": IDS}),
}


@pytest.mark.parametrize(("op", "options", "keys"), SPECS.values(), ids=SPECS)
def test_a_state_is_opened_by_its_name_alone(server, client, op, options, keys):
    expected, made = (client.running(name, op, **options) for name in ("expected", "seen"))
    for state in (expected, expected, made):
        state.feed(X, **keys)
    with warpfold.Client(server.address) as other:
        opened = other.running("seen")
        opened.feed(X, **keys)
        np.testing.assert_equal(opened.read(), expected.read())


def test_a_masked_state_is_read_by_its_name_alone(client):
    client.running("seen", "sum", masked=True).feed(np.ma.masked_greater(X, 3))
    assert client.running("seen").read() == X[X <= 3].sum()


def test_a_name_alone_needs_a_running_state(client):
    with pytest.raises(warpfold.NotFoundError):
        client.running("seen")
    client.put(X, "seen")
    with pytest.raises(warpfold.FailedPreconditionError, match="no spec for 'seen'"):
        client.running("seen")
    with pytest.raises(TypeError, match="axes needs op"):
        client.running("seen", axes=0)


@pytest.mark.parametrize("replaced", [False, True], ids=["dropped", "replaced"])
def test_a_handle_never_starts_a_lost_state_again(client, replaced):
    fed = client.running("seen", "count")
    fed.feed(X)
    handles = fed, client.running("seen"), client.running("seen", "count")
    client.tensor("seen").drop()
    if replaced:
        feed(client, "seen")
    for stats in handles:
        for call in (stats.read, stats.reset, stats.drop, lambda stats=stats: stats.feed(X)):
            with pytest.raises(warpfold.NotFoundError):
                call()
        (outcome,) = client.batch([stats.step(X)], return_exceptions=True)
        assert isinstance(outcome, warpfold.NotFoundError)
    assert len(client.list()) == replaced


@pytest.mark.parametrize("in_batch", [False, True], ids=["alone", "in a batch"])
def test_a_bare_name_warns_once_that_its_state_was_lost(server, client, in_batch):
    feed(client, "seen", X)
    with warpfold.Client(server.address) as other:
        other.tensor("seen").drop()
    with pytest.warns(warpfold.WarpfoldWarning, match="'seen' was lost") as caught:
        client.batch([Step("count", 1, running="seen")]) if in_batch else feed(client, "seen")
    assert caught[0].filename == __file__
    assert feed(client, "seen") == 2


@pytest.mark.parametrize("made_again", [False, True])
def test_a_new_handle_warns_that_its_clients_state_was_lost(server, client, made_again):
    client.running("peak", "max").feed(1000)
    with warpfold.Client(server.address) as other:
        other.tensor("peak").drop()
        if made_again:
            other.running("peak", "max").feed(1)
    with pytest.warns(warpfold.WarpfoldWarning, match="'peak' was lost"):
        client.running("peak", "max").feed(5)
    assert client.running("peak", "max").read() == 5


def test_a_clients_own_changes_give_no_warning(client):
    state = client.reduce("count", 1, partial=True)
    for change in (
        lambda: client.tensor("seen").drop(),
        lambda: client.reduce("count", running=Running("seen", reset=True)),
        lambda: client.put(np.frombuffer(state, np.uint8), "seen"),
        lambda: client.reduce("count", 1, partial=True, store="seen"),
    ):
        feed(client, "seen")
        change()
        assert feed(client, "seen") <= 2


def test_a_client_remembers_only_its_latest_names(server, client, monkeypatch):
    monkeypatch.setattr(_last_uses, "MOST_NAMES", 2)
    for name in ("kept", "forgotten", "kept", "third"):
        feed(client, name)
    with warpfold.Client(server.address) as other:
        for tensor in other.list():
            tensor.drop()
    with pytest.warns(warpfold.WarpfoldWarning, match="'kept' was lost"):
        feed(client, "kept")
    feed(client, "forgotten")


def test_a_balancer_gives_an_error_and_not_a_wrong_count(server, client, tight_server, tight):
    with contextlib.closing(Relay(server, 1 << 30)) as balancer:
        with warpfold.Client(balancer.address) as caller:
            stats = caller.running("handled", "count")
            stats.feed(X)
            feed(caller, "bare", X)
            balancer.move_to(tight_server)
            for call in (stats.read, lambda: feed(caller, "bare"), lambda: stats.feed(X)):
                with pytest.raises(warpfold.FailedPreconditionError, match="own address") as caught:
                    call()
                assert caught.value.reason == "WRONG_SERVER"
            with pytest.raises(warpfold.FailedPreconditionError, match="own address"):
                caller.batch([Step("count", X, running="bare")])
            assert tight.list() == []

            with pytest.raises(warpfold.NotFoundError):
                caller.running("bare", "count").drop()
            assert feed(caller, "bare") == 1


def test_only_what_is_persistent_survives_a_restart(start_server, tmp_path):
    flags = "--state-dir", tmp_path
    server = start_server(*flags)
    with warpfold.Client(server.address) as client:
        assert client.info().persistence
        put, plain = client.put(X, "put", persist=True), client.put(X, "plain")
        stored = client.reduce("sum", X, axes=0, to=Store("stored", persist=True))
        assert [one.persistent for one in (put, stored, plain)] == [True, True, False]
        kept, lost = client.running("kept", "max", persist=True), client.running("lost", "max")
        client.batch([kept.step(1000), lost.step(1000)])
        client.reduce("count", X, running=Running("bare kept", persist=True), to=Discard())
        feed(client, "bare lost", X)

        server.kill()
        start_server(*flags, address=server.address)
        kept.feed(5)
        assert kept.read() == client.running("kept").read() == 1000
        assert feed(client, "bare kept", X) == 2 * X.size
        assert_array_equal(put.numpy(), X)
        assert_array_equal(stored.numpy(), X.sum(0))
        for call in (plain.numpy, lambda: lost.feed(5)):
            with pytest.raises(warpfold.NotFoundError):
                call()
        with pytest.warns(warpfold.WarpfoldWarning, match="was lost"):
            assert feed(client, "bare lost") == 1


PERSISTENT_CALLS = [
    lambda client: client.put(X, persist=True),
    lambda client: client.reduce("sum", X, to=Store(persist=True)),
    lambda client: client.reduce("sum", X, running=Running("r", persist=True)),
    lambda client: client.batch([Step("sum", X, to=Store(persist=True))]),
    lambda client: client.running("r", "sum", persist=True).feed(X),
]


@pytest.mark.parametrize("call", PERSISTENT_CALLS)
def test_persist_is_never_ignored(client, call):
    with pytest.raises(warpfold.FailedPreconditionError, match="--state-dir"):
        call(client)
    with StandIn() as older, warpfold.Client(older.address) as client:
        with pytest.raises(warpfold.FailedPreconditionError, match="too old"):
            call(client)
        assert older.received == []


@pytest.mark.parametrize("call", [PERSISTENT_CALLS[k] for k in (0, 1, 3)])
def test_persist_is_not_ignored_after_a_rollback(server, call):
    with StandIn() as older, contextlib.closing(Relay(server, 1 << 30)) as relay:
        with warpfold.Client(relay.address) as client:
            client.reduce("sum", X)
            relay.move_to(older)
            with pytest.raises(warpfold.FailedPreconditionError, match="too old for persist"):
                call(client)


def test_handles_with_asyncio(server, client):
    async def main():
        async with warpfold.aio.Client(server.address) as client:
            stats = await client.running("seen", "sum")
            await asyncio.gather(*map(stats.feed, X))
            total = await (await client.running("seen")).reset()
            await stats.drop()
            with pytest.raises(warpfold.NotFoundError):
                await stats.feed(X)
            return total

    assert asyncio.run(main()) == X.sum()
