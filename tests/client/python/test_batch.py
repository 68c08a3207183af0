"""Batches, and how they are cut to fit messages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from warpfold import Add, Discard, Step, Write
from warpfold._channel import Channel


@pytest.fixture
def calls(monkeypatch):
    """The methods of the unary calls that are made, but for GetInfo."""
    made, unary = [], Channel.unary

    def noting(self, path, *arguments):
        if not path.endswith("GetInfo"):
            made.append(path.rpartition("/")[2])
        return unary(self, path, *arguments)

    monkeypatch.setattr(Channel, "unary", noting)
    return made


def softmax_steps(x, **first_options):
    extremes = Step(["min", "max"], x, axes=1, keepdims=True, **first_options)
    total = Step("sum", x, extremes[1], map="exp(x - y)", axes=1, keepdims=True, to=Discard())
    return [extremes, total, Step("sum", x, extremes[-1], total, map="exp(x - y) / z", axes=())]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def test_steps_use_earlier_results_in_one_round_trip(client, rng, calls):
    x = rng.normal(size=(3, 4))
    (low, _), total, result = client.batch(softmax_steps(x))
    assert calls == ["Batch"]
    assert_array_equal(low, x.min(1, keepdims=True))
    assert total is None
    assert_allclose(result, softmax(x))
    assert client.batch([]) == []


def test_the_nearest_rows_take_one_round_trip(client, rng, calls):
    matrix, query = rng.normal(size=(500, 8)), rng.normal(size=8)
    distances = Step("euclidean", client.put(matrix), query, axes=1, to=Discard())
    _, rows = client.batch([distances, Step("argtopk", distances, k=10, smallest=True)])
    assert calls == ["Batch"]
    assert_array_equal(rows, np.linalg.norm(matrix - query, axis=1).argsort()[:10])


def test_states_pass_between_steps(client):
    halves = [Step("mean", half, partial=True) for half in ([1, 2], [6])]
    first, _, mean = client.batch([*halves, Step("mean", states=halves)])
    assert (mean, client.reduce("mean", states=[first])) == (3, 1.5)


@pytest.mark.parametrize("size", [2, 5000], ids=["in one message", "a step at a time"])
def test_a_failure_stops_only_the_steps_that_need_it(tight, size):
    bad = Step("sum", np.ones(size), axes=5)
    steps = [Step("sum", [1]), bad, Step("sum", [2], store="kept"), Step("sum", bad)]
    one, failed, kept, aborted = tight.batch(steps, return_exceptions=True)
    assert (one, kept.numpy()) == (1, 2)
    assert (type(failed), type(aborted)) == (warpfold.InvalidArgumentError, warpfold.AbortedError)
    with pytest.raises(warpfold.InvalidArgumentError, match=r"^step 1: "):
        tight.batch(steps)


def test_a_long_batch_is_cut_between_linked_steps(client, tight, calls):
    steps = []
    for n in range(1400):
        first = Step("sum", [n, 1])
        steps += [first, Step("sum", [7]), Step("sum", first, map="-x")]
    expected = [value for n in range(1400) for value in (n + 1, 7, -n - 1)]
    assert client.batch(steps) == expected
    assert calls == ["Batch"] * 2
    assert tight.batch(steps[:300]) == expected[:300]
    assert set(calls) == {"Batch"}


@pytest.mark.parametrize("options", [{}, {"to": Discard()}, {"store": True}])
@pytest.mark.parametrize("resident", [False, True], ids=["large inputs", "large results"])
def test_linked_steps_that_no_message_can_carry(tight, rng, options, resident):
    x = rng.normal(size=(60, 100))
    if resident and "store" in options:
        # The write stands, so the steps cannot run again.
        with pytest.raises(warpfold.ResourceExhaustedError, match="--max-message-bytes"):
            tight.batch(softmax_steps(tight.put(x), **options))
        return
    _, total, result = tight.batch(softmax_steps(tight.put(x) if resident else x, **options))
    assert total is None
    assert_allclose(result, softmax(x))


def test_results_that_fit_alone_but_not_together(tight):
    rows = tight.put(np.arange(10_000.0).reshape(20, 500))
    assert_array_equal(tight.batch(Step("sum", row, axes=()) for row in rows), rows.numpy())


def test_steps_keep_their_order_around_streams(tight):
    total = tight.put(0.0)
    inputs = [np.ones(2), np.ones(5000), iter([np.ones(30)]), np.ones(4)]
    steps = [step for x in inputs for step in (Step("sum", x, to=Add(total)), Step("sum", total))]
    assert tight.batch(steps)[1::2] == [2, 5002, 5032, 5036]


def test_a_large_result_never_sees_a_later_write(tight):
    t = tight.put(np.zeros(5000))
    steps = [Step("sum", t, axes=()), Step("sum", 1.0, to=Write(t)), Step("sum", t, axes=())]
    before, _, after = tight.batch(steps, return_exceptions=True)
    assert isinstance(before, warpfold.ResourceExhaustedError)
    assert_array_equal(after, np.ones(5000))


def test_later_steps_see_a_write_that_had_to_wait_for_a_stream(tight):
    t = tight.put(np.ones(5000))
    doubling = Step(["sum", "sum"], t, axes=(), to=[Add(t), None])
    assert tight.batch([doubling, Step("sum", t)])[1] == 10_000


def test_a_mistake_is_raised_before_any_step_runs(tight):
    first, absent = Step("sum", np.ones(5000), store="t"), Step("sum", 1)
    for last, words in [
        (Step("sum", absent), "not before it"),
        (first, "same object"),
        (Step("argmax", 1, ties="any"), "ties"),
        ("sum", "not a warpfold.Step"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            tight.batch([first, last])
    assert tight.list() == []


def test_a_take_finds_its_indices_wherever_its_steps_lie_in_the_message(client):
    x = np.array([5, 9, 7])
    steps = [Step("argmin", x), best := Step("argmax", x), warpfold.Take(x, best)]
    assert client.batch(steps) == [0, 1, 9]


def test_a_report_says_how_a_request_ran(client, tight):
    x = np.ones((50, 100))
    for one in (client, tight):  # The second streams its input, and runs a step at a time.
        step = Step(["sum", "count"], x, report=True)
        answers = one.reduce(["sum", "count"], x, report=True), *one.batch([step])
        for results, report in answers:
            assert results == (x.size, x.size)
            assert (report.device, report.seconds.kernel > 0) == ("cpu", True)
    assert client.reduce("sum", x, report=True)[1].strategy == client.explain("sum", x).strategy
