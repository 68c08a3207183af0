"""Prints statistics of each column of a matrix in a .npy file, which may be larger than memory.

The file is read once, and neither this process nor the server holds more than a few blocks of it.
NaNs are left out, so `count` is the number of other values.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import warpfold

STATISTICS = ["count", "min", "max", "mean", "std"]
BLOCK_BYTES = 16 << 20


def blocks(path: Path) -> Iterator[NDArray[Any]]:
    matrix = np.load(path, mmap_mode="r")
    if getattr(matrix, "ndim", None) != 2 or matrix.size == 0:
        raise ValueError(f"{path} does not hold a matrix with rows and columns")
    rows = max(1, BLOCK_BYTES // matrix[0].nbytes)
    for start in range(0, len(matrix), rows):
        # With one mapping for all, the pages already sent would count as this process's memory.
        yield np.load(path, mmap_mode="r")[start : start + rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--server", help="by default $WARPFOLD_SERVER, or 127.0.0.1:50051")
    arguments = parser.parse_args()

    with warpfold.Client(arguments.server) as client:
        results = client.reduce(
            STATISTICS, blocks(arguments.file), axes=0, skip_nan=True, out_dtype=np.float64
        )

    print("column", *(f"{name:>16}" for name in STATISTICS))
    for column, values in enumerate(zip(*results, strict=True)):
        print(f"{column:6}", *(f"{value:16.10g}" for value in values))


if __name__ == "__main__":
    try:
        main()
    except (OSError, TypeError, ValueError, warpfold.Error) as error:
        sys.exit(f"column_statistics: {error}")
