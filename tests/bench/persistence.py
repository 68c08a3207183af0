"""Times persistent tensors beside the plain operations that bound them.

The contestants take turns, and a ratio is the median of the rounds' ratios. Files are dropped from
the page cache before they are loaded or copied. A wrong result fails the run; a missed target
does not.
"""

import argparse
import contextlib
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import warpfold
from harness import ROOT, Server

SMALL_ROWS, LARGE_ROWS = 10_000, 1_000_000
APPENDS = 3000  # Enough for the smaller tensor's log to be compacted more than once.
MANY_TENSORS = 10_000


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def ratio(numerators, denominators):
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def evict(folder):
    for file in folder.rglob("*"):
        descriptor = os.open(file, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def synced_copy(source, target):
    shutil.copyfile(source, target)
    with target.open("rb") as file:
        os.fsync(file.fileno())


class Bench:
    def __init__(self, arguments, scratch):
        self._arguments = arguments
        self._scratch = scratch
        self._state = scratch / "state"

    @contextlib.contextmanager
    def _serve(self):
        log, flags = self._scratch / "log", ["--state-dir", str(self._state)]
        server = Server(self._arguments.build, log, *flags, device=self._arguments.device)
        self._address = server.address
        self._load_seconds = float(re.findall(r"loaded .* seconds=(\S+)", log.read_text())[0])
        try:
            with warpfold.Client(server.address) as client:
                yield client
        finally:
            server.kill()

    def _upload(self, file, *flags):
        """By the command-line client, which sends faster than Python does."""
        program = self._arguments.build / "bin/warpfold"
        command = [program, "--server", self._address, "put", file, "x", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def large(self):
        x = np.random.default_rng(1).integers(0, 1 << 30, self._arguments.bytes // 4, np.int32)
        source, copy = self._scratch / "x.npy", self._scratch / "copy"
        np.save(source, x)
        os.sync()
        names = ["synced copy", "plain upload", "persistent put", "cold synced copy", "cold load"]
        times: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(self._arguments.rounds):
            times["synced copy"].append(seconds(synced_copy, source, copy))
            copy.unlink()
            with self._serve():
                times["plain upload"].append(seconds(self._upload, source))
            with self._serve():
                times["persistent put"].append(seconds(self._upload, source, "--persist"))
            evict(self._state)
            (file,) = self._state.glob("tensors/*")
            times["cold synced copy"].append(seconds(synced_copy, file, copy))
            copy.unlink()
            evict(self._state)
            with self._serve() as client:
                times["cold load"].append(self._load_seconds)
                assert client.reduce("sum", client.tensor("x")) == x.sum()
                client.tensor("x").drop()

        print(f"{x.nbytes / 2**30:.2f} GiB")
        for name, own in times.items():
            print(f"  {name:18} {statistics.median(own):7.3f} s, {min(own):.3f} to {max(own):.3f}")
        for name, copied in (("persistent put", "synced copy"), ("cold load", "cold synced copy")):
            bound = max(copied, "plain upload", key=lambda one: statistics.median(times[one]))
            print(
                f"  {name}: {ratio(times[bound], times[name]):.2f} of the speed of a {bound}; "
                "the target is 0.7"
            )

    def appends(self):
        row = np.ones(128, np.float32)
        with self._serve() as client:
            tensors = [
                client.put(
                    np.zeros((rows, len(row)), row.dtype), capacity=rows + APPENDS, persist=True
                )
                for rows in (SMALL_ROWS, LARGE_ROWS)
            ]
            times = np.array(
                [[seconds(one.append, row) for one in tensors] for _ in range(APPENDS)]
            )
            for tensor in tensors:
                assert client.reduce("sum", tensor) == APPENDS * len(row)
                tensor.drop()
        print(f"{APPENDS} appends of a row of {row.nbytes} bytes")
        for rows, own in zip((SMALL_ROWS, LARGE_ROWS), 1e3 * times.T, strict=True):
            p99 = np.quantile(own, 0.99)
            print(f"  at {rows:9,} rows: mean {own.mean():.3f} ms, p99 {p99:.3f} ms")
        smaller, larger = times.mean(axis=0)
        print(f"  the larger takes {larger / smaller:.2f} times as long; the target is 1")

    def reductions(self):
        print("a sum of a persistent tensor, in times that of a plain one; the target is 1")
        with self._serve() as client:
            for size, rounds in ((1 << 10, 2000), (1 << 26, 50)):
                x = np.ones(size, np.float32)
                tensors = [client.put(x, persist=persist) for persist in (True, False)]
                assert all(client.reduce("sum", one) == size for one in tensors)
                times = [
                    [seconds(client.reduce, "sum", one) for one in tensors] for _ in range(rounds)
                ]
                print(f"  {x.nbytes:11,} bytes: {ratio(*zip(*times, strict=True)):.2f}")
                for tensor in tensors:
                    tensor.drop()

    def many(self):
        x = np.ones(1024, np.float32)
        with self._serve() as client, ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda k: client.put(x, f"{k}", persist=True), range(MANY_TENSORS)))
        evict(self._state)
        start = time.perf_counter()
        with self._serve() as client:
            ready = time.perf_counter() - start
            assert len(client.list()) == MANY_TENSORS
        shutil.rmtree(self._state)
        print(f"{MANY_TENSORS:,} tensors of {x.nbytes} bytes")
        print(f"  the server is ready {ready:.2f} s after it starts; the target is under 5 s")


def main():
    parts = ["large", "appends", "reductions", "many"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the CMake build folder")
    parser.add_argument(
        "--folder", type=Path, help="on the disk to measure; by default the build's"
    )
    parser.add_argument("--bytes", type=int, default=1 << 30)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder or arguments.build) as scratch:
        for part in arguments.only or parts:
            getattr(Bench(arguments, Path(scratch)), part)()


if __name__ == "__main__":
    main()
