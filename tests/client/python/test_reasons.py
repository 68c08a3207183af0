"""Reasons from the real server, and what only the Python client does with them.

test_retry_cases.py has what every client does.
"""

import contextlib
import pickle
import subprocess
import sys

import dask.array as da
import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

import warpfold
from harness import PATIENCE, Scripted, wait_until
from stand_in import StandIn, details
from warpfold import Step
from warpfold.v1 import service_pb2, spec_pb2, tensor_pb2

ENDLESS = np.broadcast_to(0.5, 1 << 36)
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED


def reason_of(call, *arguments, **options):
    with pytest.raises(warpfold.Error) as caught:
        call(*arguments, **options)
    return pickle.loads(pickle.dumps(caught.value)).reason


def test_the_servers_reasons_arrive(tight):
    assert reason_of(tight.put, np.zeros(9 << 20, np.uint8)) == "MEMORY_LIMIT"
    assert reason_of(tight.reduce, ["sum"] * 33, 1) == "REQUEST_LIMIT"
    assert reason_of(tight.reduce, "sum", 1, axes=3) is None


def test_the_servers_reasons_arrive_for_steps(tight):
    t = tight.put(np.zeros(5000))
    large = Step("sum", t, axes=())
    steps = [large, Step("sum", large), Step("sum", t, axes=3), Step("sum", 1, store="later")]
    failures = tight.batch(steps, return_exceptions=True)[:3]
    assert [one.reason for one in failures] == ["MESSAGE_TOO_LARGE", "STEP_FAILED", None]


def test_a_request_that_grpc_refuses_for_its_size_gets_a_reason(tight):
    for call in (tight.reduce, tight.explain):
        with pytest.raises(warpfold.ResourceExhaustedError, match="--max-message-bytes") as caught:
            call("histogram", [1.0], edges=np.arange(5000))
        assert caught.value.reason == "MESSAGE_TOO_LARGE"


def test_a_call_past_the_compute_limit_reaches_the_server_once(start_server):
    server = start_server("--max-compute-seconds", "0.01")
    with warpfold.Client(server.address) as client:
        assert reason_of(client.reduce, "sum", ENDLESS) == "COMPUTE_LIMIT"
        outcomes = client.batch([Step("sum", ENDLESS) for _ in range(4)], return_exceptions=True)
        assert [one.reason for one in outcomes] == ["COMPUTE_LIMIT"] * 4
        assert reason_of(client.tensor, "last-call") is None
    log = wait_until(lambda: "last-call" in (text := server.log.read_text()) and text)
    assert log.count("method=Reduce") == 1  # This would also count a ReduceStream.


def test_googles_own_library_reads_a_reason(server):
    spec = spec_pb2.ReduceSpec(reductions=[spec_pb2.Reduction(op="sum")] * 33)
    request = service_pb2.ReduceRequest(x=tensor_pb2.Tensor(values=[1]), spec=spec)
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/warpfold.v1.WarpfoldService/Reduce")(request.SerializeToString())
    (detail,) = rpc_status.from_call(caught.value).details  # It checks the code and the message.
    info = error_details_pb2.ErrorInfo()
    assert detail.Unpack(info)
    assert (info.reason, info.domain) == ("REQUEST_LIMIT", "warpfold")


def test_the_client_does_not_define_googles_messages():
    program = (
        "import warpfold; from google.protobuf import descriptor_pool; "
        "descriptor_pool.Default().FindMessageTypeByName('google.rpc.Status')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=PATIENCE)
    assert b"KeyError" in done.stderr


@pytest.mark.parametrize(
    ("trailer", "reason"),
    [
        (details(EXHAUSTED, "NEW_REASON"), "NEW_REASON"),
        (details(EXHAUSTED, "OVERLOADED", domain="proxy.example"), None),
        (b"\xff\xff", None),
    ],
    ids=["unknown", "of another domain", "malformed"],
)
def test_unusual_details(trailer, reason):
    def refuse(context):
        context.set_trailing_metadata([("grpc-status-details-bin", trailer)])
        context.abort(EXHAUSTED, "scripted")

    with contextlib.closing(Scripted(refuse)) as server, warpfold.Client(server.address) as client:
        assert reason_of(client.list) == reason
        assert server.calls == ["List"]


def test_a_callers_blocks_are_not_read_again_for_an_overloaded_server():
    with StandIn(["OVERLOADED"]) as server, warpfold.Client(server.address) as client:
        assert reason_of(client.reduce, "sum", iter([np.ones(3)])) == "OVERLOADED"
    assert server.received == ["ReduceStream"]


def test_a_stream_whose_first_message_is_over_a_lowered_limit_is_packed_again():
    with StandIn(limit_falls_to=50_000) as server, warpfold.Client(server.address) as client:
        client.reduce("sum", 1)
        assert client.reduce("dot", np.ones((30, 10_000)), np.ones(10_000)) == 1
    assert [one.request.y.HasField("streamed") for one in server.requests] == [False, True]


def test_linked_steps_run_again_without_the_one_that_passed_the_compute_limit():
    first = Step("sum", 1)
    slow = Step("sum", first)
    steps = [first, slow, Step("sum", slow), Step("sum", first)]
    answer = ["OK", "COMPUTE_LIMIT", "STEP_FAILED", "MESSAGE_TOO_LARGE"]
    with StandIn([answer]) as server, warpfold.Client(server.address) as client:
        outcomes = client.batch(steps, return_exceptions=True)
    assert server.received == ["Batch 4", "Reduce", "Reduce"]
    assert [getattr(one, "reason", one) for one in outcomes] == [1, *answer[1:3], 1]


def test_a_dask_task_leaves_an_overloaded_server_but_runs_once_past_the_compute_limit():
    def compute(*servers):
        addresses = [server.address for server in servers]
        return warpfold.dask.reduce("sum", da.ones(3), servers=addresses).compute(scheduler="sync")

    # The first answer is to Explain.
    with StandIn(["OK", "OVERLOADED"]) as first, StandIn() as second:
        assert compute(first, second) == 1
    assert second.received == ["Reduce"]
    with StandIn(["OK", "COMPUTE_LIMIT"]) as first, StandIn() as second:
        assert reason_of(compute, first, second) == "COMPUTE_LIMIT"
    assert (first.received, second.received) == (["Explain", "Reduce"], [])
    with StandIn(["OK", "OVERLOADED"]) as first, StandIn(["LOST"]) as second:
        assert reason_of(compute, first, second) == "OVERLOADED"
