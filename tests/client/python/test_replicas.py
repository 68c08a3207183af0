"""Several servers in one client. ../retry_cases.yaml has the rules that C++ shares."""

import socket

import numpy as np
import pytest

import warpfold
from stand_in import StandIn
from warpfold import Step, Then

X = np.arange(12.0)


@pytest.fixture
def dead():
    """An address at which connections are refused."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_what_a_server_holds_stays_on_the_first(server, client, tight_server, tight):
    with warpfold.Client([server.address, tight_server.address]) as pool:
        resident, shared = pool.put(X), pool.shared_array(X.shape)
        shared[:] = X
        stats = pool.running("handled", "count")
        for turn in range(1, 5):
            assert pool.reduce("sum", resident) == pool.reduce("sum", shared) == X.sum()
            assert pool.batch([Step("sum", X), Step("sum", resident)]) == [X.sum()] * 2
            assert pool.reduce("count", iter([X]), running="bare") == turn * X.size
            assert pool.reduce("sum", X, store=True).numpy() == X.sum()
            stats.feed(X)
        assert stats.read() == 4 * X.size
        assert tight.list() == []


def test_each_server_gets_messages_that_fit_its_limit(server, tight_server):
    x = np.ones(1500)
    with warpfold.Client([server.address, tight_server.address]) as pool:
        for _ in range(3):
            assert pool.batch([Step("sum", x[:500]) for _ in range(9)]) == [500] * 9
        assert [pool.reduce("sum", np.tile(x, 2)) for _ in range(2)] == [3000] * 2


@pytest.mark.parametrize("retries", [0, 3])
def test_calls_that_need_nothing_go_on_without_the_first_server(server, dead, retries):
    with warpfold.Client([dead, server.address], retries=retries) as pool:
        for _ in range(2):
            assert pool.reduce("sum", X) == pool.reduce("sum", iter([X])) == X.sum()
            assert pool.batch([Step("sum", X)]) == [X.sum()]
            assert pool.explain("sum", X).mode == "direct"
        assert not pool.health()
        with pytest.raises(warpfold.UnavailableError, match=dead):
            pool.put(X)


def test_a_server_that_does_not_answer_is_passed_over(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with warpfold.Client([server.address, f"127.0.0.1:{silent.getsockname()[1]}"]) as pool:
            pool.reduce("sum", X)
            with pytest.raises(warpfold.DeadlineExceededError):
                pool.reduce("sum", X, timeout=0.5)
            assert [pool.reduce("sum", X, timeout=4) for _ in range(4)] == [X.sum()] * 4


def test_an_older_replica_is_not_sent_what_it_would_ignore(server):
    with StandIn() as older, warpfold.Client([server.address, older.address]) as pool:
        step = Step("sum", X, axes=(), then=Then("max"))
        assert pool.batch([step]) == [11]
        with pytest.raises(warpfold.FailedPreconditionError, match="too old for then"):
            pool.batch([step])
        assert older.received == []


@pytest.mark.parametrize("addresses", [[], [""], ["127.0.0.1:1", None]])
def test_a_list_needs_addresses(addresses):
    with pytest.raises(ValueError, match="one or more"):
        warpfold.Client(addresses)
