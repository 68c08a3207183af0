"""The Python client for Warpfold, a gRPC service that reduces tensors.

with warpfold.Client("127.0.0.1:50051") as client:
    low, high = client.reduce(["min", "max"], array, axes=1)
"""

import importlib
from typing import TYPE_CHECKING

from warpfold import aio
from warpfold._activations import Activations
from warpfold._blocking import Client, RunningState, Tensor
from warpfold._credentials import Tls
from warpfold._destinations import Add, Append, Discard, Running, Store, Write
from warpfold._errors import (
    AbortedError,
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from warpfold._quantiles import quantiles
from warpfold._search import Search
from warpfold._spec import Fold, Reduction
from warpfold._step import Shard, Step, Take, Then
from warpfold._torch import to_torch
from warpfold._warnings import WarpfoldWarning

__all__ = [
    "AbortedError",
    "Activations",
    "Add",
    "Append",
    "CancelledError",
    "Client",
    "DeadlineExceededError",
    "Discard",
    "Error",
    "FailedPreconditionError",
    "Fold",
    "InvalidArgumentError",
    "NotFoundError",
    "PermissionDeniedError",
    "Reduction",
    "ResourceExhaustedError",
    "Running",
    "RunningState",
    "Search",
    "Shard",
    "Step",
    "Store",
    "Take",
    "Tensor",
    "Then",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "WarpfoldWarning",
    "Write",
    "aio",
    "quantiles",
    "to_torch",
]

if TYPE_CHECKING:
    from warpfold import dask as dask
else:

    def __getattr__(name):
        # Dask is optional, and slow to import.
        if name == "dask":
            return importlib.import_module("warpfold.dask")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
