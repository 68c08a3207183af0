"""Times one namespace's small calls while another saturates the device and its own quota.

The greedy namespace is another process, of the lowest priority. It keeps more reductions going than
the device has streams, and keeps trying to pass its quota. A small call that fails, or a wrong
result, fails the run; a missed target does not.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import warpfold
from harness import PATIENCE, ROOT, Server

QUOTA = 256 << 20
TOKENS = f"greedy namespace=greedy resident={QUOTA}\nmodest namespace=modest\n"
TARGET = 3

# Long work leaves some streams free. Short work may take them all.
LOADS = {"long": slice(None), "short": slice(1 << 20)}


def greedy_call(client, x, load):
    return client.reduce("sum", x[LOADS[load]], map="sin(x)", report=True)[1]


def be_greedy(address, load, callers, loaded, over, answered):
    # It stands for another machine, so its own threads must not take the cores from the server.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    with warpfold.Client(address, token="greedy", retries=0) as client:
        x = client.tensor("x")

        def call():
            while not over.is_set():
                greedy_call(client, x, load)
                with answered.get_lock():
                    answered.value += 1
                loaded.set()

        with ThreadPoolExecutor(callers) as pool:
            calling = [pool.submit(call) for _ in range(callers)]
            while not over.wait(0.01):
                try:
                    client.put([1])
                except warpfold.ResourceExhaustedError:
                    continue
                raise AssertionError("the quota was passed")
            for one in calling:
                one.result()


def p99_of_small_calls(client, count):
    """In seconds, for each kind of call."""
    inline, resident = np.ones(1024, np.float32), client.put(np.ones(1 << 18, np.float32))
    calls = {
        "sum of 4 KiB, inline": lambda: client.reduce("sum", inline) == inline.size,
        "sum of 1 MiB, resident": lambda: client.reduce("sum", resident) == resident.size,
        "put of 4 KiB": lambda: client.put(inline, "small").size == inline.size,
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(count + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            assert call(), name
            times[name].append(time.perf_counter() - start)
    resident.drop()
    return {name: np.quantile(own[1:], 0.99) for name, own in times.items()}


def measure(address, load, arguments):
    with warpfold.Client(address, token="greedy") as greedy:
        x = greedy.tensor("x")
        launch = statistics.median(greedy_call(greedy, x, load).seconds.kernel for _ in range(5))
    spawn = multiprocessing.get_context("spawn")
    loaded, over, answered = spawn.Event(), spawn.Event(), spawn.Value("q")
    process = spawn.Process(
        target=be_greedy, args=(address, load, arguments.callers, loaded, over, answered)
    )
    with warpfold.Client(address, token="modest", retries=0) as modest:
        alone = p99_of_small_calls(modest, arguments.calls)
        process.start()
        try:
            assert loaded.wait(PATIENCE), "the load never began"
            beside = p99_of_small_calls(modest, arguments.calls)
        finally:
            over.set()
            process.join()
    assert process.exitcode == 0, "the greedy namespace failed"

    print(
        f"{arguments.callers} callers of {load} work, whose kernel takes {1e3 * launch:.1f} ms "
        f"alone, had {answered.value} answers"
    )
    for name in alone:
        met = beside[name] <= max(TARGET * alone[name], launch)
        print(
            f"  {name:23} p99 {1e3 * alone[name]:6.2f} ms alone, "
            f"{1e3 * beside[name]:6.2f} ms beside them: "
            f"{beside[name] / alone[name]:5.1f} times, {'met' if met else 'MISSED'}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the CMake build folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--callers", type=int, default=32, help="of the greedy namespace")
    parser.add_argument("--calls", type=int, default=1000, help="of each kind of small call")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tokens = Path(folder, "tokens")
        tokens.write_text(TOKENS)
        flags = ["--token-file", str(tokens)]
        server = Server(arguments.build, Path(folder, "log"), *flags, device=arguments.device)
        try:
            with warpfold.Client(server.address, token="greedy") as greedy:
                greedy.put(np.random.default_rng(1).random(QUOTA // 4, np.float32), "x")
            print(
                f"The target is a p99 within {TARGET} times that alone, or within one such kernel."
            )
            for load in LOADS:
                measure(server.address, load, arguments)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
