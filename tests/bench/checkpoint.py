"""Times `warpfold inspect` of a real checkpoint beside a PyTorch script, and checks its figures.

    python tests/bench/checkpoint.py build/bin [--model openai-community/gpt2] [--rounds 5]

It needs torch, safetensors and huggingface_hub, and room in $TMPDIR for five copies of the model.
The exit status is 1 if a figure is wrong. Times and memory are only reported.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

# What one would write by hand. It takes the short way for a tensor that is all finite.
PYTORCH_SCRIPT = """
import json, sys, time
import torch
from safetensors.torch import load_file

start, rows = time.perf_counter(), {}
for name, x in (item for path in sys.argv[1:] for item in load_file(path).items()):
    row = rows[name] = {"nan": 0, "inf": 0, "zeros": x.numel() - int(x.count_nonzero())}
    low, high = x.aminmax()
    if not (low.isfinite() and high.isfinite()):
        row |= {"nan": int(x.isnan().sum()), "inf": int(x.isinf().sum())}
        x = x[x.isfinite()]
        low, high = x.aminmax()
    std, mean = torch.std_mean(x.double(), correction=0)
    row |= {"min": low.item(), "max": high.item(), "mean": mean.item(), "std": std.item()}
print(json.dumps({"rows": rows, "seconds": time.perf_counter() - start}))
"""

# A child's peak memory starts from its parent's, so this small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Run:
    output: dict
    seconds: float
    mebibytes: float


def run(*command: str | Path) -> Run:
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *command], text=True)
    output, measures = printed.splitlines()
    seconds, kibibytes = map(float, measures.split())
    return Run(json.loads(output), seconds, kibibytes / 1024)


@contextmanager
def serving(programs: Path, folder: Path) -> Iterator[list[str | Path]]:
    """Gives the start of a command for a new server, which has compiled nothing."""
    address = f"unix:{folder}/server.sock"
    flags = ["--listen", address, "--device=cpu", "--metrics-listen=off"]
    command: list[str | Path] = [programs / "warpfold", "--server", address]
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen([programs / "warpfold-server", *flags], stderr=output) as server,
    ):
        try:
            while subprocess.run([*command, "health"], capture_output=True, check=False).returncode:
                if server.poll() is not None:
                    sys.exit(log.read_text())
            yield command
        finally:
            server.terminate()


def save_shards(folder: Path, shards: list[dict[str, torch.Tensor]]) -> list[Path]:
    folder.mkdir()
    paths = [folder / f"model-{k + 1}-of-{len(shards)}.safetensors" for k in range(len(shards))]
    weight_map: dict[str, str] = {}
    for path, shard in zip(paths, shards, strict=True):
        save_file(shard, path)
        weight_map |= dict.fromkeys(shard, path.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return paths


def worst_error(ours: dict, theirs: dict) -> float:
    """In a mean or a deviation, as a share of the tensor's scale. All else must be equal."""
    rows = {row["name"]: row for row in ours["tensors"]}
    if rows.keys() != theirs["rows"].keys():
        return math.inf
    worst = 0.0
    for name, expected in theirs["rows"].items():
        if any(rows[name][key] != expected[key] for key in ("nan", "inf", "zeros", "min", "max")):
            return math.inf
        scale = math.hypot(expected["mean"], expected["std"]) or 1
        worst = max(worst, *(abs(rows[name][k] - expected[k]) / scale for k in ("mean", "std")))
    return worst


def compare(programs: Path, scratch: Path, model: Path, files: list[Path], rounds: int) -> bool:
    """The contenders take turns, so that any other load falls on all of them."""
    cold, warm, pytorch = [], [], []
    for _ in range(rounds):
        with serving(programs, scratch) as warpfold:
            cold.append(run(*warpfold, "inspect", model, "--json"))
            warm.append(run(*warpfold, "inspect", model, "--json"))
        pytorch.append(run(sys.executable, "-c", PYTORCH_SCRIPT, *files))
    unimported = [Run({}, one.output["seconds"], one.mebibytes) for one in pytorch]
    baseline = statistics.median(one.seconds for one in pytorch)
    for label, runs in {
        "warpfold, on a new server": cold,
        "warpfold, again": warm,
        "PyTorch": pytorch,
        "PyTorch, less its imports": unimported,
    }.items():
        seconds = statistics.median(one.seconds for one in runs)
        peak = max(one.mebibytes for one in runs)
        print(f"  {label:26} {seconds:6.2f} s {seconds / baseline:6.2f} of PyTorch {peak:6.0f} MiB")
    error = worst_error(cold[0].output, pytorch[0].output)
    print(f"  worst error {error:.1e}", flush=True)
    return error < 1e-12


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=Path, help="the folder of warpfold and warpfold-server")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    whole = Path(hf_hub_download(arguments.model, "model.safetensors"))
    tensors = load_file(whole)
    items = list(tensors.items())
    torch.manual_seed(1)
    cases = {
        "in 5 shards": [dict(items[k::5]) for k in range(5)],
        "4 times over": [{f"{k}.{name}": x for name, x in items} for k in range(4)],
        "10,000 small tensors": [{f"t{k}": torch.randn(64 + k % 961) for k in range(10_000)}],
    }
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print(arguments.model, flush=True)
        right = compare(arguments.programs, scratch, whole, [whole], arguments.rounds)
        for label, shards in cases.items():
            print(label, flush=True)
            files = save_shards(scratch / label, shards)
            right &= compare(arguments.programs, scratch, scratch / label, files, arguments.rounds)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
