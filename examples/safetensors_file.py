"""Maps the tensors of a .safetensors file, so that none is read before it is used."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

DTYPES: dict[str, DTypeLike] = {
    "BOOL": "?",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
}


def map_tensors(path: Path) -> dict[str, NDArray[Any]]:
    """The file is a 64-bit length, a JSON header of that length, and then the tensors' bytes."""
    file = np.memmap(path, np.uint8, mode="r")
    start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    if start > file.size:
        raise ValueError(f"{path} is not a .safetensors file")
    header = json.loads(file[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        if end > file.size:
            raise ValueError(f"{path} is cut short, within {name!r}")
        if entry["dtype"] not in DTYPES:
            raise ValueError(f"{name!r} has the unsupported type {entry['dtype']}")
        tensors[name] = file[begin:end].view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return tensors
