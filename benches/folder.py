"""Writes a workload's tables and queries in the layout that `sqllogic time` reads."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# DuckDB's row group.
GROUP_ROWS = 122_880

# Makes the columns of the rows that have the given numbers.
Columns = Callable[[np.random.Generator, Any], dict[str, Any]]


def scaled(rows: int, size: float) -> int:
    return max(1, round(rows * size))


def write_table(
    folder: Path, name: str, rows: int, columns: Columns, group_rows: int = GROUP_ROWS
) -> None:
    def groups() -> Iterator[pa.Table]:
        rng = np.random.default_rng(list(name.encode()))
        for start in range(0, rows, group_rows):
            yield pa.table(columns(rng, np.arange(start, min(start + group_rows, rows))))

    path = folder / "tables" / name / "1.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    schema = next(groups()).schema
    # Random floats never repeat, so a dictionary would only add to their decoding.
    repeating = [field.name for field in schema if field.type != pa.float64()]
    is_nested = any(pa.types.is_nested(field.type) for field in schema)
    with pq.ParquetWriter(path, schema, use_dictionary=is_nested or repeating) as writer:
        for group in groups():
            writer.write_table(group)


def write_queries(folder: Path, queries: dict[str, str], kind: str = "queries") -> None:
    (folder / kind).mkdir(parents=True, exist_ok=True)
    for name, sql in queries.items():
        (folder / kind / f"{name}.sql").write_text(sql + "\n")
