"""Prints the rows of an embedding matrix that are most like each query, by cosine similarity.

The matrix is uploaded once. Each query is then one round trip, which sends a vector and gets back
only the nearest rows and their scores.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import warpfold
from safetensors_file import map_tensors


def nearest(
    client: warpfold.Client, embeddings: warpfold.Tensor, query: NDArray[Any], k: int
) -> list[tuple[int, float]]:
    """Up to `k` rows with their scores, best first."""
    # The scores of all the rows feed the next step, and never leave the server.
    scores = warpfold.Step(
        "cosine_similarity", embeddings, query, axes=1, out_dtype=np.float32, to=warpfold.Discard()
    )
    # A row of zeros scores NaN, which would rank first.
    best = warpfold.Step(["argtopk", "topk"], scores, k=k, skip_nan=True)
    _, (rows, values) = client.batch([scores, best])
    return [(row, score) for row, score in zip(rows, values, strict=True) if row >= 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .safetensors file")
    parser.add_argument("tensor", help="the name of the matrix in it")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--queries", type=Path, help="a .npy file of one vector, or of one a row")
    source.add_argument("--rows", type=int, nargs="+", help="rows of the matrix to use as queries")
    parser.add_argument("--top", type=int, default=10, help="how many rows, up to 1,024")
    parser.add_argument("--server", help="by default $WARPFOLD_SERVER, or 127.0.0.1:50051")
    arguments = parser.parse_args()

    matrix = map_tensors(arguments.checkpoint).get(arguments.tensor)
    if matrix is None or matrix.ndim != 2:
        raise ValueError(f"{arguments.checkpoint} has no matrix named {arguments.tensor!r}")
    queries = matrix[arguments.rows] if arguments.rows else np.load(arguments.queries)

    with warpfold.Client(arguments.server) as client:
        # The time to live frees the server's memory even if this process is killed.
        embeddings = client.put(matrix, ttl=3600)
        try:
            print("query      row     score")
            for number, query in enumerate(np.atleast_2d(queries)):
                for row, score in nearest(client, embeddings, query, arguments.top):
                    print(f"{number:5} {row:8} {score:9.6f}")
        finally:
            embeddings.drop()


if __name__ == "__main__":
    try:
        main()
    except (OSError, IndexError, ValueError, warpfold.Error) as error:
        sys.exit(f"cosine_scores: {error}")
