"""Prints how far each feature of each batch has drifted from all the batches before it.

A batch is a .npy file with a column for each feature. The history is a running state on the server,
with a histogram for each feature. It outlives this program, so a later run goes on from there;
`warpfold rm NAME` forgets it.

Drift is the greatest gap between the batch's cumulative distribution and the history's, at the
edges of the bins: 0 if they are alike, and 1 if they do not overlap. NaNs are left out.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import warpfold


def cumulative_shares(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each feature, the share of its values that lie below each edge."""
    bins, below = counts[:, :-3], counts[:, -3:-2]
    totals = counts[:, :-1].sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):  # A feature without values gives NaN.
        shares: NDArray[np.float64] = np.hstack([below, bins]).cumsum(axis=1) / totals
    return shares


def take_in(
    client: warpfold.Client, path: Path, history: str, binning: dict[str, Any]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Adds a batch to the history. Gives its counts, and those of the batches before it."""
    batch = np.load(path, mmap_mode="r")
    if getattr(batch, "ndim", None) != 2:
        raise ValueError(f"{path} does not hold a matrix")
    histogram = warpfold.Reduction("histogram", **binning)
    # The batch is sent once. Its state is then finished alone, and also folded into the history.
    state = warpfold.Step(histogram, batch, axes=0, partial=True, to=warpfold.Discard())
    alone = warpfold.Step(histogram, states=[state])
    together = warpfold.Step(histogram, states=[state], running=history)
    _, counts, totals = client.batch([state, alone, together])
    return counts, totals - counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", type=Path, nargs="+", help=".npy files of one type and width")
    parser.add_argument("--range", type=float, nargs=2, required=True, metavar=("LOW", "HIGH"))
    parser.add_argument("--bins", type=int, default=256)
    parser.add_argument("--history", default="drift", metavar="NAME", help="the running state")
    parser.add_argument("--server", help="by default $WARPFOLD_SERVER, or 127.0.0.1:50051")
    arguments = parser.parse_args()
    binning = {"bins": arguments.bins, "range": arguments.range}

    with warpfold.Client(arguments.server) as client:
        print("batch feature   drift     median     before")
        for number, path in enumerate(arguments.batches):
            counts, earlier = take_in(client, path, arguments.history, binning)
            drift = abs(cumulative_shares(counts) - cumulative_shares(earlier)).max(axis=1)
            now, before = warpfold.quantiles([counts, earlier], 0.5, **binning)
            for k in range(len(counts)):
                print(f"{number:5} {k:7} {drift[k]:7.4f} {now[k]:10.4g} {before[k]:10.4g}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, TypeError, ValueError, warpfold.Error) as error:
        sys.exit(f"feature_drift: {error}")
