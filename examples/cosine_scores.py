"""Prints the rows of an embedding matrix that are most like each query, by cosine similarity.

The matrix is uploaded once. Each query then sends one vector, and gets back one score a row.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import warpfold
from safetensors_file import map_tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .safetensors file")
    parser.add_argument("tensor", help="the name of the matrix in it")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--queries", type=Path, help="a .npy file of one vector, or of one a row")
    source.add_argument("--rows", type=int, nargs="+", help="rows of the matrix to use as queries")
    parser.add_argument("--top", type=int, default=5)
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
                scores = client.reduce(
                    "cosine_similarity", embeddings, query, axes=1, out_dtype=np.float32
                )
                # A row of zeros scores NaN, which sorts last.
                for row in np.argsort(-scores, kind="stable")[: arguments.top]:
                    print(f"{number:5} {row:8} {scores[row]:9.6f}")
        finally:
            embeddings.drop()


if __name__ == "__main__":
    try:
        main()
    except (OSError, IndexError, ValueError, warpfold.Error) as error:
        sys.exit(f"cosine_scores: {error}")
