"""Results as PyTorch's tensors. PyTorch is optional, and is imported only on request."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def to_torch(array: ArrayLike) -> Any:
    """A CPU tensor of the same type, which shares the array's memory where PyTorch can.

    Unlike torch.from_numpy, it takes scalars, bfloat16 and the 8-bit floats.
    """
    import torch

    given = np.asarray(array)
    if not given.flags.writeable or any(stride < 0 for stride in given.strides):
        given = given.copy()
    if given.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(given)
    # Both libraries have the same names for these types.
    bits = torch.from_numpy(given.view(f"i{given.itemsize}"))
    return bits.view(getattr(torch, given.dtype.name))
