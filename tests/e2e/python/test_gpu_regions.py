"""MapGpuMemory between two processes on the simulator, which faults on any read outside an
allocation. The tests use few kernels, since each is slow to build.
"""

import contextlib
import functools
import math
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import gpu_owner
from gpu_owner import Allocation
from harness import PATIENCE, Relay, wait_until
from raw_calls import BUILD, Caller, fails, in_region, inline, result_of, spec, streamed

pytest_plugins = ["server_fixture"]

FLOATS = np.arange(1024, dtype=np.float32)
MOST_MAPPINGS = 1024


@pytest.fixture
def start(start_server):
    """Starts a server on the simulator. At the end it must be sound, or have ended well."""
    servers = []

    def start(*flags, variables=None, **options):
        variables = {"LD_LIBRARY_PATH": str(BUILD / "sim"), **(variables or {})}
        flags = ("--allow-cuda-ipc", *flags)
        servers.append(start_server(*flags, device="cuda", variables=variables, **options))
        return servers[-1]

    yield start
    for server in servers:
        log = server.log.read_text()
        assert server.process.poll() in (None, 0), log
        assert "error 700" not in log
        assert "cuIpcCloseMemHandle" not in log


def mappings(server):
    return server.metrics()["warpfold_gpu_regions"]


def floats(mapped):
    return in_region(mapped.region, np.float32, FLOATS.size)


def stall_a_reader(caller, region):
    """Starts a dot product of the region and a stream. Gives a function that finishes it."""
    x, y = in_region(region, np.float32, FLOATS.size), streamed(np.float32, FLOATS.size)
    stream = caller.open("ReduceStream", request={"x": x, "y": y, "spec": spec("dot")})
    assert stream.receive().HasField("accepted")

    def finish():
        stream.send(chunk={"tensor": 1, "data": np.ones_like(FLOATS).tobytes()}, end=True)
        return np.frombuffer(stream.finish()[-1].chunk.data, np.float32).item()

    return finish


def is_mapped(caller, region):
    steps = [{"x": in_region(region, np.uint8, 0, byte_offset=-1), "spec": spec("sum")}]
    return "no region" not in caller.ask("Batch", steps=steps).steps[0].message


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:"])
def test_memory_is_read_until_its_call_ends_and_may_then_be_freed(start, tmp_path, address):
    server = start(address=f"unix:{tmp_path}/s" if address == "unix:" else address)
    caller, memory = Caller(server.address), Allocation(FLOATS)
    assert caller.ask("GetInfo").cuda_ipc
    stream, mapped = memory.map(caller)
    assert (mapped.bytes, mapped.device, mappings(server)) == (FLOATS.nbytes, "cuda:0", 1)
    assert caller.reduce("sum", floats(mapped)) == FLOATS.sum()
    memory.write(-FLOATS)
    assert caller.reduce("sum", floats(mapped)) == -FLOATS.sum()

    assert stream.finish() == []
    assert (memory.free(), mappings(server)) == (0, 0)
    with fails("NOT_FOUND", "lasts as long as its MapGpuMemory call"):
        caller.reduce("sum", floats(mapped))


@pytest.mark.parametrize(("dtype", "op"), [("u1", "sum"), ("i4", "sum"), ("c16", "count_nonzero")])
def test_a_view_may_start_at_any_byte_and_end_with_its_allocation(start, dtype, op):
    caller = Caller(start().address)
    size, rng = np.dtype(dtype).itemsize, np.random.default_rng(5)
    for spare in [0, 1, 4, 15, 16, 21]:
        data = rng.integers(0, 2, 256 * size + spare, np.uint8)
        stream, mapped = Allocation(data).map(caller)
        assert mapped.bytes == data.size
        for at in range(spare + 1):
            expected = getattr(np, op)(data[at : at + 256 * size].view(dtype))
            assert (
                caller.reduce(op, in_region(mapped.region, dtype, 256, byte_offset=at)) == expected
            )
        stream.finish()


def test_strided_views_are_put_and_used_as_keys(start):
    caller = Caller(start().address)
    ids = np.random.default_rng(6).integers(0, 4, 101, np.int32)
    for at in (0, 1, 4):
        stream, mapped = Allocation(np.r_[np.zeros(at, np.uint8), ids.view(np.uint8)]).map(caller)
        for offset in (99, 100):  # Only the second reaches the allocation's last, partial block.
            layout = {"byte_offset": at, "offset": offset, "strides": [-2]}
            view, expected = in_region(mapped.region, np.int32, 50, **layout), ids[offset:0:-2]
            caller.put(view, "copy")
            assert caller.get("copy") == expected.tobytes()
            counts = caller.reduce("sum", inline(np.ones(50, np.int32)), groups=view)
            assert_array_equal(counts, np.bincount(expected))
        stream.finish()


def test_only_what_cannot_be_read_in_place_needs_working_memory(start):
    caller = Caller(start("--working-bytes", "64KiB").address)
    ones = np.ones((1 << 16) + 5, np.int32)
    stream, mapped = Allocation(ones).map(caller)
    view = in_region(mapped.region, np.int32, 1 << 16, byte_offset=16)
    assert caller.reduce("sum", view) == 1 << 16
    for at in (2, 20):  # Not aligned, and reaching the last, partial block.
        with fails("RESOURCE_EXHAUSTED", "--working-bytes"):
            caller.reduce("sum", in_region(mapped.region, np.int32, 1 << 16, byte_offset=at))
    stream.finish()


def test_a_view_that_leaves_its_allocation_is_refused(start):
    caller = Caller(start().address)
    stream, mapped = Allocation(FLOATS).map(caller)
    for words, size, place in [
        ("reaches element 1024", 1025, {}),
        ("there are only 1023", 1024, {"byte_offset": 1}),
        ("reaches element 1024", 513, {"strides": [2]}),
        ("reaches element 1024", 1, {"offset": 1024}),
        ("region", 2, {"byte_offset": 16, "strides": [-1]}),
        ("byte_offset is -16", 1, {"byte_offset": -16}),
        ("has 4096 bytes", 0, {"byte_offset": 1 << 62}),
    ]:
        with fails("INVALID_ARGUMENT", words):
            caller.reduce("sum", in_region(mapped.region, np.float32, size, **place))
    assert caller.reduce("sum", floats(mapped)) == FLOATS.sum()
    stream.finish()


def test_a_wrong_or_stale_handle_is_refused(start):
    server = start()
    caller, memory, freed = Caller(server.address), Allocation(FLOATS), Allocation(FLOATS)
    assert freed.free() == 0
    for code, words, fields in [
        ("FAILED_PRECONDITION", "must not have freed it", freed.request),
        ("FAILED_PRECONDITION", "cannot map that memory", {"handle": bytes(64)}),
        ("FAILED_PRECONDITION", "this server does not use", {"device_uuid": bytes(16)}),
        ("INVALID_ARGUMENT", "handle has 65 bytes", {"handle": bytes(65)}),
        ("INVALID_ARGUMENT", "device_uuid has 0 bytes", {"device_uuid": b""}),
    ]:
        with fails(code, words):
            caller.open("MapGpuMemory", **memory.request | fields).finish()
    stream, mapped = memory.map(caller)
    assert caller.reduce("sum", floats(mapped)) == FLOATS.sum()
    with fails("INVALID_ARGUMENT", "only one message"):
        stream.send().finish()
    assert (memory.free(), mappings(server)) == (0, 0)


def test_the_gpu_is_found_by_its_uuid_and_not_its_number(start):
    memory = Allocation(FLOATS)  # On the host's GPU 0.
    two = {"WARPFOLD_SIM_DEVICES": "2", "WARPFOLD_SIM_FIRST_GPU": str(2**32 - 1)}
    caller = Caller(start(variables=two).address)
    stream, mapped = memory.map(caller)
    response = caller.ask("Reduce", x=floats(mapped), spec=spec("sum"))
    assert (mapped.device, response.execution.device) == ("cuda:1", "cuda:1")
    assert result_of(response) == FLOATS.sum()
    stream.finish()


def test_a_call_ends_only_after_the_readers_of_its_memory(start):
    server = start()
    caller, memory = Caller(server.address), Allocation(FLOATS)
    stream, mapped = memory.map(caller)
    finish_reading = stall_a_reader(caller, mapped.region)
    stream.close_own_side()
    wait_until(lambda: not is_mapped(caller, mapped.region))
    assert (stream.call.done(), mappings(server)) == (False, 1)
    assert finish_reading() == FLOATS.sum()
    assert stream.finish() == []
    assert memory.free() == 0


def test_an_owner_may_die_while_its_memory_is_read(start):
    server = start()
    caller = Caller(server.address)
    program = [sys.executable, gpu_owner.__file__, server.address, FLOATS.tobytes().hex()]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program, env=variables, text=True, **pipes) as owner:
        region, handle = owner.stdout.readline().split()
        finish_reading = stall_a_reader(caller, region)
        owner.kill()
    wait_until(lambda: not is_mapped(caller, region))
    assert finish_reading() == FLOATS.sum()
    wait_until(lambda: mappings(server) == 0)
    with fails("FAILED_PRECONDITION", "its owner must be alive"):
        request = Allocation(FLOATS).request | {"handle": bytes.fromhex(handle)}
        caller.open("MapGpuMemory", **request).finish()


def test_mappings_hold_no_thread_outlast_the_idle_timeout_and_are_shared_fairly(start):
    server = start("--max-calls", "2", "--idle-timeout", "0.5", tokens="a\nb namespace=b")
    a, b, memory = Caller(server.address, "a"), Caller(server.address, "b"), Allocation(FLOATS)
    held = [memory.map(a) for _ in range(MOST_MAPPINGS * 3 // 4)]
    with fails("RESOURCE_EXHAUSTED", f"the limit is {MOST_MAPPINGS} allocations at once; part"):
        memory.map(a)
    others, _ = memory.map(b)
    assert len({mapped.region for _, mapped in held}) == len(held)

    time.sleep(0.6)
    for stream, _ in held[1:]:
        stream.finish()
    others.finish()
    stream, mapped = held[0]
    assert a.reduce("sum", floats(mapped)) == FLOATS.sum()
    stream.finish()
    assert memory.free() == 0


def test_mapping_needs_the_flag_and_a_full_token_and_is_for_one_namespace(start, start_server):
    memory = Allocation(FLOATS)
    caller = Caller(start_server().address)
    assert not caller.ask("GetInfo").cuda_ipc
    with fails("PERMISSION_DENIED", "--allow-cuda-ipc"):
        memory.map(caller)

    server = start(tokens="owner\nreader read-only\nother namespace=other")
    owner, reader, other = (Caller(server.address, token) for token in ("owner", "reader", "other"))
    assert not reader.ask("GetInfo").cuda_ipc
    with fails("PERMISSION_DENIED", "read-only"):
        memory.map(reader)
    with fails("UNAUTHENTICATED", "needs a token"):
        memory.map(Caller(server.address))
    stream, mapped = memory.map(owner)
    assert reader.reduce("sum", floats(mapped)) == FLOATS.sum()
    assert not reader.ask("ListRegions").regions
    with fails("NOT_FOUND", "no region"):
        other.reduce("sum", floats(mapped))
    stream.finish()


def test_a_caller_whose_address_is_not_loopback_is_refused(start, monkeypatch):
    """The relay connects to the server's loopback port, but from another address of this host."""
    addresses = [a for of_device in psutil.net_if_addrs().values() for a in of_device]
    own = [a.address for a in addresses if a.family == socket.AF_INET and a.address[:4] != "127."]
    if not own:
        pytest.skip("this host has only loopback addresses")
    connect = functools.partial(socket.create_connection, source_address=(own[0], 0))
    monkeypatch.setattr(socket, "create_connection", connect)
    with contextlib.closing(Relay(start(), fatal_bytes=math.inf)) as relay:
        caller = Caller(relay.address)
        assert not caller.ask("GetInfo").cuda_ipc
        with fails("PERMISSION_DENIED", "Unix socket or loopback"):
            Allocation(FLOATS).map(caller)


def test_a_server_that_stops_lets_readers_finish_and_then_unmaps(start):
    server = start("--shutdown-grace", str(10 * PATIENCE))
    caller, memory = Caller(server.address), Allocation(FLOATS)
    stream, mapped = memory.map(caller)
    finish_reading = stall_a_reader(caller, mapped.region)
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: server.metrics()["warpfold_ready"] == 0)
    assert not stream.call.done()
    assert finish_reading() == FLOATS.sum()
    with fails("UNAVAILABLE", "shutting down"):
        stream.receive()
    assert memory.free() == 0
    assert server.process.wait(PATIENCE) == 0
    assert "grace period is over" not in server.log.read_text()
