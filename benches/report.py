"""Lays the results out as Markdown."""

import statistics
from collections.abc import Iterable, Iterator
from itertools import product

from results import ENGINES, REGIMES, Result, Setup, after_doctor, by_default, ratio

Results = dict[str, Result]
Row = list[str]
ABSENT = "–"
PARTS = ["planning", "scan", "staging", "compile", "kernels"]
# The workloads that are shown as one total, and query by query in a table of their own.
SUITES = ("tpch", "tpcds", "clickbench", "varied")

METHOD = """\
Times are in milliseconds, planning included, and are the best of the runs that follow a first one.
Each engine and regime has a process of its own, on the same Parquet files and number of threads.
Only the device has a cache, so its cached times stand beside the others' times from memory.
DuckDB runs the same SQL, and in memory it reads its own tables. Polars runs the SQL too, except for
TPC-H and rolling windows, which use its expressions; it reads decimals as floats. The peers build
their whole result, where DataFusion makes every batch and lets it go. Answers are checked against
the first engine's by row count and column totals, which leaves out dates and the order of rows.
Unless HITS names the real file, ClickBench's queries run on a generated table of its shape."""


def number(value: float | None, scale: float = 1) -> str:
    if value is None:
        return ABSENT
    value *= scale
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def milliseconds(
    result: Result, engine: str, regime: str, query: str | None = None, name: str = "seconds"
) -> str:
    seconds = result.figure(engine, regime, query, name)
    failure = result.measurement(engine, regime).failure
    return failure if seconds is None and failure else number(seconds, 1e3)


def section(title: str, note: str, header: Row, rows: Iterable[Row], labels: int = 1) -> str:
    """The first `labels` columns are text. Rows with no figures are left out, and empty tables."""
    if not (filled := [row for row in rows if set(row[labels:]) != {ABSENT}]):
        return ""
    lines = [header, ["---"] * labels + ["--:"] * (len(header) - labels), *filled]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, [f"## {title}", note, table]))


def setups(results: Results) -> Iterator[str]:
    names: dict[Setup, list[str]] = {}
    for name, result in results.items():
        names.setdefault(result.setup, []).append(f"{name} (best of {result.runs})")
    for setup, workloads in names.items():
        yield (
            f"**Device: {setup.device}.** {setup.hardware}, {setup.threads} threads."
            f" {setup.versions}. At {setup.size:g} times full size: {', '.join(workloads)}."
        )
    if any(setup.device.startswith("host") for setup in names):
        yield "The host device runs the kernels on the CPU. Its times say nothing of a GPU's speed."


def times(title: str, regime: str, lines: Iterable[tuple[str, Result, str | None]]) -> str:
    others = [engine for engine in ENGINES if engine != "device"]
    header = ["", *ENGINES.values(), *(f"Speed-up over {ENGINES[other]}" for other in others)]
    rows = (
        [label]
        + [milliseconds(result, engine, regime, query) for engine in ENGINES]
        + [number(result.speed_up(regime, query, over=other)) for other in others]
        for label, result, query in lines
        if result.has(regime)
    )
    return section(title, "", header, rows)


def summary(results: Results) -> Iterator[tuple[str, Result, str | None]]:
    for name, result in results.items():
        if name.startswith(SUITES) or len(result.queries) == 1:
            yield name, result, None
        else:
            yield from ((f"{name} {query}", result, query) for query in result.queries)


def suite_queries(name: str, result: Result) -> str:
    columns = [("device", "cached"), *((e, r) for r in ["memory", "parquet"] for e in ENGINES)]
    header = ["Query", *(f"{ENGINES[engine]}, {regime}" for engine, regime in columns)]
    rows = (
        [query, *(milliseconds(result, engine, regime, query) for engine, regime in columns)]
        for query in result.queries
    )
    return section(f"Queries of {name}", "", header, rows)


def cases(results: Results) -> Iterator[tuple[str, Result, str]]:
    for (name, result), regime in product(results.items(), REGIMES):
        if result.has(regime):
            yield name, result, regime


def first_runs(results: Results) -> str:
    note = (
        "Summed over queries, which each run once in one process. The device starts with a kernel"
        " cache that is empty, or that has only the library, as after `doctor`. Stock and the device"
        " also total their answers here."
    )

    def row(name: str, result: Result, regime: str) -> Row:
        ours = [after_doctor(regime), after_doctor(regime, True), by_default(regime), regime]
        runs = [(engine, regime) for engine in ENGINES if engine != "device"]
        runs += [("device", key) for key in ours]
        return [name, regime, *(milliseconds(result, *run, name="first_seconds") for run in runs)]

    header = ["Workload", "Regime", *(own for key, own in ENGINES.items() if key != "device")]
    header += ["Device, library", "The same, strict", "Device, empty", "Fused, empty"]
    cold = (row(*case) for case in cases(results) if case[1].is_cold)
    return section("First run", note, header, cold, labels=2)


def memory(results: Results) -> str:
    def row(name: str, result: Result, regime: str) -> Row:
        measured = [result.measurement(engine, regime) for engine in ENGINES]
        lines = result.measurement("device", regime).queries.values()
        on_device = max((line["device_bytes"] for line in lines), default=None)
        peaks = [each.failure or number(each.peak_rss or None, 1e-6) for each in measured]
        return [name, regime, *peaks, number(on_device, 1e-6)]

    note = "In MB, tables included. The host device's bytes are part of its RSS."
    header = ["Workload", "Regime", *(f"{e} RSS" for e in ENGINES.values()), "Device bytes"]
    return section("Peak memory", note, header, (row(*case) for case in cases(results)), labels=2)


def split(results: Results) -> str:
    note = "Summed over queries and threads. Compile is from the first run, the rest from the best."
    rows = (
        [name, regime, *(number(result.figure("device", regime, name=p), 1e3) for p in PARTS)]
        for name, result, regime in cases(results)
    )
    header = ["Workload", "Regime", *map(str.capitalize, PARTS)]
    return section("Where the device's time goes", note, header, rows, labels=2)


def decoding(results: Results) -> str:
    def share(result: Result, engine: str) -> str:
        rest = ratio(result.figure(engine, "memory"), result.figure(engine, "parquet"))
        return ABSENT if rest is None else f"{1 - rest:.0%}"

    note = "The share of the time from Parquet that goes away when the tables are in memory."
    rows = ([name, *(share(result, e) for e in ENGINES)] for name, result in results.items())
    return section("Decoding", note, ["Workload", *ENGINES.values()], rows)


def target(work: str, value: float | None, least: float = 0, most: float | None = None) -> Row:
    bound = f"at least {least:g}" if most is None else f"at most {most:g}"
    if value is None:
        return [work, bound, ABSENT, "not measured"]
    is_met = value >= least if most is None else value <= most
    return [work, bound, f"{value:.2f}", "met" if is_met else "**missed**"]


def new_query_targets(name: str, result: Result) -> Iterator[Row]:
    def first(engine: str, regime: str, query: str | None = None) -> float | None:
        return result.figure(engine, regime, query, "first_seconds")

    for stocks, ours, least in [
        ("parquet", after_doctor("parquet"), 1.2),
        ("parquet", after_doctor("parquet", is_strict=True), 1.2),
        ("memory", after_doctor("cached"), 2),
    ]:
        speed_up = ratio(first("stock", stocks), first("device", ours))
        yield target(f"{name}, {ours}: first runs' speed-up over Stock", speed_up, least)
    ours = after_doctor("parquet")
    costs = [ratio(first("device", ours, q), first("stock", "parquet", q)) for q in result.queries]
    worst = max(filter(None, costs), default=None)
    yield target(f"{name}, {ours}: worst first run against Stock's", worst, most=1.25)
    fused = result.figure("device", "cached")
    cost = ratio(first("device", after_doctor("cached", is_strict=True)), fused)
    yield target(f"{name}, cached: first runs against warm ones", cost, most=2.5)
    cold = ratio(result.figure("device", ours, name="cold_starts"), len(result.queries))
    yield target(f"{name}, {ours}: cold starts for each query", cold, most=0.1)


def host_time(result: Result, planned: Result) -> float | None:
    """The time that is neither the device's nor DataFusion's planning, over the latter.

    That comes from `planned`, the smallest scale, as stock may not hold a larger one in memory.
    """
    shares = []
    for query in result.queries:
        idle = result.figure("device", "cached", query, "idle")
        share = ratio(idle, planned.figure("stock", "memory", query, "planning"))
        if share is None:
            return None
        shares.append(share - 1)
    return statistics.median(shares)


def target_rows(results: Results) -> Iterator[Row]:
    def speed_up(name: str, regime: str, over: str, least: float) -> Row:
        value = results[name].speed_up(regime, over=over) if name in results else None
        return target(f"{name}, {regime}: speed-up over {ENGINES[over]}", value, least)

    def seconds(name: str, engine: str, regime: str) -> float | None:
        return results[name].figure(engine, regime) if name in results else None

    def weakest(regime: str) -> Row:
        work, worst = f"tpch-1, {regime}: least speed-up of a query over Stock", None
        if (tpch := results.get("tpch-1")) and tpch.speed_up(regime):
            worst, query = min((tpch.speed_up(regime, query) or 0, query) for query in tpch.queries)
            work += f" ({query})"
        return target(work, worst, 1)

    yield speed_up("tpch-1", "cached", "stock", 2.5)
    yield speed_up("tpch-1", "cached", "duckdb", 2.5)
    yield weakest("cached")
    yield speed_up("tpch-1", "memory", "stock", 1.5)
    yield speed_up("tpch-1", "parquet", "stock", 2.3)
    yield weakest("parquet")
    for name in ["tpch-1", "tpch-1-duckdb", "tpch-1-pyarrow"]:
        yield speed_up(name, "parquet", "duckdb", 1.25)
    if tpch := results.get("tpch-1"):
        ours, stocks = (tpch.figure(e, "parquet", name="cpu") for e in ["device", "stock"])
        work = "tpch-1, parquet: CPU time outside kernels against all of Stock's"
        yield target(work, ratio(ours, stocks), most=0.2)
    yield speed_up("tpch-1", "resident", "stock", 5)
    yield speed_up("tpch-1", "resident", "duckdb", 3)
    for name in ["tpch-1", "tpcds"]:
        cost = ratio(seconds(name, "device", "resident"), seconds(name, "device", "cached"))
        yield target(f"{name}, resident: time against cached tables", cost, most=1.15)
    yield speed_up("filter-group", "cached", "polars", 1.25)
    yield speed_up("rolling-100", "cached", "polars", 1.5)
    yield speed_up("tpcds", "parquet", "duckdb", 1)
    yield speed_up("tpcds", "cached", "duckdb", 2)
    yield speed_up("groups", "cached", "stock", 2)
    for name, over, least in [
        ("tpcds", "stock", 1.7),
        ("clickbench", "stock", 1.5),
        ("varied", "duckdb", 1.8),
    ]:
        mean = results[name].mean_speed_up("parquet", over) if name in results else None
        work = f"{name}, parquet: geometric mean of the speed-ups over {ENGINES[over]}"
        yield target(work, mean, least)
    if "varied" in results and (each := results["varied"].speed_ups("parquet", "duckdb")):
        query = min(each, key=each.__getitem__)
        yield target(f"varied, parquet: least speed-up over DuckDB ({query})", each[query], 0.5)
    for name, result, regime in cases(results):
        if name.startswith(SUITES) and (each := result.speed_ups(regime)):
            slow = [query for query, value in each.items() if value < 1 / 1.25]
            work = f"{name}, {regime}: queries over 1.25 times as slow as on Stock {' '.join(slow)}"
            yield target(work, len(slow), most=0)
    if cliffs := results.get("cliffs"):
        for query in cliffs.queries:
            ours, stocks = (cliffs.figure(e, "memory", query) for e in ["device", "stock"])
            cost = max(ours - 0.02, 0) / stocks if ours and stocks else None
            yield target(f"cliffs, {query}: time less 20 ms against Stock's", cost, most=1.5)
    scales = [name for name in ["tpch-1", "tpch-10"] if name in results]
    is_alike = len({results[name].setup for name in scales}) == 1
    for regime in REGIMES:
        growth = ratio(seconds("tpch-10", "device", regime), seconds("tpch-1", "device", regime))
        work = f"tpch-10, {regime}: time against tpch-1"
        yield target(work, growth if is_alike else None, most=11 if regime == "parquet" else 12)
    for regime in ["parquet", "memory"]:
        cost = ratio(seconds("tiny", "device", regime), seconds("tiny", "stock", regime))
        yield target(f"tiny, {regime}: time against Stock", cost, most=1.1)
    for name in scales:
        work = f"{name}, cached: host time of the median query against planning"
        yield target(work, host_time(results[name], results[scales[0]]), most=0.5)
    for name, result in filter(lambda item: item[1].is_cold, results.items()):
        stock = result.figure("stock", "parquet", name="first_seconds")
        cost = ratio(result.figure("device", by_default("parquet"), name="first_seconds"), stock)
        yield target(f"{name}, parquet, empty cache: first runs against Stock's", cost, most=1.25)
        if name.startswith(SUITES):
            yield from new_query_targets(name, result)
    if arms := results.get("long-case"):
        plain, case = (arms.figure("device", "parquet", q, "first_seconds") for q in arms.queries)
        yield target("long-case: first run against a plain query's", ratio(case, plain), most=5)


def markdown(results: Results) -> str:
    wrong = [
        f"- **Wrong answer:** {name} {m}" for name in results for m in results[name].mismatches
    ]
    note = "These are set for the host device at full size."
    parts = [
        "# Benchmark results",
        *setups(results),
        "\n".join(wrong),
        METHOD,
        "![Speed-up over stock DataFusion](results.png)",
        section("Targets", note, ["Work", "Target", "Ratio", ""], target_rows(results), labels=2),
        *(times(title, regime, summary(results)) for regime, title in REGIMES.items()),
        first_runs(results),
        memory(results),
        split(results),
        decoding(results),
        *(suite_queries(name, results[name]) for name in results if name.startswith(SUITES)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
