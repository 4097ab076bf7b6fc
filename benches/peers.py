"""Times Polars or DuckDB for peers.rs. Prints the best seconds and the sum of the last column.

Usage: peers.py FOLDER polars mean|std
       peers.py FOLDER duckdb SQL
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path


def polars_rolling(folder: Path, statistic: str) -> Callable[[], float]:
    import polars

    wide = polars.read_parquet(folder / "wide.parquet").sort("t").drop("t").rechunk()
    rolled = getattr(polars.all(), f"rolling_{statistic}")(30, min_samples=1)
    return lambda: float(wide.select(rolled).to_series(-1).sum())


def duckdb_query(folder: Path, sql: str) -> Callable[[], float]:
    import duckdb

    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    for file in folder.glob("*.parquet"):
        database.read_parquet(str(file)).create(file.stem)
    total = f"SELECT sum(n) FROM ({sql}) AS result(id, n)"
    return lambda: float(database.execute(total).fetchall()[0][0])


def main() -> None:
    folder, engine, argument = sys.argv[1:]
    prepare, runs = (polars_rolling, 4) if engine == "polars" else (duckdb_query, 1)
    run = prepare(Path(folder), argument)
    timings = []
    for _ in range(runs):
        started = time.perf_counter()
        check = run()
        timings.append((time.perf_counter() - started, check))
    print(*min(timings))


if __name__ == "__main__":
    main()
