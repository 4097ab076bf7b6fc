"""The benchmark's seeded tables and queries, in the layout that `sqllogic time` reads."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import clickbench
import nested
import tpcds
from folder import scaled, write_queries, write_table

ROLLING_FRAME = 30
SPREAD = 2_654_435_761
# Wide tables get few rows in a row group, so that it stays small beside memory.
WIDE_GROUP_ROWS = 32_768


@dataclass(frozen=True)
class Workload:
    writer: Callable[[Path, str, float], None]
    runs: int = 3
    skips: tuple[str, ...] = ()
    regimes: tuple[str, ...] = ("parquet", "resident", "memory", "cached")
    settings: tuple[str, ...] = ()
    # Whether only one engine can hold its tables at a time.
    fills_memory: bool = False
    # How far the peers may differ from DataFusion in one value, beyond the relative tolerance.
    rounding: float = 1e-11

    def write(self, folder: Path, sqllogic: str, size: float) -> None:
        """Writes `tables/` and `queries/`. `size` scales the row counts, and 1.0 is full size."""
        self.writer(folder, sqllogic, size)


def floats(rng: np.random.Generator, ids: Any) -> Any:
    return rng.uniform(-1, 1, len(ids))


def tpch(scale: int, folder: Path, sqllogic: str, size: float) -> None:
    command = [sqllogic, "cli", "tpch", "--scale", f"{scale * size:g}", "--write", str(folder)]
    subprocess.run(command, check=True)


def tpch_from(writer: str, folder: Path, sqllogic: str, size: float) -> None:
    """Scale 1, with each file written again by DuckDB or pyarrow under its default options."""
    # The checks of the CUDA path use this module too, and do not install DuckDB.
    import duckdb

    tpch(1, folder, sqllogic, size)
    for path in folder.glob("tables/*/*.parquet"):
        table = pq.read_table(path).replace_schema_metadata()
        if writer == "duckdb":
            duckdb.from_arrow(table).write_parquet(str(path))
        else:
            pq.write_table(table, path, store_schema=False)


def varied(folder: Path, sqllogic: str, size: float) -> None:
    tpch(1, folder, sqllogic, size)
    shutil.rmtree(folder / "queries")
    _heading, *named = Path(__file__).with_name("varied.sql").read_text().split("\n-- ")
    write_queries(folder, dict(query.strip("\n;").split("\n", 1) for query in named))


def filter_group(folder: Path, _sqllogic: str, size: float) -> None:
    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        return {f"col_{index}": floats(rng, ids) for index in range(3)}

    write_table(folder, "t", scaled(20_000_000, size), columns)
    sql = "SELECT col_2, sum(col_1 * 2) FROM t WHERE col_0 > 0 GROUP BY col_2"
    write_queries(folder, {"filter-group": sql})


def rolling(width: int, folder: Path, _sqllogic: str, size: float) -> None:
    names = [f"c{index}" for index in range(width)]

    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        return {"t": ids} | {name: floats(rng, ids) for name in names}

    def query(function: str) -> str:
        calls = ", ".join(f"{function}({name}) OVER w AS {function}_{name}" for name in names)
        frame = f"ORDER BY t ROWS {ROLLING_FRAME - 1} PRECEDING"
        return f"SELECT t, {calls} FROM wide WINDOW w AS ({frame})"

    write_table(folder, "wide", scaled(500_000, size), columns, WIDE_GROUP_ROWS)
    (folder / "tables/wide/order").write_text("t\n")
    write_queries(folder, {"mean": query("avg"), "stddev": query("stddev")})


def intervals(folder: Path, _sqllogic: str, size: float) -> None:
    # An interval holds 40 events on average, and a third of the events are in none.
    events = scaled(80_000_000, size)
    end = events * 1000

    def moments(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        return {"moment": rng.integers(end, size=len(ids))}

    def spans(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        low = rng.integers(end, size=len(ids))
        return {"id": ids, "low": low, "high": low + rng.integers(80_000, size=len(ids))}

    write_table(folder, "events", events, moments)
    write_table(folder, "intervals", scaled(2_000_000, size), spans)
    sql = (
        "SELECT i.id, count(*) FROM intervals i JOIN events e"
        " ON e.moment BETWEEN i.low AND i.high GROUP BY i.id"
    )
    write_queries(folder, {"intervals": sql})


def operators(folder: Path, _sqllogic: str, size: float) -> None:
    rows, few = scaled(5_000_000, size), 100
    many = scaled(rows, 1 / 4)
    shuffled = np.random.default_rng(0).permutation(many)

    def text(keys: Any) -> pa.Array:
        return pc.binary_join_element_wise("customer", pa.array(keys).cast(pa.string()), "-")

    def facts(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        keys = rng.integers(many, size=len(ids))
        return {
            "low": rng.integers(few, size=len(ids)),
            "high": keys * SPREAD,
            "strings": text(keys),
            # The hottest key has a quarter of the rows.
            "skew": (rng.zipf(1.3, len(ids)) - 1) % many,
            "amount": floats(rng, ids),
        }

    def large(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        keys = shuffled[ids]
        weights = floats(rng, ids)
        return {"high": keys * SPREAD, "strings": text(keys), "skew": keys, "weight": weights}

    write_table(folder, "facts", rows, facts)
    write_table(folder, "large", many, large)
    write_table(folder, "small", few, lambda rng, ids: {"low": ids, "weight": floats(rng, ids)})
    queries = {"top-100": "SELECT amount, high FROM facts ORDER BY amount DESC LIMIT 100"}
    for key in ["low", "high", "strings", "skew"]:
        joined = f"facts f JOIN {'small' if key == 'low' else 'large'} k ON f.{key} = k.{key}"
        queries[f"group-{key}"] = f"SELECT {key}, sum(amount), count(*) FROM facts GROUP BY {key}"
        queries[f"join-{key}"] = f"SELECT f.amount, k.weight FROM {joined}"
        queries[f"sort-{key}"] = f"SELECT {key}, amount FROM facts ORDER BY {key}"
    write_queries(folder, queries)


def groups(folder: Path, _sqllogic: str, size: float) -> None:
    rows, powers = scaled(10_000_000, size), range(2, 8)

    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        # The factor spreads the keys, so that no engine can index a table by them.
        keys = {f"k{n}": rng.integers(10**n, size=len(ids)) * SPREAD for n in powers}
        return keys | {"x": floats(rng, ids)}

    write_table(folder, "t", rows, columns)
    totals = "SELECT count(*), sum(s) FROM (SELECT sum(x) AS s FROM t GROUP BY k{})"
    write_queries(folder, {f"1e{n}": totals.format(n) for n in powers})


def cliffs(folder: Path, _sqllogic: str, _size: float) -> None:
    """Queries that punish a poor algorithm. Each makes its own tables, at one size."""
    shutil.copytree(Path(__file__).with_name("cliffs"), folder / "queries")
    (folder / "tables").mkdir()


def long_case(folder: Path, _sqllogic: str, size: float) -> None:
    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        codes = np.char.add("product code ", rng.integers(400, size=len(ids)).astype(str))
        return {"code": codes, "x": floats(rng, ids)}

    write_table(folder, "t", scaled(500_000, size), columns)
    arms = " ".join(f"WHEN 'product code {n}' THEN 'family {n % 37}'" for n in range(300))
    keys = {"by-column": "code", "by-long-case": f"CASE code {arms} ELSE 'other' END"}
    totals = "SELECT {} AS k, sum(x) FROM t GROUP BY 1"
    write_queries(folder, {name: totals.format(key) for name, key in keys.items()})


def tiny(folder: Path, _sqllogic: str, size: float) -> None:
    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        return {"k": rng.integers(10, size=len(ids)), "x": floats(rng, ids), "y": floats(rng, ids)}

    write_table(folder, "t", scaled(1000, size), columns)
    write_queries(folder, {"tiny": "SELECT k, sum(y * 2) FROM t WHERE x > 0 GROUP BY k"})


# For queries of which a part has to stay on the CPU, or is better there.
AS_PLACED = ("gpu.strict=false",)

WORKLOADS: dict[str, Workload] = {
    # DataFusion cuts decimal averages and quotients off at six places, where the peers use floats.
    "tpch-1": Workload(partial(tpch, 1), rounding=1e-6),
    "tpch-10": Workload(partial(tpch, 10), rounding=1e-6, fills_memory=True),
    "tpch-1-duckdb": Workload(partial(tpch_from, "duckdb"), rounding=1e-6, regimes=("parquet",)),
    "tpch-1-pyarrow": Workload(partial(tpch_from, "pyarrow"), rounding=1e-6, regimes=("parquet",)),
    # One query rounds such a quotient to two places.
    "tpcds": Workload(tpcds.write, rounding=1e-3, skips=("polars",)),
    "clickbench": Workload(clickbench.write, skips=("polars",), settings=AS_PLACED),
    "varied": Workload(varied, rounding=1e-6, skips=("polars",), settings=AS_PLACED),
    "cliffs": Workload(cliffs, skips=("duckdb", "polars"), regimes=("memory",), settings=AS_PLACED),
    # The peers spell the functions of nested types in other ways.
    "events": Workload(nested.events, skips=("duckdb", "polars")),
    "vectors": Workload(nested.vectors, skips=("duckdb", "polars")),
    "groups": Workload(groups),
    "filter-group": Workload(filter_group),
    "rolling-10": Workload(partial(rolling, 10)),
    "rolling-100": Workload(partial(rolling, 100)),
    "rolling-1000": Workload(partial(rolling, 1000), runs=1, fills_memory=True),
    # Stock compares every event with every interval.
    "intervals": Workload(intervals, runs=1, skips=("stock",)),
    "operators": Workload(operators),
    "long-case": Workload(long_case, skips=("polars",)),
    # Fewer runs could all fall in a moment when a shared machine is slow.
    "tiny": Workload(tiny, runs=2000, settings=("gpu.strict=false",)),
}
