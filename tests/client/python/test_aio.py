"""The asyncio client. Its logic is the blocking client's, so these tests are about the waiting."""

import asyncio
import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfold
from warpfold import Step


def run(server, body):
    async def main():
        async with warpfold.aio.Client(server.address) as client:
            await body(client)

    asyncio.run(main())


@pytest.mark.parametrize("name", ["Client", "Tensor"])
def test_both_clients_have_the_same_calls(name):
    def public(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(f) for name, f in methods if not name.startswith("_")}

    assert public(getattr(warpfold, name)) == public(getattr(warpfold.aio, name))


def test_every_kind_of_call(server, rng):
    x = rng.normal(size=(600, 400))

    async def body(client):
        assert await client.health()
        t = await client.put(x, "aio/x", capacity=601)
        await t.append(x[0])
        assert_array_equal(await t[1:].numpy(), np.roll(x, -1, 0))
        stored = await client.reduce("max", t, axes=0, store="aio/max")
        assert await client.batch([Step("max", stored)]) == [x.max()]
        assert_allclose(await client.reduce("sum", x, axes=0), x.sum(0))
        shared = await client.shared_array(3)
        assert await client.reduce("count_zero", shared) == 3
        with pytest.raises(TypeError, match="await"):
            np.asarray(t)
        await asyncio.gather(*(tensor.drop() for tensor in await client.list("aio/")))
        with pytest.raises(warpfold.NotFoundError):
            await t.numpy()

    run(server, body)


def test_calls_run_while_a_stream_waits_for_them(tight_server):
    async def body(client):
        async def blocks():
            yield np.zeros(1)
            sums = (client.reduce("sum", np.ones(100 * n)) for n in range(40))
            yield np.array(await asyncio.gather(*sums))

        assert await client.reduce("sum", blocks()) == 100 * sum(range(40))

    run(tight_server, body)


def test_an_error_in_an_asynchronous_iterable_commits_nothing(server, client):
    async def blocks():
        yield np.ones(1 << 18)
        raise OSError("the disk is gone")

    async def body(client):
        with pytest.raises(OSError, match="the disk is gone"):
            await client.reduce("sum", blocks(), store="t")

    run(server, body)
    assert client.list() == []
    with pytest.raises(TypeError, match=r"warpfold\.aio"):
        client.reduce("sum", blocks())


def test_a_refusal_midway_keeps_its_cause(start_server):
    async def body(client):
        for _ in range(3):
            with pytest.raises(warpfold.ResourceExhaustedError, match="--max-elements"):
                await client.reduce("sum", itertools.repeat(np.ones(1 << 18, np.float32)))

    run(start_server("--max-elements", "3000000"), body)


def test_the_blocking_client_works_inside_an_event_loop(client):
    async def main():
        return client.reduce("sum", iter([[1], [2]]))

    assert asyncio.run(main()) == 3
