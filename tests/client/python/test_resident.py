"""Resident tensors, their views and writes, and shared memory."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfold
from harness import wait_until
from warpfold import Add, Append, Discard, Store, Write

CUBE = np.arange(144.0).reshape(4, 6, 6)


def random_view(rng, shape):
    """A function that takes the same view of an array or of a handle."""

    def bound(extent):
        return None if rng.random() < 0.7 else int(rng.integers(-extent - 2, extent + 3))

    def entry(extent):
        if extent and rng.random() < 0.2:
            return rng.integers(-extent, extent)
        return slice(bound(extent), bound(extent), rng.choice([1, 1, 1, -1, 2, -3]))

    match rng.integers(3):
        case 0:
            key = [entry(extent) for extent in shape]
            start = rng.integers(len(key) + 1)
            key[start : start + rng.integers(2)] = [...]
            if rng.random() < 0.3:
                key.insert(rng.integers(len(key) + 1), None)
            return lambda a: a[tuple(key)]
        case 1:
            order = tuple(rng.permutation(len(shape)) - rng.choice([0, len(shape)]))
            return lambda a: a.transpose(order)
    size = int(np.prod(shape))
    first = rng.choice([n for n in range(1, 145) if size % n == 0])
    new = [(-1,), (first, -1), (-1, 1, first)][rng.integers(3)]
    return lambda a: a.reshape(new, **({"copy": False} if isinstance(a, np.ndarray) else {}))


def test_random_chains_of_views_match_numpy(client, rng):
    whole, refused = client.put(CUBE), 0
    for _ in range(250):
        array, handle = CUBE, whole
        for _ in range(4):
            view = random_view(rng, array.shape)
            try:
                array = view(array)
            except ValueError:
                refused += 1
                with pytest.raises(ValueError, match="without a copy"):
                    view(handle)
            else:
                handle = view(handle)
        assert (handle.shape, handle.ndim, handle.size) == (array.shape, array.ndim, array.size)
        assert_array_equal(client.reduce("sum", handle, axes=()), array)
    assert refused > 20


def test_views_download_and_copy(client):
    t = client.put(CUBE)
    assert_array_equal(t.T[1].numpy(), CUBE.T[1], strict=True)
    assert_array_equal(np.asarray(t.transpose(1, 0, 2)), CUBE.transpose(1, 0, 2))
    assert_array_equal(client.put(t.T).reshape(2, -1).numpy(), CUBE.T.reshape(2, -1))
    assert t[1, 2, 3].numpy() == CUBE[1, 2, 3]
    assert t[:0].numpy().shape == (0, 6, 6)
    assert len(t) == len(list(t)) == 4


@pytest.mark.parametrize("key", [4, -5, (0, 0, 0, 0), (..., ...), [0, 1], True, 1.0, CUBE > 0])
def test_a_bad_index_is_refused(client, key):
    with pytest.raises(IndexError):
        client.put(CUBE)[key]


@pytest.mark.parametrize("shape", [(5, -1), (-1, -1), (-2, -72), (0, -1), ()])
def test_a_bad_shape_is_refused(client, shape):
    with pytest.raises(ValueError, match="144 elements"):
        client.put(CUBE).reshape(shape)


def test_writes_to_views(tight, rng):
    array = rng.integers(100, size=(200, 100)).astype(np.float32)
    t = tight.put(array)
    large = rng.integers(100, size=(100, 100))
    t[::-2] = array[::-2] = large
    t[3, 4] = array[3, 4] = 0.5
    t.T[1].add(t[:, 2])
    array[:, 1] += array[:, 2]
    assert_array_equal(t.numpy(), array, strict=True)


def test_a_write_converts_within_its_kind_or_upwards(client):
    small, narrow = client.put(np.zeros(2, np.uint8)), client.put(np.zeros(2, ml_dtypes.bfloat16))
    small.write([1, 255])
    narrow.write(np.array([1.5, 2]))
    with pytest.raises(TypeError, match="float64 values"):
        small.write(1.5)
    with pytest.raises(OverflowError):
        small.write(256)
    assert (small.numpy().tolist(), narrow.numpy().tolist()) == ([1, 255], [1.5, 2])


def test_appends_grow_the_handle_but_not_its_views(client):
    t = client.put(np.ones((1, 2)), capacity=4)
    view, other = t[:], client.tensor(t.name)
    t.append([2, 2])
    t.append(np.full((2, 2), 3))
    assert (t.shape, t.capacity, view.shape, other.shape) == ((4, 2), 4, (1, 2), (1, 2))
    assert client.reduce("sum", other) == 18
    other.refresh()
    assert (other.shape, other.version) == (t.shape, t.version)
    with pytest.raises(warpfold.Error, match="capacity"):
        t.append([4, 4])


def test_versions_guard_every_write(client):
    t = client.put([1, 2], "t", if_version=0, capacity=3)
    old = t.version
    assert t[0].write(5, if_version=old) == t.version != old
    for stale in (
        lambda: client.put([0], "t", if_version=0),
        lambda: t.write(0, if_version=old),
        lambda: t.add(1, if_version=old),
        lambda: t.append(1, if_version=old),
        lambda: t.set_shape((2, 1), if_version=old),
        lambda: t.drop(if_version=old),
        lambda: client.reduce("sum", [1], to=Add(t, if_version=old)),
    ):
        with pytest.raises(warpfold.FailedPreconditionError):
            stale()
    t.set_shape((-1, 1), if_version=t.version)
    assert client.tensor("t").shape == t.shape == (2, 1)
    assert t.numpy().tolist() == [[5], [2]]


def test_a_handle_never_reaches_the_tensor_that_took_its_name(client):
    old = client.put([1], "t")
    new = client.put([2], "t")
    for use in (old.numpy, old.drop, old.refresh, lambda: old.write(3)):
        with pytest.raises(warpfold.NotFoundError):
            use()
    with pytest.raises(warpfold.InvalidArgumentError):
        new[:].drop()
    assert new.numpy() == [2]


def test_time_to_live(client):
    assert client.put(1, "stays").ttl is None
    assert 0 < client.put(1, "later", ttl=1000).ttl <= 1000
    client.put(1, "soon", ttl=0.05)
    wait_until(lambda: [t.name for t in client.list()] == ["later", "stays"])


def test_list_reads_every_page(tight):
    names = [f"a/{n:03}{'é' * 100}" for n in range(120)]
    tight.batch(warpfold.Step("sum", 1, store=name) for name in [*names, "b"])
    assert [tensor.name for tensor in tight.list("a/")] == names


def test_results_go_to_their_destinations(client):
    x = np.array([[1.0, 2], [3, 4]])
    grid, log = client.put(np.ones((2, 2))), client.put(np.empty((0, 2)), capacity=1)
    to = [Write(grid[0]), Add(grid[1]), Append(log), Store("kept", ttl=99), Discard(), None]
    *_, kept, nothing, back = client.reduce(["min", "max", *["sum"] * 4], x, axes=0, to=to)
    assert grid.numpy().tolist() == [[1, 2], [4, 5]]
    assert log.shape == (1, 2)
    assert (kept.name, kept.ttl <= 99, nothing) == ("kept", True, None)
    assert_array_equal([log.numpy()[0], kept.numpy(), back], [[4, 6]] * 3)
    low, high = client.reduce(["min", "max"], x, store=True)
    assert (low.numpy(), high.numpy()) == (1, 4)


def regions_mapped(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text().count("/dev/shm/warpfold-")


def test_the_server_reads_views_of_a_shared_array_in_place(client):
    shared = client.shared_array(CUBE.shape)
    shared[:] = CUBE
    for view in (lambda a: a, lambda a: a.T[::-2, 1:], lambda a: a[1, ::-1], lambda a: a[:0]):
        assert_array_equal(client.reduce("sum", view(shared), axes=()), view(CUBE))
    assert client.explain("sum", shared[0, 0, ::3]).loops[0].input_strides == [3]
    shared[0, 0, 0] = 1000
    assert client.reduce("max", shared) == client.put(shared).numpy().max() == 1000


def test_shared_bytes_in_a_form_that_the_server_cannot_read_are_sent(client):
    shared = client.shared_array(36, np.uint8)
    shared[:] = np.arange(36)
    for view in (shared.view(">i4"), shared.view("u1,<i2")["f1"], shared[1:33].view("<i4")):
        assert client.reduce("sum", view) == view.sum()


def test_shared_memory_is_given_back(server):
    with warpfold.Client(server.address) as client:
        first, second = client.shared_array(3), client.shared_array(0)
        (name, _), _ = client._session.regions.by_name.items()
        assert not Path("/dev/shm", name).exists()
        wait_until(lambda: regions_mapped(server) == 2)
        client.unshare(first)
        wait_until(lambda: regions_mapped(server) == 1)
        first[:] = 2
        assert client.reduce("sum", first) == 6
        with pytest.raises(ValueError, match="does not share"):
            client.unshare(first)
    wait_until(lambda: regions_mapped(server) == 0)
    assert second.shape == (0,)


def test_shared_memory_is_off_unless_the_server_allows_it(tight):
    with pytest.raises(warpfold.PermissionDeniedError, match="--allow-shared-memory"):
        tight.shared_array(3)
