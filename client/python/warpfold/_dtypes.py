"""NumPy's element types and the API's."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from warpfold.v1 import tensor_pb2 as pb

_TO_NUMPY: dict[pb.Dtype, np.dtype[Any]] = {
    pb.DTYPE_BOOL: np.dtype("?"),
    pb.DTYPE_I8: np.dtype("i1"),
    pb.DTYPE_I16: np.dtype("<i2"),
    pb.DTYPE_I32: np.dtype("<i4"),
    pb.DTYPE_I64: np.dtype("<i8"),
    pb.DTYPE_U8: np.dtype("u1"),
    pb.DTYPE_U16: np.dtype("<u2"),
    pb.DTYPE_U32: np.dtype("<u4"),
    pb.DTYPE_U64: np.dtype("<u8"),
    pb.DTYPE_F16: np.dtype("<f2"),
    pb.DTYPE_BF16: np.dtype(ml_dtypes.bfloat16),
    pb.DTYPE_F32: np.dtype("<f4"),
    pb.DTYPE_F64: np.dtype("<f8"),
    pb.DTYPE_C64: np.dtype("<c8"),
    pb.DTYPE_C128: np.dtype("<c16"),
    pb.DTYPE_F8E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    pb.DTYPE_F8E5M2: np.dtype(ml_dtypes.float8_e5m2),
}
_FROM_NUMPY = {dtype: code for code, dtype in _TO_NUMPY.items()}
_FROM_NAME = {pb.Dtype.Name(code).removeprefix("DTYPE_").lower(): code for code in _TO_NUMPY}


def to_numpy(code: pb.Dtype) -> np.dtype[Any]:
    """The little-endian type that the API's bytes have."""
    return _TO_NUMPY[code]


def from_numpy(dtype: DTypeLike) -> pb.Dtype:
    """Takes either byte order."""
    given = np.dtype(dtype)
    code = _FROM_NUMPY.get(given.newbyteorder("<") if given.byteorder == ">" else given)
    if code is None:
        known = ", ".join(map(str, _FROM_NUMPY))
        raise TypeError(f"Warpfold has no element type {given}; it has {known}")
    return code


def from_name(name: str) -> pb.Dtype:
    """Takes Warpfold's names, which are not NumPy's: "i8" has 8 bits here and 8 bytes there."""
    if name not in _FROM_NAME:
        raise ValueError(f"{name!r} is not one of the types {', '.join(_FROM_NAME)}")
    return _FROM_NAME[name]


def kind_rank(dtype: np.dtype[Any]) -> int:
    """Orders bool, integer, float and complex. To NumPy, ml_dtypes' floats are of no kind."""
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(dtype.kind, 2)
