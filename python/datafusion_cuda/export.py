"""Results that stay on the device, for other libraries to read through DLPack or Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from datafusion_cuda import _native

if TYPE_CHECKING:
    from numpy.typing import NDArray

# DLPack's device type and ordinal for the CPU's memory.
_CPU = (1, 0)


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class DeviceTensor:
    """A row-major vector or matrix in device memory, for `torch.from_dlpack` and its like.

    All that it is exported to share its memory, which stays valid for as long as any of them lives.
    """

    def __init__(self, tensor: _native.Tensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and for a matrix that of columns."""
        return tuple(self._tensor.shape())

    @property
    def dtype(self) -> pa.DataType:
        """The type of the elements."""
        return self._tensor.data_type()

    def to_numpy(self) -> NDArray[Any]:
        """Copies the elements to the host."""
        elements = self._tensor.to_array().to_numpy(zero_copy_only=False, writable=True)
        shaped: NDArray[Any] = elements.reshape(self.shape)
        return shaped

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Has the consumer's stream wait until the tensor is written, and returns its capsule."""
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        if wanted == own and not copy:
            return self._tensor.dlpack_capsule(stream, (max_version or (0, 0))[0] >= 1)
        if wanted == _CPU and copy is not False:
            # NumPy flags a tensor as `IS_COPIED` only if it makes the last copy itself.
            elements = self._tensor.to_array().to_numpy(zero_copy_only=False)
            return elements.reshape(self.shape).__dlpack__(max_version=max_version, copy=True)
        raise BufferError(
            f"a tensor on DLPack device {own} is shared there, or copied to the CPU. "
            "For anything else, take it as it is and have the consumer copy it"
        )

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self.shape}, dtype={self.dtype})"


class DeviceTable:
    """A query's result in device memory, from `DataFrame.to_device`. It needs no session.

    Each export is a copy within the device, which outlives the table. Both count against the memory
    limit for as long as they live, and an export that has no room raises `MemoryError`.
    """

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    @property
    def num_rows(self) -> int:
        """The number of rows."""
        return self._table.num_rows()

    @property
    def schema(self) -> pa.Schema:
        """The names and the types of the columns."""
        return self._table.schema()

    def column(self, name: str, *, fill: float | None = None) -> DeviceTensor:
        """Returns a column of numbers or booleans as a vector. A fixed-size list gives a matrix.

        A null raises `ValueError`, unless `fill` gives a value to put in its place.
        """
        return DeviceTensor(self._filled(fill).column(name))

    def matrix(
        self,
        columns: str | Sequence[str] | None = None,
        dtype: str | pa.DataType = "float32",
        *,
        fill: float | None = None,
    ) -> DeviceTensor:
        """Returns a matrix with a row for each of the table's.

        Args:
            columns: Columns of numbers or booleans, or one fixed-size list. The default is all.
            dtype: The name or the Arrow type of an integer, a float or a boolean. Values are
                converted as by SQL's `CAST`, and one that does not fit raises `ValueError`.
            fill: The value to put in the place of a null, which otherwise raises `ValueError`.
        """
        names = _names(self.schema.names if columns is None else columns)
        return DeviceTensor(self._filled(fill).matrix(names, pa.field("", dtype).type))

    def _filled(self, fill: float | None) -> _native.Table:
        return self._table if fill is None else self._table.with_fill(pa.array([fill]))

    def __getitem__(self, name: str) -> DeviceTensor:
        if name not in self.schema.names:
            raise KeyError(f"there is no column {name!r} among {self.schema.names}")
        return self.column(name)

    def __len__(self) -> int:
        return self.num_rows

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        """Exports the table through Arrow's device interface, with its nulls."""
        if unknown := [key for key, value in kwargs.items() if value is not None]:
            raise NotImplementedError(f"these arguments are not supported: {unknown}")
        schema, array = self._table.arrow_capsules()
        return schema, array

    def __repr__(self) -> str:
        return f"DeviceTable(num_rows={self.num_rows}, columns={self.schema.names})"
