"""Runs ../retry_cases.yaml, which explains its own form, with every client."""

import asyncio
import contextlib
import inspect
import json
import subprocess

import numpy as np
import pytest
import yaml

import warpfold
from harness import PATIENCE, ROOT
from stand_in import StandIn
from warpfold import Running, Step, Store
from warpfold.v1 import store_pb2

CASES = yaml.safe_load((ROOT / "tests/client/retry_cases.yaml").read_text())


def arguments_of(client, request, earlier_steps=()):
    """The input and the options of a sum."""
    if "uses" in request:
        x = earlier_steps[request["uses"]]
    elif "resident" in request:
        x = client._handle(store_pb2.TensorInfo(name=request["resident"]))
    else:
        x = np.zeros(size, np.uint8) if (size := request.get("bytes", 8)) else None
    options = {}
    if_version = request.get("if_version")
    if "store" in request:
        options["to"] = Store(request["store"], if_version=if_version)
    if "running" in request:
        reset, ttl = request.get("reset", False), request.get("ttl")
        options["running"] = Running(
            request["running"], reset=reset, ttl=ttl, if_version=if_version
        )
    return x, options


def make_call(client, case):
    if "reduce" in case:
        x, options = arguments_of(client, case["reduce"])
        return client.reduce("sum", x, **options)
    if "put" in case:
        x, options = arguments_of(client, case["put"])
        return client.put(x, options["to"].name, if_version=options["to"].if_version)
    steps = []
    for request in case["batch"]:
        x, options = arguments_of(client, request, steps)
        steps.append(Step("sum", x, **options))
    return client.batch(steps, return_exceptions=True)


def describe(outcome):
    if not isinstance(outcome, warpfold.Error):
        return "OK"
    # Python shows a reason that it does not know, but C++ has no value for one.
    return outcome.code.name if outcome.reason in (None, "NEW_REASON") else outcome.reason


async def run_in_python(client, case):
    async def finished(value):
        return await value if inspect.isawaitable(value) else value

    try:
        if "limit_falls_to" in case:
            await finished(client.batch([Step("sum", 1)]))  # The client learns the old limit.
        outcome = await finished(make_call(client, case))
    except warpfold.Error as error:
        outcome = error
    finally:
        await finished(client.close())
    return [describe(one) for one in (outcome if "batch" in case else [outcome])]


def blocking(build, addresses, case):
    return asyncio.run(run_in_python(warpfold.Client(addresses, retries=2), case))


def aio(build, addresses, case):
    return asyncio.run(run_in_python(warpfold.aio.Client(addresses, retries=2), case))


def cpp(build, addresses, case):
    command = [build / "bin" / "client_case_driver", ",".join(addresses), json.dumps(case)]
    return subprocess.check_output(command, text=True, timeout=PATIENCE).split()


@pytest.mark.parametrize("run", [blocking, aio, cpp])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_client_sends_what_the_table_says(build, run, case):
    server = StandIn(case.get("answers", ()), limit_falls_to=case.get("limit_falls_to"))
    servers = [server, *(server.replica(n + 1) for n in range(case.get("replicas", 0)))]
    with contextlib.ExitStack() as stack:
        outcomes = run(build, [stack.enter_context(one).address for one in servers], case)
    expected = case["outcome"] if "batch" in case else [case["outcome"]]
    assert (server.received, outcomes) == (case["received"], expected)
