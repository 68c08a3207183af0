"""warpfold.dask, on two worker processes and two servers."""

import contextlib
import itertools
import math
import signal

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from cluster import two_workers
from harness import Relay
from reference import GEOMETRIC_MEAN, histogram, ranking

X = np.random.default_rng(1).normal(size=(7, 5, 6))
CHUNKS = ((3, 0, 4), (0, 2, 3), (5, 1))


@pytest.fixture(scope="module")
def cluster():
    with two_workers() as client:
        yield client


@pytest.fixture
def servers(server, tight_server):
    return [server.address, tight_server.address]


def check(cluster, lazy, expected):
    for array, result, wanted in zip(
        lazy, dask.compute(*lazy, scheduler=cluster), expected, strict=True
    ):
        assert (array.shape, array.dtype) == (result.shape, result.dtype)
        assert_allclose(result, wanted, rtol=1e-12, strict=True)


def test_the_cluster_listens_only_on_loopback(cluster):
    this = psutil.Process()
    listening = {
        connection.laddr.ip
        for process in (this, *this.children())
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert len(cluster.nthreads()) == 2


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axes", [None, 0, -1, (2, 0), ()])
def test_any_axes_of_uneven_and_empty_chunks(cluster, servers, axes, keepdims):
    options = {"axes": axes, "keepdims": keepdims, "servers": servers, "split_every": 3}
    lazy = warpfold.dask.reduce(["var", "min", "argmax"], da.from_array(X, CHUNKS), **options)

    reduced = sorted(np.arange(3)[slice(None) if axes is None else np.ravel(axes).astype(int)])
    slices = np.moveaxis(X, reduced, range(len(reduced)))
    argmax = slices.reshape(-1, *slices.shape[len(reduced) :]).argmax(0)
    least = X.min(axes, keepdims=keepdims)
    check(cluster, lazy, [X.var(axes, keepdims=keepdims), least, argmax.reshape(least.shape)])


def test_pairs_are_broadcast_and_may_be_chunked_differently(cluster, servers):
    x, other, query = da.from_array(X, CHUNKS), da.from_array(X[::-1], 4), X[0, 0]
    lazy = [
        warpfold.dask.reduce("dot", x, query, axes=2, servers=servers),
        warpfold.dask.reduce("euclidean", x, other, axes=0, servers=servers),
    ]
    check(cluster, lazy, [X @ query, np.linalg.norm(X - X[::-1], axis=0)])


def test_options_apply_once_to_the_whole(cluster, servers):
    x = da.from_array(X, CHUNKS)
    fold = warpfold.Reduction(GEOMETRIC_MEAN, where="x > t")
    lazy = warpfold.dask.reduce(
        ["sum", "std", fold], x, initial=100, ddof=1, params={"t": 0}, servers=servers
    )
    other = warpfold.dask.reduce("sum", x, initial=7, servers=servers)
    expected = [X.sum() + 100, X.std(ddof=1), np.exp(np.log(X[X > 0]).mean()), X.sum() + 7]
    check(cluster, [*lazy, other], expected)


@pytest.mark.parametrize(("axes", "keepdims"), [((0, 1, 2), False), ((2, 0), True), ((1,), False)])
def test_selections_and_histograms_gain_an_axis(cluster, servers, axes, keepdims):
    x, binning = X.round(1), {"bins": 5, "range": (-1, 1)}
    options = {"axes": axes, "keepdims": keepdims, "servers": servers, "split_every": 3}
    ops = ["topk", "argtopk", "histogram", "max"]
    lazy = warpfold.dask.reduce(ops, da.from_array(x, CHUNKS), k=4, **binning, **options)

    high = x.max(axes, keepdims=keepdims)
    rows = np.moveaxis(x, sorted(axes), range(-len(axes), 0)).reshape(*high.shape, -1)
    best = ranking(rows, 4)
    check(
        cluster, lazy, [np.take_along_axis(rows, best, -1), best, histogram(rows, **binning), high]
    )


def per_group(members):
    """The sum and argmax over each list of positions of axis 1."""
    sums = [X[:, k].sum(1) for k in members]
    best = [k[X[:, k].argmax(1)] if len(k) else np.full((7, 6), -1) for k in members]
    return [
        np.reshape(r, (-1, 7, 6)).swapaxes(0, 1).astype(t) for r, t in ((sums, float), (best, int))
    ]


@pytest.mark.parametrize("offsets", [[0, 1, 2, 2, 3, 5, 5], [1, 1, 4], [0, 5], [3, 4], [5, 5], [2]])
def test_segments_within_and_across_chunks(cluster, servers, offsets):
    x = da.from_array(X, (7, (0, 2, 1, 0, 2), (5, 1)))
    lazy = warpfold.dask.reduce(["sum", "argmax"], x, axes=1, segments=offsets, servers=servers)
    check(cluster, lazy, per_group([np.arange(*ends) for ends in itertools.pairwise(offsets)]))


def test_each_segment_has_a_table_of_its_own(cluster, servers):
    x, even = da.from_array(np.array([4.0, 9, 1, 7, 3, 8]), 2), {"bins": 2, "range": (0, 10)}
    lazy = warpfold.dask.reduce(
        ["argtopk", "histogram"], x, segments=[0, 1, 1, 6], k=2, servers=servers, **even
    )
    counts = [[1, 0, 0, 0, 0], [0, 0, 0, 0, 0], [2, 3, 0, 0, 0]]
    check(cluster, lazy, [np.array([[0, -1], [-1, -1], [1, 5]]), np.array(counts)])


def test_groups_may_be_a_dask_array_with_other_chunks(cluster, servers):
    x, lazy, expected = da.from_array(X, CHUNKS), [], []
    for ids in ([3, 0, 3, 3, 1], da.from_array(np.array([2, 2, 0, 2, 0], np.uint8), 3)):
        options = {"axes": -2, "groups": ids, "num_groups": 4, "servers": servers}
        lazy += warpfold.dask.reduce(["sum", "argmax"], x, **options)
        expected += per_group([np.flatnonzero(np.asarray(ids) == k) for k in range(4)])
    lazy.append(warpfold.dask.reduce("max", x[0, 0, :0], groups=[], num_groups=1, servers=servers))
    check(cluster, lazy, [*expected, np.array([-np.inf])])


def days_of_two_years(rng):
    """Daily maps in chunks of 73 days, options that group them by day, and each day's mean."""
    x = rng.normal(size=(730, 3, 6)).astype(np.float32)
    options = {"axes": 0, "groups": np.arange(730) % 365, "num_groups": 365}
    return da.from_array(x, (73, -1, -1)), options, (x[:365].astype(float) + x[365:]) / 2


def tasks_named(stage, array):
    return {key: task for key, task in dict(array.dask).items() if key[0].startswith(stage)}


def test_a_chunks_state_holds_only_the_groups_that_it_has_seen(servers, rng):
    x, options, expected = days_of_two_years(rng)
    lazy = warpfold.dask.reduce("mean", x, servers=servers, **options)
    assert_allclose(lazy.compute(scheduler="sync"), expected, atol=1e-6)
    states = dask.get(dict(lazy.dask), list(tasks_named("fold", lazy)))
    assert len(states) == 10
    assert max(map(len, states)) < 2 * 73 * 18 * 16  # All 365 groups would take five times 73.


@pytest.mark.parametrize("keepdims", [False, True])
def test_groups_may_span_several_axes(cluster, servers, rng, keepdims):
    ids = rng.integers(-1, 3, (7, 6))
    options = {"axes": (2, 0), "num_groups": 3, "keepdims": keepdims, "servers": servers}
    lazy = [
        warpfold.dask.reduce(
            "sum", da.from_array(X, CHUNKS), groups=da.from_array(ids, 4), **options
        ),
        warpfold.dask.reduce("argmax", da.from_array(X, (3, 2, -1)), groups=ids, **options),
    ]
    rows, members = (
        X.transpose(0, 2, 1).reshape(42, 5),
        [np.flatnonzero(ids == k) for k in range(3)],
    )
    expected = (
        np.array([rows[k].sum(0) for k in members]),
        np.array([k[rows[k].argmax(0)] for k in members]),
    )
    check(cluster, lazy, [one[..., None] if keepdims else one for one in expected])
    with pytest.raises(ValueError, match=r"chunks cut.*only the first"):
        warpfold.dask.reduce("argmax", da.from_array(X, CHUNKS), groups=ids, **options)


def test_a_server_needs_memory_only_for_the_groups_that_a_chunk_holds(start_server, rng):
    x, days = rng.normal(size=(730, 4000)).astype(np.float32), np.arange(730) % 365
    servers = [start_server("--working-bytes", "8MiB").address]

    def mean(ids):
        options = {"axes": 0, "groups": ids, "num_groups": 365, "servers": servers}
        lazy = warpfold.dask.reduce("mean", da.from_array(x, (20, -1)), **options)
        return lazy.compute(scheduler="sync")

    assert_allclose(mean(days), (x[:365].astype(float) + x[365:]) / 2, atol=1e-6)
    with pytest.raises(warpfold.ResourceExhaustedError):
        mean(da.from_array(days))  # Unknown ids may be any.


@pytest.mark.parametrize("seed", range(8))
def test_bands_of_groups_give_the_results_of_one_call(client, servers, monkeypatch, seed):
    monkeypatch.setattr(warpfold.dask, "_LEAST_BAND_BYTES", 0)
    rng = np.random.default_rng(seed)
    x = rng.integers(99, size=(60, 2, 3)).astype(float)
    axes, shape = [(0, (60,)), ((0, 2), (60, 3))][seed % 2]
    # They rise, start again, and leave some of the 40 groups empty.
    ids = (np.sort(rng.integers(50, size=math.prod(shape))) % 25).reshape(shape)
    gaps = rng.random(shape) < 0.2
    ids = np.ma.array(ids.astype(np.uint8), mask=gaps) if seed % 4 < 2 else np.where(gaps, -1, ids)
    ops, options = ["sum", "argmax"], {"axes": axes, "groups": ids, "num_groups": 40}
    lazy = warpfold.dask.reduce(ops, da.from_array(x, (11, 1, -1)), servers=servers, **options)
    assert len(lazy[0].chunks[0]) > 2
    results = dask.compute(*lazy, scheduler="sync")
    assert_array_equal(results, client.reduce(ops, x, **options))


def test_groups_that_interleave_stay_together_so_that_no_chunk_is_sent_twice(servers, monkeypatch):
    monkeypatch.setattr(warpfold.dask, "_LEAST_BAND_BYTES", 0)
    ids = np.arange(100) % 2 * 99
    lazy = warpfold.dask.reduce(
        "sum", da.ones(100, chunks=25), groups=ids, num_groups=100, servers=servers
    )
    assert (lazy.chunks, len(tasks_named("fold", lazy))) == (((100,),), 4)


@pytest.mark.parametrize("seed", range(8))
def test_tasks_of_several_chunks_give_the_results_of_one_call(client, servers, monkeypatch, seed):
    for name in ("_LARGE_STATE_BYTES", "_LEAST_BAND_BYTES"):
        monkeypatch.setattr(warpfold.dask, name, 1)
    rng = np.random.default_rng(seed)
    x, y = (
        rng.integers(-99, 99, size=(40, 3, 4)),
        rng.integers(9, size=(40 if seed % 2 else 1, 1, 4)),
    )
    ids = np.sort(rng.integers(-1, 9, size=40)) if seed < 4 else rng.integers(9, size=40)
    if seed % 4 > 1:
        x = np.ma.masked_greater(x, 50)
        ids = np.ma.masked_equal(abs(ids).astype(np.uint64), 3)
    chunks = da.from_array(x, ((7, 0, 3, 10, 1, 9, 10), -1, 2), asarray=False)
    ops = ["dot", "argmax", "count"]
    for options in (
        {"axes": 0},
        {"axes": (0, 1), "keepdims": True},
        {"axes": 0, "groups": ids, "num_groups": 9},
        {"axes": (0, 1), "groups": np.ma.repeat(ids[:, None], 3, axis=1), "num_groups": 9},
    ):
        options |= {"if_empty": 0}
        folds = []
        for task_bytes in (0, 1000, 1 << 20):
            lazy = warpfold.dask.reduce(
                ops, chunks, y, servers=servers, task_bytes=task_bytes, **options
            )
            results = dask.compute(*lazy, scheduler="sync")
            np.testing.assert_equal(results, client.reduce(ops, x, y, **options))
            folds.append(len(tasks_named("fold", lazy[0])))
        assert folds[0] > folds[1] >= folds[2]


def test_large_states_are_merged_a_few_at_a_time(servers, rng, monkeypatch):
    x, options, expected = days_of_two_years(rng)

    def fan_ins(most_days):
        monkeypatch.setattr(warpfold.dask, "_MERGE_BYTES", most_days * 18 * 16)
        lazy = warpfold.dask.reduce("mean", x, servers=servers[:1], **options)
        assert_allclose(lazy.compute(scheduler="sync"), expected, atol=1e-6)
        tasks = tasks_named("merge", lazy) | tasks_named("warpfold", lazy)
        return [len(task) - 1 for task in tasks.values()]

    assert fan_ins(730) == [10]
    assert fan_ins(300) == [4, 4, 2, 2, 2]
    assert fan_ins(1) == [2] * 9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_reproducible_sum_has_the_same_bits_for_any_chunks(cluster, servers, rng, dtype):
    large = rng.normal(size=600) * 10 ** rng.uniform(0, 30, 600)
    x = rng.permutation([*large, *-large, *rng.normal(size=600)]).astype(dtype).reshape(30, 60)
    arrays = [*(da.from_array(x, chunks) for chunks in (-1, (7, 60), (30, 11), (13, 25))), x.T]

    def sums(**options):
        lazy = [
            warpfold.dask.reduce("sum", a, servers=servers, split_every=3, **options)
            for a in arrays
        ]
        return {total.tobytes() for total in dask.compute(*lazy, scheduler=cluster)}

    assert len(sums()) > 1, "the data is too easy"
    (bits,) = sums(reproducible=True)
    bound = {np.float32: 1e-10, np.float64: 1e-13}[dtype] * abs(x).sum()
    assert abs(np.frombuffer(bits, dtype)[0] - math.fsum(x.ravel())) <= bound


def test_empty_arrays_and_scalars(cluster, servers):
    empty = da.zeros((0, 4), chunks=((0, 0), 2))
    lazy = [
        warpfold.dask.reduce("max", empty, axes=0, initial=3, servers=servers),
        warpfold.dask.reduce("max", empty, axes=1, servers=servers),
        warpfold.dask.reduce("max", da.asarray(2.5), servers=servers),
    ]
    check(cluster, lazy, [np.full(4, 3.0), np.empty(0), np.float64(2.5)])


def test_it_is_lazy_and_works_with_threads(servers):
    read = []

    def load(block):
        read.append(block.size)
        return block.astype(ml_dtypes.bfloat16)

    x = da.arange(12, chunks=5).map_blocks(load, meta=np.empty(0, ml_dtypes.bfloat16))
    low, high = warpfold.dask.reduce(["min", "max"], x, servers=servers)
    assert (read, high.dtype) == ([], ml_dtypes.bfloat16)
    assert (high - low).compute(scheduler="threads") == 11
    assert sorted(read) == [2, 5, 5]


def test_mistakes_are_raised_before_anything_is_computed(servers):
    x = da.from_array(X, CHUNKS)
    for op, array, options, words in [
        ("summ", x, {}, "summ"),
        ("sum", x, {"axes": 3}, "3"),
        ("max", x[:0], {}, "initial"),
        ("sum", x[x > 0], {}, "compute_chunk_sizes"),
        ("sum", x, {"servers": servers[0]}, "list"),
        ("sum", x, {"split_every": 1}, "at least 2"),
        ("topk", x, {}, "needs k"),
        ("sum", x, {"segments": [0, 7]}, "one reduced axis"),
        ("sum", x, {"axes": 0, "segments": [0, 8]}, "has 7 positions"),
        ("sum", x, {"axes": 0, "segments": np.array([3, 2], np.uint8)}, "must not fall"),
        ("sum", x, {"axes": 0, "segments": [0.0, 7.0]}, "integers"),
        ("sum", x, {"axes": 0, "groups": [0] * 7}, "num_groups"),
        ("sum", x, {"axes": 0, "groups": [0] * 6, "num_groups": 1}, "the 7 positions"),
        ("sum", x, {"axes": 0, "groups": [0] * 6 + [-2], "num_groups": 1}, "id 6 is -2"),
        ("sum", x, {"axes": 0, "groups": [0] * 6 + [1], "num_groups": 1}, "id 6 is 1"),
        ("sum", x, {"store": True}, "no option 'store'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            warpfold.dask.reduce(op, array, **{"servers": servers, **options})


def test_a_tasks_error_keeps_its_type(cluster, servers):
    untrue = da.ones(4, chunks=2).map_blocks(np.complex64, meta=np.empty(0))
    with pytest.raises(warpfold.InvalidArgumentError, match="c64"):
        warpfold.dask.reduce("max", untrue, servers=servers).compute(scheduler=cluster)


def test_a_server_is_killed_midway(cluster, server, start_server):
    # It is due 8 of the 16 chunks, two at most at a time, and dies within its fourth.
    chunks = da.random.default_rng(2).normal(size=(16 * 400, 400), chunks=400)
    x = chunks.compute(scheduler="sync")
    victim = start_server()
    with contextlib.closing(Relay(victim, fatal_bytes=3.5 * x.nbytes / 16)) as relay:
        lazy = warpfold.dask.reduce(
            ["var", "argmax"],
            chunks,
            axes=0,
            servers=[relay.address, server.address],
            split_every=4,
        )
        assert victim.process.poll() is None
        var, argmax = dask.compute(*lazy, scheduler=cluster)
        assert victim.process.poll() == -signal.SIGKILL
        assert_allclose(var, x.var(0), rtol=1e-12)
        assert_array_equal(argmax, x.argmax(0))

        with pytest.raises(warpfold.UnavailableError, match=f"(?s)no server.*{relay.address}"):
            warpfold.dask.reduce("sum", x, servers=[relay.address])
