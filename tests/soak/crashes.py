"""Kills a server with SIGKILL while callers change persistent tensors, and checks each restart.

Each caller keeps its own copy of its tensors, in NumPy. After a restart the server must have all of
them as they were after the last call that was answered, or all as the call in flight would have
left them. The calls follow from the seed; where the kill finds them also depends on timing.
"""

import argparse
import collections
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from watched_server import PATIENCE, serve

import warpfold

CALLERS = 4
WIDTH = 64
CAPACITY = 8192  # Rows, of 512 bytes. The larger values are streamed, and their logs compacted.
OPS = ["sum", "max", "count"]


class Caller:
    """Its model has the elements of each tensor, and the results of its running state."""

    def __init__(self, number, seed):
        self._seed = [seed, number]
        self._prefix = f"{number}/"
        self._model = {}
        self._versions = {}
        self._in_flight = None  # The kind of call, and the model after it.
        self.outcomes = collections.Counter[str]()

    def check(self, client):
        handles = {one.name.removeprefix(self._prefix): one for one in client.list(self._prefix)}
        found = {name: one.numpy() for name, one in handles.items() if name != "seen"}
        if "seen" in handles:
            found["seen"] = np.array(client.running(self._prefix + "seen").read())
        versions = {name: one.version for name, one in handles.items()}

        if versions == self._versions:
            outcome = "lost"
        else:
            assert self._in_flight, f"{versions} are not the acknowledged {self._versions}"
            outcome, self._model = "kept", self._in_flight[1]
        assert found.keys() == self._model.keys(), (found.keys(), self._model.keys())
        for name, elements in found.items():
            assert np.array_equal(elements, self._model[name]), f"{self._prefix}{name} is wrong"
        if self._in_flight:
            self.outcomes[f"in flight: {self._in_flight[0]}"] += 1
            self.outcomes[f"in flight and {outcome}"] += 1
        self._versions, self._in_flight = versions, None

    def call_until_killed(self, client, round_number, answered):
        rng = np.random.default_rng([*self._seed, round_number])
        while True:
            try:
                kind, changes, call = self._choose(client, rng)
                merged = self._model | changes
                after = {name: value for name, value in merged.items() if value is not None}
                self._in_flight = kind, after
                versions = self._versions | call()
            except warpfold.UnavailableError:
                return
            self._model, self._in_flight = after, None
            self._versions = {name: versions[name] for name in after}
            self.outcomes["acknowledged"] += 1
            answered.release()

    def _choose(self, client, rng):
        """Gives a kind of call, the tensors after it, and a function that gives their versions."""
        name = rng.choice(["a", "b"]).item()
        present = self._model.get(name)
        rows = rng.integers(-1000, 1000, (rng.choice([1, 3, 40, 1000, 3000]), WIDTH))
        kinds = ["put", "write", "write", "add", "append", "append", "feed", "feed", "drop"]
        kind = rng.choice(kinds).item()
        if present is None or kind == "put" or len(present) + len(rows) > CAPACITY:
            options = {"capacity": CAPACITY, "persist": True}
            return (
                "put",
                {name: rows},
                lambda: {name: client.put(rows, self._prefix + name, **options).version},
            )

        tensor = client.tensor(self._prefix + name)
        if kind == "drop":
            return kind, {name: None}, lambda: tensor.drop() or {}
        if kind == "append":
            longer = np.concatenate([present, rows])
            return kind, {name: longer}, lambda: {name: tensor.append(rows)}
        if kind == "feed":
            return kind, *self._feed(client, name, tensor, rows)

        start = rng.integers(len(present))
        view = (
            np.s_[:, rng.integers(WIDTH)]
            if rng.random() < 0.3
            else np.s_[start : start + len(rows)]
        )
        changed = present.copy()
        value = rng.integers(-1000, 1000, changed[view].shape)
        changed[view] = value + (changed[view] if kind == "add" else 0)
        return kind, {name: changed}, lambda: {name: getattr(tensor[view], kind)(value)}

    def _feed(self, client, name, tensor, rows):
        """One call that feeds the running state, and writes its sums to a tensor's first row."""
        total, most, count = self._model.get("seen", [0, -1000, np.zeros(WIDTH, int)])
        seen = np.array([total + rows.sum(0), np.maximum(most, rows.max(0)), count + len(rows)])
        changed = self._model[name].copy()
        changed[0] = seen[0]

        def call():
            running = warpfold.Running(self._prefix + "seen", persist=True)
            to = [warpfold.Write(tensor[0]), warpfold.Discard(), warpfold.Discard()]
            client.reduce(OPS, rows, axes=0, running=running, to=to)
            return {one: client.tensor(self._prefix + one).version for one in (name, "seen")}

        return {name: changed, "seen": seen}, call


def run_round(server, callers, number, rng):
    answered = threading.Semaphore(0)
    with (
        warpfold.Client(server.address, retries=0, timeout=PATIENCE) as client,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        running = [pool.submit(one.call_until_killed, client, number, answered) for one in callers]
        for _ in range(rng.integers(1, 100)):
            while not answered.acquire(timeout=0.1) and not any(one.done() for one in running):
                pass
        time.sleep(rng.uniform(0, 0.01))
        server.stop(signal.SIGKILL)
        for one in running:
            one.result()
    server.start()
    assert server.gauge("state_damaged_files") == 0
    with warpfold.Client(server.address, timeout=PATIENCE) as client:
        for one in callers:
            one.check(client)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    callers = [Caller(number, arguments.seed) for number in range(CALLERS)]
    rng = np.random.default_rng(arguments.seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(arguments.server, ["--state-dir", folder]) as server,
    ):
        for number in range(arguments.rounds):
            run_round(server, callers, number, rng)
        files = len(list(Path(folder, "tensors").glob("*.safetensors")))
        assert files == server.gauge("persistent_tensors"), "the restart left garbage"
    outcomes = sum((one.outcomes for one in callers), collections.Counter[str]())
    assert outcomes["in flight and lost"] + outcomes["in flight and kept"] > 0, "no kill met a call"
    print(f"{arguments.rounds} rounds lost no acknowledged change, and tore no tensor")
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:8} {outcome}")


if __name__ == "__main__":
    main()
