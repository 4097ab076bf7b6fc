"""The measures of the CUDA path, and the queries that they are taken on."""

import os
import re
import shutil
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ptxas import Assembly, assemble_all, release
from registers import count_changes
from simulator import MULTIPROCESSORS, Run, build_library, simulate, tables

ROWS = 1_000_000
SECTOR_BYTES = 32

DENSE = {
    "projection": "SELECT v + k, x * x FROM t",
    "sum": "SELECT sum(x), sum(v) FROM t",
    "filter and sum": "SELECT sum(x) FROM t WHERE v > 10",
}
FEW_GROUPS = {
    "4 groups": "SELECT k % 4, count(*), sum(v), avg(x) FROM t WHERE v > 10 GROUP BY 1",
    "100 groups": "SELECT k % 100, sum(v), sum(x) FROM t GROUP BY 1",
}
SKEWED = {
    "hot group": "SELECT hot, sum(v) FROM t GROUP BY hot",
    "hot join key": "SELECT sum(t.v + few.v) FROM t JOIN few ON t.hot = few.k",
    "hot build key": "SELECT sum(t.v + few.v) FROM t JOIN few ON t.hot = few.k",
    "one partition": "SELECT sum(v) OVER (ORDER BY k ROWS UNBOUNDED PRECEDING) FROM t",
}
# Without this the planner builds on the smaller table.
AS_WRITTEN = {"hot build key": ["SET datafusion.optimizer.join_reordering = false"]}

BATCH_ROWS, BATCHES = 16_384, 8
# The pools are warm once uploads have been as far ahead as they may go. That is certain only if
# the device is much slower than the reader.
SLOW_WAIT_MS = 100
STREAMING = {
    "filter and project": "SELECT v + k, x FROM {} WHERE v > 500",
    "filter and group": "SELECT k % 4, sum(x) FROM {} WHERE v > 500 GROUP BY 1",
    "probe": "SELECT s.x, few.v FROM few JOIN {} s ON s.v = few.k",
}

FILTER_JOIN_GROUP = "SELECT few.v % 7, sum(s.v) FROM few JOIN s USING (k) WHERE s.v > 9 GROUP BY 1"
WIDE_COLUMNS = 1000

# At the scale that is used here, a table then has as many batches as at scale 100 by default.
SCALED_BATCH_ROWS = 210

Q6_COLUMNS = ["l_shipdate", "l_quantity", "l_extendedprice", "l_discount"]
COLUMNS = {"q01": [*Q6_COLUMNS, "l_tax", "l_returnflag", "l_linestatus"], "q06": Q6_COLUMNS}

# Other values for TPC-H's parameters, with at least one for each query.
OTHER_LITERALS = {
    "'90'": "'75'",
    "= 15": "= 23",
    "< 24": "< 25",
    "> 300": "> 290",
    "0.06": "0.04",
    "'13'": "'21'",
    "1993-07-01": "1995-04-01",
    "1993-10-01": "1994-06-01",
    "1994-01-01": "1996-01-01",
    "1995-03-15": "1995-03-22",
    "1995-09-01": "1997-02-01",
    "1996-01-01": "1994-07-01",
    "BRASS": "COPPER",
    "BRAZIL": "PERU",
    "BUILDING": "MACHINERY",
    "Brand#23": "Brand#41",
    "Brand#45": "Brand#13",
    "EUROPE": "ASIA",
    "GERMANY": "UNITED STATES",
    "MAIL": "TRUCK",
    "SAUDI ARABIA": "JAPAN",
    "green": "lavender",
    "special": "pending",
}


@dataclass(frozen=True)
class Measure:
    name: str
    limit: float
    figures: dict[str, float]  # by kernel or query
    at_least: bool = False
    is_time: bool = False

    def is_within(self, subject: str, limit: float) -> bool:
        return self.figures[subject] >= limit if self.at_least else self.figures[subject] <= limit


def write_tables(workload: Path) -> None:
    random = np.random.default_rng(0)
    k = random.permutation(ROWS)
    hot = np.where(random.random(ROWS) < 0.9, 0, k)
    t = pa.table({"k": k, "hot": hot, "v": k * 7 % 1000, "x": random.random(ROWS)})
    few = pa.table({"k": np.arange(1000), "v": np.arange(1000)})
    rows = BATCH_ROWS * BATCHES
    for name, table in {"t": t, "few": few, "short": t[:rows], "long": t[: 2 * rows]}.items():
        (workload / "tables" / name).mkdir(parents=True)
        pq.write_table(table, workload / "tables" / name / "0.parquet", compression="none")


def queries(workload: Path) -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(workload.glob("queries/*.sql"))}


def cache_all(workload: Path) -> list[str]:
    return [f"CACHE TABLE {table.name}" for table in sorted(workload.glob("tables/*"))]


def with_other_literals(sql: str) -> str:
    pattern = "|".join(map(re.escape, OTHER_LITERALS))
    changed = re.sub(pattern, lambda found: OTHER_LITERALS[found[0]], sql)
    assert changed != sql, f"no other literal is listed for {sql}"
    return changed


@dataclass
class Bench:
    """Takes the measures. Each of `workloads` is a folder that is already written."""

    sqllogic: Path
    scratch: Path
    workloads: list[Path]
    tpch: Path
    runs: list[Run] = field(default_factory=list)
    # The file names of the kernels that each script has loaded.
    loaded: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def run(self, workload: Path, scripts: dict[str, list[str]], **settings: int) -> dict[str, Run]:
        """Each script in a process of its own."""

        def one(statements: list[str]) -> Run:
            return simulate(self.sqllogic, self.scratch, tables(workload) + statements, **settings)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            runs = dict(zip(scripts, pool.map(one, scripts.values())))
        self.runs += runs.values()
        for name, run in runs.items():
            self.loaded[f"{workload.name}: {name}"] |= {source.name for source in run.sources}
        return runs

    def measures(self) -> Iterator[Measure]:
        own = self.scratch / "own"
        write_tables(own)
        yield from self.million_rows(own)
        yield from self.streaming(own)
        yield from self.cached_growth(own)
        yield from self.wide_window()
        tpch = self.run(self.tpch, {name: [sql] for name, sql in queries(self.tpch).items()})
        yield from self.cached_workloads()
        yield from self.scans(tpch)
        yield from self.cached_tpch()
        yield from self.larger_than_the_device()
        yield from self.new_literals(tpch)
        yield from self.first_runs()
        pinned = sum(run.process["upload_pinned_bytes"] for run in self.runs)
        share = {"all runs": 100 * pinned / sum(run.uploaded() for run in self.runs)}
        yield Measure("Uploads that are pinned, %", 99, share, at_least=True)
        yield from self.assembly(tpch)

    def million_rows(self, own: Path) -> Iterator[Measure]:
        chosen = DENSE | FEW_GROUPS | SKEWED
        runs = self.run(own, {name: [*AS_WRITTEN.get(name, []), chosen[name]] for name in chosen})
        # A kernel that touches under a byte a row works on a summary, such as the groups.
        kernels = {
            (query, f"{query}: {name}"): kernel
            for query, run in runs.items()
            for name, kernel in run.kernels.items()
            if kernel["bytes_used"] >= ROWS
        }
        used = {
            name: 100 * kernel["bytes_used"] / (SECTOR_BYTES * kernel["sectors"])
            for (query, name), kernel in kernels.items()
            if query in DENSE
        }
        yield Measure("Sectors used by dense reads and writes, %", 90, used, at_least=True)
        for name, counter, limit in [
            ("Global atomics a row, few groups", "global_atomics", 0.01),
            ("Wide shared atomics a row, few groups", "wide_shared_atomics", 0),
        ]:
            yield Measure(name, limit, {q: runs[q].total(counter) / ROWS for q in FEW_GROUPS})
        grids = {name: k["blocks"] / k["launches"] for (_, name), k in kernels.items()}
        yield Measure("Mean blocks a launch, a million rows", MULTIPROCESSORS, grids, at_least=True)
        # A thread that took a partition or a hot key alone would need several for each row.
        longest = {
            f"{query}: {name}": kernel["longest_thread"] / ROWS
            for query, run in runs.items()
            for name, kernel in run.kernels.items()
        }
        yield Measure("Instructions a row in the longest thread", 0.01, longest)

    def streaming(self, own: Path) -> Iterator[Measure]:
        def run(table: str, times: int) -> dict[str, Run]:
            setting = f"SET gpu.batch_rows = {BATCH_ROWS}"
            scripts = {q: [setting, *[sql.format(table)] * times] for q, sql in STREAMING.items()}
            return self.run(own, scripts, wait_ms=SLOW_WAIT_MS)

        short, long, repeated = run("short", 2), run("long", 2), run("long", 3)

        def added(before: dict[str, Run], after: dict[str, Run], *names: str) -> dict[str, float]:
            return {
                query: sum(after[query].process[n] - before[query].process[n] for n in names)
                for query in STREAMING
            }

        for counter, limit in [("launches", 3), ("synchronisations", 1)]:
            each = {q: count / (2 * BATCHES) for q, count in added(short, long, counter).items()}
            yield Measure(f"Streaming: {counter} a batch", limit, each)
            if counter == "synchronisations":
                grouped = {"filter and group": each["filter and group"]}
                yield Measure("Streaming aggregate: synchronisations a batch", 0.25, grouped)
        allocations = added(long, repeated, "device_allocations", "pinned_allocations")
        yield Measure("Streaming: driver allocations once warm", 0, allocations)

    def warm(self, workload: Path, setup: list[str], sql: str) -> Counter[str]:
        """Returns the counts that a query adds when it is run for the second time."""
        scripts = {"once": [*setup, sql], "twice": [*setup, sql, sql]}
        runs = self.run(workload, scripts, wait_ms=SLOW_WAIT_MS)
        return runs["twice"].process - runs["once"].process

    def cached_growth(self, own: Path) -> Iterator[Measure]:
        def warm(rows: int) -> Counter[str]:
            view = f"CREATE VIEW s AS SELECT value % 1000 AS k, value % 97 AS v FROM range({rows})"
            return self.warm(own, [view, "CACHE TABLE s", "CACHE TABLE few"], FILTER_JOIN_GROUP)

        small, large = warm(500_000), warm(8_000_000)
        names = ["launches", "synchronisations"]
        growth: dict[str, float] = {name: large[name] - small[name] for name in names}
        yield Measure("Cached filter, join and group: growth from 0.5M to 8M rows", 0, growth)
        waits: dict[str, float] = {f"with {large['launches']} launches": large["synchronisations"]}
        yield Measure("Cached filter, join and group: synchronisations", 4, waits)

    def wide_window(self) -> Iterator[Measure]:
        columns = {f"c{n}": np.arange(300) / (n + 1) for n in range(WIDE_COLUMNS)}
        workload = self.scratch / "wide"
        (workload / "tables/t").mkdir(parents=True)
        pq.write_table(pa.table({"i": np.arange(300)} | columns), workload / "tables/t/0.parquet")
        (workload / "tables/t/order").write_text("i")
        means = ", ".join(f"avg({name}) OVER w AS {name}" for name in columns)
        sql = f"SELECT {means} FROM t WINDOW w AS (ORDER BY i ROWS 29 PRECEDING)"
        launches = self.run(workload, {"mean": [sql]})["mean"].process["launches"]
        share = {f"{WIDE_COLUMNS} columns": 16 * launches / WIDE_COLUMNS}
        yield Measure("Launches for 16 columns of a rolling mean", 1, share)

    def cached_workloads(self) -> Iterator[Measure]:
        """Also runs each workload from its files, for the kernels that this needs."""
        uploaded: dict[str, float] = {}
        for workload in self.workloads:
            cache = cache_all(workload)
            sql = list(queries(workload).values())
            files = {} if workload == self.tpch else {"files": sql}
            runs = self.run(workload, {"cached": cache + sql, "idle": cache} | files)
            uploaded[workload.name] = runs["cached"].uploaded() - runs["idle"].uploaded()
        yield Measure("Bytes uploaded by queries on cached tables", 0, uploaded)

    def scans(self, tpch: dict[str, Run]) -> Iterator[Measure]:
        lineitem = pq.read_table(self.tpch / "tables/lineitem")
        sent = {q: tpch[q].uploaded() / lineitem.select(COLUMNS[q]).nbytes for q in COLUMNS}
        yield Measure("Bytes uploaded, over Arrow's", 0.5, sent)

        cache, sql = "CACHE TABLE lineitem", queries(self.tpch)
        cached = self.run(self.tpch, {"idle": [cache]} | {q: [cache, sql[q]] for q in COLUMNS})
        view = "CREATE VIEW used AS SELECT {} FROM lineitem"
        size = ["CACHE TABLE used", "SELECT bytes FROM gpu_cached_tables()"]
        views = self.run(
            self.tpch, {q: [view.format(",".join(COLUMNS[q])), *size] for q in COLUMNS}
        )
        read = {}
        for query in COLUMNS:
            (stored,) = re.findall(r"\| (\d+) +\|", views[query].output)
            sectors = cached[query].total("sectors") - cached["idle"].total("sectors")
            read[query] = SECTOR_BYTES * sectors / int(stored)
        yield Measure("Device bytes touched when cached, over those stored", 1.2, read)

    def cached_tpch(self) -> Iterator[Measure]:
        cache = cache_all(self.tpch)
        setup, sql = [f"SET gpu.batch_rows = {SCALED_BATCH_ROWS}", *cache], queries(self.tpch)
        # At that scale the device is busy, so the host never finds its work done by chance.
        runs = self.run(self.tpch, {"idle": setup, "scaled": [*setup, *sql.values()]}, wait_ms=1)
        counts = runs["scaled"].process - runs["idle"].process
        for name, limit in [("launches", 1500), ("synchronisations", 400)]:
            yield Measure(f"Cached TPC-H, as at scale 100: {name}", limit, {"all": counts[name]})
        calls = {"all": counts["device_calls"] / counts["launches"]}
        yield Measure("Cached TPC-H, as at scale 100: driver calls a launch", 3, calls)

        # A block then has tens of thousands of rows, as it would at scale 100 on a whole GPU.
        runs = self.run(self.tpch, {"idle": cache, "q01": [*cache, sql["q01"]]}, multiprocessors=1)
        issued = runs["q01"].total("warp_instructions") - runs["idle"].total("warp_instructions")
        rows = pq.read_table(self.tpch / "tables/lineitem", columns=[]).num_rows
        yield Measure("Warp instructions a row, cached", 5, {"q01": issued / rows})

    def larger_than_the_device(self) -> Iterator[Measure]:
        """Measures TPC-H's third pass over files of whose columns the device holds a quarter."""
        sql, setup = list(queries(self.tpch).values()), ["SET gpu.auto_cache = true"]
        setup.append(f"SET gpu.batch_rows = {BATCH_ROWS // 4}")
        size = "SELECT sum(device_bytes) FROM gpu_resident_columns()"
        whole = self.run(self.tpch, {"resident": [*setup, *sql, *sql, size]})["resident"]
        quarter = int(re.findall(r"\| (\d+) +\|", whole.output)[-1]) // 4
        setup += [f"SET gpu.auto_cache_limit = '{quarter}'", *sql, *sql]
        third = [f"EXPLAIN ANALYZE {query}" for query in sql]
        runs = self.run(self.tpch, {"two passes": setup, "three passes": setup + third}, wait_ms=1)
        counts = runs["three passes"].process - runs["two passes"].process
        read = re.findall(r"bytes_from_files=([\d.]+)", runs["three passes"].output)
        files: dict[str, float] = {f"{len(read)} scans": sum(float(size) > 0 for size in read)}
        assert read, "no scan says where its bytes came from"
        yield Measure("A quarter resident: scans that read files", 0, files)
        uploaded = counts["upload_pinned_bytes"] + counts["upload_pageable_bytes"]
        for name, counter, limit in [
            ("are pinned", "upload_pinned_bytes", 99),
            ("overlap a kernel", "overlapped_upload_bytes", 50),
        ]:
            share = {f"{uploaded} bytes": 100 * counts[counter] / uploaded}
            yield Measure(f"A quarter resident: uploads that {name}, %", limit, share, True)

    def new_literals(self, tpch: dict[str, Run]) -> Iterator[Measure]:
        scripts = {name: [with_other_literals(sql)] for name, sql in queries(self.tpch).items()}
        new: dict[str, float] = {
            name: len({s.name for s in run.sources} - {s.name for s in tpch[name].sources})
            for name, run in self.run(self.tpch, scripts).items()
        }
        yield Measure("Kernels compiled for new literals", 0, new)

    def first_runs(self) -> Iterator[Measure]:
        """Each query starts from a kernel cache that holds only the library."""
        library = self.scratch / "library"
        build_library(self.sqllogic, library)

        def first_run(query: tuple[str, str]) -> Run:
            own = self.scratch / f"first-{query[0]}"
            shutil.copytree(library, own)
            script = ["SET gpu.cold_start = 'auto'", f"EXPLAIN ANALYZE {query[1]}"]
            return simulate(self.sqllogic, own, tables(self.tpch) + script)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            runs = dict(zip(queries(self.tpch), pool.map(first_run, queries(self.tpch).items())))
        waits: dict[str, float] = {
            name: sum(map(int, re.findall(r"late_kernels=(\d+)", run.output)))
            for name, run in runs.items()
        }
        yield Measure("Kernels that a first run waits for", 0, waits)

    def by_query(self) -> dict[str, set[str]]:
        """Lists the library's kernels once, and the others under each query that loaded them."""
        library = {f"{path.stem}.cu" for path in self.scratch.glob("library/kernels/*_kernel-*")}
        generated = {query: names - library for query, names in self.loaded.items()}
        return generated | {"library": library.intersection(set().union(*self.loaded.values()))}

    def assembly(self, tpch: dict[str, Run]) -> Iterator[Measure]:
        sources = list({s.name: s for run in self.runs for s in run.sources}.values())
        by_compiler: dict[str, Mapping[str, Assembly]] = {}
        for version, target in [("12.0", "sm_70"), ("13.0", "sm_90")]:
            built = {name: a for name, a in assemble_all(version, target, sources).items() if a}
            where = f"{target}, NVRTC {version}"
            failed: dict[str, float] = {f"{len(sources)} kernels": len(sources) - len(built)}
            yield Measure(f"Kernels that do not compile, {where}", 0, failed)
            by_compiler[f"{target}, NVRTC {release(version)}"] = built
            spills: dict[str, float] = {}
            for name, assembly in built.items():
                entry = name.partition("_kernel-")[0]
                spills[entry] = max(spills.get(entry, 0), assembly.spilled_bytes)
            yield Measure(f"Bytes spilled, {where}", 0, spills)
        changes: dict[str, float] = {"lines": count_changes(self.by_query(), by_compiler)}
        yield Measure("Changes to the snapshot of registers", 0, changes)
        own = [{source.name for source in run.sources} & built.keys() for run in tpch.values()]
        new = [names.difference(*own[:index]) for index, names in enumerate(own)]
        medians = {
            f"median TPC-H query, {when}": statistics.median(
                sum(built[name].cpu_seconds for name in names) for names in kernels
            )
            for when, kernels in [("alone", own), ("after those before it", new)]
        }
        yield Measure(f"CPU seconds in NVRTC {version} on this machine", 1, medians, is_time=True)
