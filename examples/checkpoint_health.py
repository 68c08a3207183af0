"""Prints the NaN count, max_abs, mean and std of every tensor of a .safetensors checkpoint.

The last three leave NaNs out. The exit status is 1 if any tensor has a NaN or an infinity.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np

import warpfold
from safetensors_file import map_tensors

# In f64, or a bf16 tensor's statistics would be rounded to its own three digits.
STATISTICS = [
    warpfold.Reduction("count", where="isnan(x)"),
    warpfold.Reduction("max_abs", skip_nan=True, out_dtype=np.float64, initial=0),
    warpfold.Reduction("mean", skip_nan=True, out_dtype=np.float64),
    warpfold.Reduction("std", skip_nan=True, out_dtype=np.float64),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--server", help="by default $WARPFOLD_SERVER, or 127.0.0.1:50051")
    arguments = parser.parse_args()

    tensors = map_tensors(arguments.checkpoint)
    # Small tensors share a round trip, and large ones are streamed from the file.
    with warpfold.Client(arguments.server) as client:
        results = client.batch(warpfold.Step(STATISTICS, tensor) for tensor in tensors.values())

    print(f"{'nans':>10} {'max_abs':>13} {'mean':>13} {'std':>13}  tensor")
    for (name, tensor), (nans, max_abs, mean, std) in zip(tensors.items(), results, strict=True):
        what = f"{name!r} {tensor.dtype}{list(tensor.shape)}"
        print(f"{nans:10} {max_abs:13.6g} {mean:13.6g} {std:13.6g}  {what}")
    return int(any(nans or math.isinf(max_abs) for nans, max_abs, _, _ in results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError, warpfold.Error) as error:
        sys.exit(f"checkpoint_health: {error}")
