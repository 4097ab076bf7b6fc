"""Binary search in sorted arrays, on the device."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from datafusion_cuda import _native
from datafusion_cuda.context import _options


def _columns(rows: Any) -> list[pa.Array]:
    """Returns the one column of an array, or those of a table."""
    if hasattr(rows, "iloc") and rows.ndim == 2:
        # pandas would give its index as one more column.
        rows = pa.Table.from_pandas(rows, preserve_index=False)
    elif not hasattr(rows, "__arrow_c_stream__"):
        rows = pa.array(rows)
    array = rows if isinstance(rows, pa.Array) else pa.chunked_array(rows).combine_chunks()
    return list(array.flatten()) if pa.types.is_struct(array.type) else [array]


class Haystack:
    """Sorted rows that stay on the device between searches.

    A null equals a null, and a NaN comes after every number. Needles are given as the rows are, and
    are cast to their types if no value changes.

    Args:
        rows: An array or a table, from pyarrow, pandas or Polars, or a NumPy array or a list.
        descending: Whether the rows descend, for all columns or for each.
        nulls_first: Whether nulls come first, for all columns or for each.
        device: As for `SessionContext`, except that a missing GPU is an error.
        memory_limit: As for `SessionContext`.

    Raises:
        ValueError: The rows are not sorted in that way.
    """

    def __init__(
        self,
        rows: Any,
        *,
        descending: bool | Sequence[bool] = False,
        nulls_first: bool | Sequence[bool] = True,
        device: str | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        columns = _columns(rows)

        def for_each(flags: bool | Sequence[bool]) -> Sequence[bool]:
            flags = [flags] * len(columns) if isinstance(flags, bool) else flags
            if len(flags) != len(columns):
                raise ValueError(f"{len(flags)} sort options are given for {len(columns)} columns")
            return flags

        keys = list(zip(columns, for_each(descending), for_each(nulls_first), strict=True))
        self._types = [column.type for column in columns]
        self._sorted = _native.Haystack(keys, _options(device=device, memory_limit=memory_limit))

    def lower_bound(self, needles: Any) -> pa.UInt32Array:
        """Returns, for each needle, the first place at which it could be inserted."""
        return self._sorted.lower_bound(self._cast(needles))

    def upper_bound(self, needles: Any) -> pa.UInt32Array:
        """Returns, for each needle, the last place at which it could be inserted."""
        return self._sorted.upper_bound(self._cast(needles))

    def contains(self, needles: Any) -> pa.BooleanArray:
        """Returns, for each needle, whether the haystack has it."""
        return self._sorted.contains(self._cast(needles))

    def _cast(self, needles: Any) -> list[pa.Array]:
        columns = _columns(needles)
        if len(columns) != len(self._types):
            raise ValueError(f"needles need {len(self._types)} columns, and not {len(columns)}")
        return [_exactly(column, own) for column, own in zip(columns, self._types, strict=True)]


def _exactly(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    cast = column.cast(data_type)
    if column.type != data_type and column.null_count < len(column):
        # Arrow's checked cast still rounds floats and drops the time of day. A NaN equals nothing.
        has_changed = pc.and_(
            pc.not_equal(cast.cast(column.type), column), pc.equal(column, column)
        )
        if has_changed.true_count:
            raise ValueError(f"needles of type {column.type} change when cast to {data_type}")
    return cast
