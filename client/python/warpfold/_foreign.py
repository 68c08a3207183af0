"""Reads a caller's value, of whichever library, as an array and a mask of its missing elements.

No library is imported here. A caller who has one of its objects has imported it already.
"""

import array
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warpfold._dlpack import from_dlpack

Mask = NDArray[np.bool_]

_MOST_AXES = 32
_SCALARS = (int, float, complex, np.generic)
# NumPy reads these whole, and not as nested lists.
_FLAT_SEQUENCES = (str, bytes, bytearray, memoryview, range, array.array)


@dataclass(frozen=True)
class Elements:
    data: NDArray[Any]
    # True where an element is missing, in the shape of `data`. A NumPy masked array always has
    # one. Arrow, pandas and Polars have one only if they hold a null that is not read as NaN.
    mask: Mask | None = None

    def any_masked(self) -> bool:
        return self.mask is not None and bool(self.mask.any())

    def all_masked(self) -> bool:
        return self.mask is not None and self.mask.size > 0 and bool(self.mask.all())


def masked_all(shape: tuple[int, ...], dtype: DTypeLike) -> Elements:
    """Takes no memory."""
    return Elements(np.broadcast_to(np.zeros((), dtype), shape), np.broadcast_to(True, shape))


def read(value: Any, list_dtype: DTypeLike | None = None, *, mask_nulls: bool = False) -> Elements:
    """Copies nothing that is one array in memory. Python's numbers and lists get `list_dtype`.

    Without `mask_nulls`, a null among numbers is NaN, as in its library's own conversion to NumPy.
    """
    return _read(value, list_dtype, mask_nulls, _MOST_AXES)


def is_in_memory(value: Any) -> bool:
    """False for what is best read a slice at a time, such as an array of HDF5 or Zarr."""
    if not all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__")):
        return True
    is_column = _is_pandas_vector(value) or is_a(value, "polars", "Series")
    return is_column or isinstance(value, np.generic) or hasattr(value, "__dlpack__")


def _read(value: Any, list_dtype: DTypeLike | None, mask_nulls: bool, depth_left: int) -> Elements:
    if type(value) is np.ndarray:
        return Elements(value)
    if value is np.ma.masked:
        return masked_all((), bool)  # It is a float64, which must not decide the type of others.
    if isinstance(value, int):
        return Elements(np.asarray(value, list_dtype))
    if isinstance(value, Sequence) and not isinstance(value, _FLAT_SEQUENCES):
        return _read_list(value, list_dtype, mask_nulls, depth_left)
    if isinstance(value, np.ndarray | np.generic | float):
        return _read_numpy(value)
    if is_a(value, "pyarrow", "FixedShapeTensorArray"):
        # DLPack does not notice a null inside a tensor.
        if value.null_count or value.storage.flatten().null_count:
            raise TypeError("an Arrow array of tensors cannot have nulls; fill them first")
        return Elements(from_dlpack(value))
    if (columns := _columns(value)) is not None or _is_nullable_column(value):
        if not mask_nulls and (with_nans := np.asarray(value)).dtype != object:
            return Elements(with_nans)
        if columns is None:
            return _read_column(value)
        table = _read_list(columns, None, mask_nulls, depth_left)
        return Elements(table.data.T, None if table.mask is None else table.mask.T)
    if is_a(value, "torch.masked", "MaskedTensor"):
        return Elements(from_dlpack(value.get_data()), ~from_dlpack(value.get_mask()))
    if is_a(value, "dask.array", "Array"):
        from warpfold._lost_masks import guarded  # This imports Dask.

        # Its own conversion to NumPy drops the mask.
        computed = _read_numpy(guarded(value, masked=mask_nulls).compute())
        # What comes from np.ma.masked does not have the array's type.
        return masked_all(computed.data.shape, value.dtype) if computed.all_masked() else computed
    return Elements(from_dlpack(value)) if hasattr(value, "__dlpack__") else _read_numpy(value)


def is_a(value: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def _read_numpy(value: Any) -> Elements:
    # Unlike asarray, this keeps the mask of what a netCDF variable, say, converts itself to.
    converted = np.asanyarray(value)
    data, mask = np.asarray(converted), np.ma.getmask(converted)
    if mask is np.ma.nomask and not np.ma.isMaskedArray(converted):
        return Elements(data)
    return Elements(data, np.broadcast_to(mask, data.shape))


def _read_list(
    items: Sequence[Any], dtype: DTypeLike | None, mask_nulls: bool, depth_left: int
) -> Elements:
    if depth_left == 0:
        raise ValueError(f"these lists are nested more than {_MOST_AXES} deep")
    if _is_plain(items, depth_left):
        return Elements(np.asarray(items, dtype))
    parts = [_read(item, dtype, mask_nulls, depth_left - 1) for item in items]
    data = np.asarray([part.data for part in parts], dtype)
    if all(part.mask is None for part in parts):
        return Elements(data)
    mask = np.zeros(data.shape, bool)
    for position, part in enumerate(parts):
        if part.mask is not None:
            mask[position] = part.mask
    return Elements(data, mask)


def _is_plain(items: Sequence[Any], depth_left: int) -> bool:
    """Whether nested lists hold only numbers and plain arrays, so that NumPy can read them.

    It looks at a whole level at a time, which is several times as fast as a call for each list.
    """
    first: Any = items
    depth = 0
    while isinstance(first, list | tuple) and first and depth < depth_left:
        first, depth = first[0], depth + 1
    if isinstance(first, list | tuple) and first:
        return False
    level = items
    for _ in range(depth - 1):
        if not set(map(type, level)) <= {list, tuple}:
            return False
        level = list(itertools.chain.from_iterable(level))
    return all(kind is np.ndarray or issubclass(kind, _SCALARS) for kind in set(map(type, level)))


def _columns(value: Any) -> list[Any] | None:
    """Those of a table that may hold nulls. It is read as a matrix, with a row for each row."""
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return list(value.columns) or None
    if is_a(value, "polars", "DataFrame"):
        return list(value.get_columns()) or None
    if is_a(value, "pandas", "DataFrame") and any(map(_pandas_has_nulls, value.dtypes)):
        return [column for _, column in value.items()]
    return None


def _is_pandas_vector(value: Any) -> bool:
    is_array = is_a(value, "pandas.api.extensions", "ExtensionArray")
    return is_array or is_a(value, "pandas", "Series", "Index")


def _pandas_has_nulls(dtype: Any) -> bool:
    """In a column of any other type, NaN is a value like the others."""
    return getattr(dtype, "na_value", None) is sys.modules["pandas"].NA or dtype.name == "category"


def _is_nullable_column(value: Any) -> bool:
    if _is_pandas_vector(value):
        return _pandas_has_nulls(value.dtype)
    return is_a(value, "pyarrow", "Array", "ChunkedArray") or is_a(value, "polars", "Series")


def _read_column(value: Any) -> Elements:
    """Masks its nulls."""
    if _is_pandas_vector(value):
        mask = np.asarray(value.isna())
        present = value[~mask] if mask.any() else value
    else:
        mask = np.asarray(value.is_null())
        present = value.filter(~mask) if mask.any() else value
    values = np.asarray(present)
    if not mask.any():
        return Elements(values)
    data = np.zeros((len(mask), *values.shape[1:]), values.dtype)
    data[~mask] = values
    return Elements(data, np.broadcast_to(mask, data.shape[::-1]).T)
