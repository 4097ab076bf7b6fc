"""Times a workload on DuckDB or Polars, and prints lines of JSON as `sqllogic time` does."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workloads import ROLLING_FRAME

# Gives the whole result of a query, from its name and its SQL, as something that Arrow can read.
Engine = Callable[[str, str], Any]


def duckdb_engine(tables: list[Path], in_memory: bool, threads: int) -> Engine:
    import duckdb

    database = duckdb.connect(config={"threads": threads})
    database.execute("SET enable_progress_bar = false")
    # ClickBench's queries come in DataFusion's spelling.
    database.execute("CREATE MACRO to_timestamp_seconds(s) AS make_timestamp(s * 1000000)")
    database.execute("CREATE MACRO octet_length(s) AS strlen(s)")
    for table in tables:
        files = database.read_parquet(str(table / "*.parquet"))
        if in_memory:
            files.create(table.name)
        else:
            files.create_view(table.name)
    return lambda _name, sql: database.sql(sql).to_arrow_table()


def polars_engine(tables: list[Path], in_memory: bool, _threads: int) -> Engine:
    """Its threads are set by POLARS_MAX_THREADS."""
    import polars as pl

    from polars_tpch import Tpch

    def load(table: Path) -> pl.LazyFrame:
        # Polars rounds a product of decimals to the scale of its factors, which changes answers.
        frame = pl.scan_parquet(table / "*.parquet")
        frame = frame.with_columns(pl.selectors.decimal().cast(pl.Float64))
        return frame.collect().lazy() if in_memory else frame

    frames = {table.name: load(table) for table in tables}
    context = pl.SQLContext(frames)

    def plan(name: str, sql: str) -> Any:
        if "lineitem" in frames:
            return getattr(Tpch(sql, **frames), name)()
        if "wide" in frames:
            values = pl.exclude("t")
            roll = values.rolling_mean if name == "mean" else values.rolling_std
            return frames["wide"].select("t", roll(ROLLING_FRAME, min_samples=1))
        return context.execute(sql)

    return lambda name, sql: plan(name, sql).collect()


def total(column: pa.ChunkedArray) -> float:
    """The sum of a column's numbers, or of its strings' bytes. Other types count as nothing."""
    kind = column.type
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        column = pc.binary_length(column.cast(pa.large_string()))
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        return 0.0
    return float(pc.sum(column.cast(pa.float64(), safe=False), min_count=0).as_py())


def timed(engine: Engine, query: Path, totals: bool) -> tuple[float, list[float]]:
    sql = query.read_text()
    started = time.perf_counter()
    result = engine(query.stem, sql)
    seconds = time.perf_counter() - started
    return seconds, [len(result), *map(total, pa.table(result).columns)] if totals else []


def main() -> None:
    engines = {"duckdb": duckdb_engine, "polars": polars_engine}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=engines)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--regime", choices=["parquet", "memory"], required=True)
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--in-turns", action="store_true", help="wait for a line before each query")
    options = parser.parse_args()
    wait_for_turn = sys.stdin.readline if options.in_turns else lambda: ""

    wait_for_turn()
    tables = sorted(options.folder.glob("tables/*"))
    engine = engines[options.engine](tables, options.regime == "memory", options.threads)
    for query in sorted(options.folder.glob("queries/*.sql")):
        first, answer = timed(engine, query, totals=True)
        if (check := options.folder / "checks" / query.name).exists():
            _, answer = timed(engine, check, totals=True)
        best = min(timed(engine, query, totals=False)[0] for _ in range(options.runs))
        line = {"query": query.stem, "seconds": best, "first_seconds": first, "answer": answer}
        print(json.dumps(line), flush=True)
        wait_for_turn()


if __name__ == "__main__":
    main()
