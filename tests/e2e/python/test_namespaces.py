"""Teams that share a server, as its token file divides it."""

import os
from pathlib import Path

import grpc
import numpy as np
import pytest

from raw_calls import Caller, fails, in_region, inline, resident, spec, store, streamed

pytest_plugins = ["server_fixture"]

TOKENS = """
s3cret-a name=indexer namespace=search resident=64KiB
s3cret-r read-only namespace=search name=dashboard
s3cret-b namespace=search-2
s3cret-d
"""
ONES = np.ones(4, np.int64)


@pytest.fixture
def server(start_server):
    return start_server("--allow-shared-memory", "--log-level", "debug", tokens=TOKENS)


def callers(server, letters):
    return [Caller(server.address, f"s3cret-{letter}") for letter in letters]


def usage(server, name, namespace):
    return server.metrics().get(f'warpfold_namespace_{name}{{warpfold_namespace="{namespace}"}}')


def error_of(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


@pytest.fixture
def make_object():
    """Makes objects of shared memory that hold ONES, and gives their names."""
    made = []

    def make(prefix):
        made.append(Path("/dev/shm", f"{prefix}test-{os.getpid()}-{len(made)}"))
        made[-1].write_bytes(ONES.tobytes())
        return made[-1].name

    yield make
    for path in made:
        path.unlink()


def test_no_call_shows_or_changes_the_tensors_of_another_namespace(server):
    a, reader, b, default = callers(server, "arbd")

    def attempts(caller):
        x = {"x": resident("t"), "spec": spec("sum")}
        calls = [
            lambda: caller.ask("Reduce", **x),
            lambda: caller.ask("Reduce", **x, destinations=[store("u")]),
            lambda: caller.ask("Reduce", spec=spec("sum"), running={"name": "seen"}),
            lambda: caller.open("ReduceStream", request=x, end=True).finish(),
            lambda: caller.put(resident("t"), "u"),
            lambda: caller.get("t"),
            lambda: caller.ask("Stat", name="t"),
            lambda: caller.ask("Reshape", tensor={"name": "t"}, shape=[2, 2]),
            lambda: caller.ask("Drop", tensor={"name": "t"}),
        ]
        answers = [caller.ask("Batch", steps=[x]), caller.ask("List"), caller.ask("GetInfo")]
        return [error_of(call) for call in calls] + answers

    before = [attempts(b), attempts(default)]
    a.put(inline(ONES), "t")
    a.reduce("sum", inline(ONES), running={"name": "seen"})
    assert [attempts(b), attempts(default)] == before

    b.put(inline(2 * ONES), "t")
    assert b.reduce("sum", inline(2 * ONES), running={"name": "seen"}) == 8
    assert reader.reduce("sum", resident("t")) == 4
    assert reader.reduce("sum", None, running={"name": "seen"}) == 4


def test_a_quota_holds_for_all_tokens_of_a_namespace_and_follows_the_file(server):
    a, reader, b = callers(server, "arb")
    block = inline(np.zeros(48 << 10, np.uint8))
    a.put(block, "first")
    with fails("RESOURCE_EXHAUSTED", "search"):
        a.put(block, "second")
    b.put(block, "first")
    b.put(block, "second")
    info = reader.ask("GetInfo").caller_namespace
    assert (info.name, info.resident_bytes, info.resident_limit_bytes) == (
        "search",
        48 << 10,
        64 << 10,
    )
    assert not b.ask("GetInfo").caller_namespace.HasField("resident_limit_bytes")

    server.reload(TOKENS + "s3cret-c namespace=search resident=1MiB")
    assert "line 6: resident: an earlier line gives the same namespace" in server.log.read_text()
    assert usage(server, "resident_limit_bytes", "search") == 64 << 10
    server.reload(TOKENS.replace("64KiB", "1MiB"))
    a.put(block, "second")


def test_a_namespace_keeps_its_tensors_while_its_tokens_change(server):
    a, b, c = callers(server, "abc")
    a.put(inline(ONES), "t")
    server.reload("s3cret-b namespace=search\ns3cret-c namespace=new")
    with fails("UNAUTHENTICATED", "not one of this server's"):
        a.ask("List")
    assert b.reduce("sum", resident("t")) == 4
    assert not c.ask("List").tensors
    shown = [
        name for name in ("search", "search-2", "new") if usage(server, "requests_total", name)
    ]
    assert shown == ["search", "new"]


def test_logs_and_metrics_name_tokens_and_namespaces_but_show_no_secret(server):
    a, reader, b, stranger = callers(server, "arbx")
    a.put(inline(np.zeros(1024, np.uint8)), "t")
    error_of(lambda: a.put(inline(np.zeros(65 << 10, np.uint8)), "u"))
    assert a.reduce("sum", inline(ONES)) == 4
    for caller in (reader, b, stranger):
        error_of(lambda caller=caller: caller.ask("Drop", tensor={"name": "t"}))

    log = server.log.read_text()
    assert log.count("token=indexer namespace=search ") == 3
    assert "token=dashboard namespace=search " in log
    assert 'token="line 4" namespace=search-2 ' in log
    assert "s3cret" not in log + "".join(server.metrics())
    names = ["resident_bytes", "resident_limit_bytes", "requests_total", "refusals_total"]
    assert [usage(server, name, "search") for name in names] == [1024, 64 << 10, 4, 1]
    assert [usage(server, name, "default") for name in names] == [0, None, 0, 0]
    assert usage(server, "request_seconds_total", "search") > 0


def test_shared_memory_is_open_only_to_the_namespace_of_its_prefix(server, make_object):
    teams = callers(server, "abd")
    prefixes = [caller.ask("GetInfo").shared_memory_prefix for caller in teams]
    assert prefixes == ["warpfold-@search.", "warpfold-@search-2.", "warpfold-"]
    for owner, prefix in zip(teams, prefixes, strict=True):
        name = make_object(prefix)
        owner.ask("RegisterRegion", name=name)
        assert owner.reduce("sum", in_region(name, np.int64, 4)) == 4
        for other in set(teams) - {owner}:
            for spelling in (
                name,
                f"/{name}",
                f"{other.ask('GetInfo').shared_memory_prefix}/../{name}",
            ):
                for method in ("RegisterRegion", "UnregisterRegion"):
                    with fails("PERMISSION_DENIED", "it must start with"):
                        other.ask(method, name=spelling)
                with fails("PERMISSION_DENIED", "it must start with"):
                    other.reduce("sum", in_region(spelling, np.int64, 4))
    assert [len(caller.ask("ListRegions").regions) for caller in teams] == [1, 1, 1]


def test_a_server_without_namespaces_takes_any_name_after_its_prefix(start_server, make_object):
    caller = Caller(start_server("--allow-shared-memory", tokens="s3cret-d").address, "s3cret-d")
    name = make_object("warpfold-@search.")
    caller.ask("RegisterRegion", name=name)
    assert caller.reduce("sum", in_region(name, np.int64, 4)) == 4


def take_all(take_one, words):
    """Gives the results of `take_one`, until the server refuses it with those words."""
    taken = []
    with fails("RESOURCE_EXHAUSTED", words):
        while True:
            taken.append(take_one())
    return taken


def test_two_namespaces_cannot_take_the_regions_of_a_third(server, make_object):
    def register_all(caller):
        prefix = caller.ask("GetInfo").shared_memory_prefix
        return take_all(
            lambda: caller.ask("RegisterRegion", name=make_object(prefix)), "256 regions"
        )

    share = 256 // 2 // 3
    counts = [len(register_all(caller)) for caller in callers(server, "abd")]
    assert counts == [256 - 2 * share, share, share]


def stalled_upload(caller):
    stream = caller.open("Put", tensor=streamed(np.uint8, 1), destination=store("stalled"))
    stream.receive()
    return stream


def test_two_namespaces_cannot_take_the_threads_of_a_third(start_server):
    server = start_server("--max-calls", "12", tokens=TOKENS)
    a, b, default = callers(server, "abd")
    held = [take_all(lambda c=c: stalled_upload(c), "--max-calls") for c in (a, b)]
    assert [len(streams) for streams in held] == [8, 2]
    assert [usage(server, "calls_in_flight", name) for name in ("search", "default")] == [8, 0]
    default.put(inline(ONES), "t")
    assert default.get("t") == ONES.tobytes()


def test_a_namespace_that_is_alone_may_take_all_threads(start_server):
    server = start_server("--max-calls", "12", tokens="s3cret-a namespace=search")
    (a,) = callers(server, "a")
    assert len(take_all(lambda: stalled_upload(a), "--max-calls")) == 12


def test_two_namespaces_cannot_take_the_message_memory_of_a_third(start_server):
    server = start_server(
        "--message-memory", "256MiB", "--max-message-bytes", "1048576", tokens=TOKENS
    )
    a, b, default = callers(server, "abd")
    held = [take_all(lambda c=c: stalled_upload(c), "--message-memory") for c in (a, b)]
    assert len(held[0]) > len(held[1]) > 0
    default.put(inline(np.zeros(1 << 19, np.uint8)), "t")
