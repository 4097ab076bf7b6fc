"""Times the device beside stock DataFusion, DuckDB and Polars, and checks their answers.

Writes results.md, results.png and results.json under target/bench. A workload that is run replaces
its earlier results, and the others are kept. Data is kept under target/bench-data.
"""

import argparse
import math
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import chart
import report
from measure import FAILED, SKIPPED, Measurement, measure, proc_bytes
from results import ENGINES, REGIMES, Result, Setup, after_doctor, by_default, load, nearest, save
from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = 1e-6


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--regime", action="append", choices=REGIMES, help="may be repeated (default: all)")
    add("--engine", action="append", choices=ENGINES, help="may be repeated (default: all)")
    add("--device", help="host, cuda or cuda:N (default: cuda if it works, else host)")
    add("--runs", type=int, help="timed runs after the first (default: the workload's own)")
    add("--warm", action="store_true", help="use the usual kernel cache, and time no cold starts")
    add("--size", type=float, default=1.0, help="scales the row counts (default: 1)")
    add("--time-limit", type=float, default=1200, help="seconds for a process (default: 1200)")
    add("--output", type=Path, default=ROOT / "target/bench", help="the folder for the results")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}: choose from {', '.join(WORKLOADS)}")
    if options.size <= 0 or (options.runs is not None and options.runs < 1):
        parser.error("--size and --runs must be positive")
    if not (sqllogic := shutil.which(os.environ.get("SQLLOGIC", ""))):
        parser.error("SQLLOGIC does not name a program")
    options.sqllogic = os.path.abspath(sqllogic)
    return options


def find(pattern: str, text: str, default: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else default


def describe(options: argparse.Namespace, doctor: str) -> Setup:
    cpu = find(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), platform.machine())
    # The archive of gpu-check has no lock file, and its machine may lack the peers.
    lock = "".join(path.read_text() for path in ROOT.glob("Cargo.lock"))
    versions = ["DataFusion " + find(r'name = "datafusion"\nversion = "(.*)"', lock, "as packed")]
    peers = [peer for peer in options.engine or ENGINES if peer not in ("stock", "device")]
    versions += [f"{ENGINES[peer]} {version(peer)}" for peer in peers]
    section = "cuda:0" if options.device == "cuda" else options.device
    return Setup(
        hardware=f"{cpu}, {proc_bytes('meminfo', 'MemTotal') / 2**30:.0f} GiB",
        # The peers get as many threads as the program finds for itself.
        threads=int(find(r"the CPU, (\d+) thread", doctor, str(len(os.sched_getaffinity(0))))),
        device=find(rf"^{section}\n(?: .*\n)*? +ok +device +(.*)", doctor, options.device),
        versions=", ".join(versions),
        size=options.size,
    )


def data(name: str, options: argparse.Namespace) -> Path:
    folder = ROOT / "target/bench-data" / f"{name}-size-{options.size:g}"
    if not folder.exists():
        print(f"{name}: writing {folder}", flush=True)
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        WORKLOADS[name].write(partial, options.sqllogic, options.size)
        partial.rename(folder)
    return folder


def difference(expected: list[float], actual: list[float], rounding: float) -> str | None:
    """An answer is the number of rows and then the total of each column."""
    rows = expected[0]
    if (len(expected), rows) != (len(actual), actual[0]):
        shapes = [
            f"{answer[0]:.0f} rows of {len(answer) - 1} columns" for answer in (actual, expected)
        ]
        return " against ".join(shapes)
    for column, (wanted, given) in enumerate(zip(expected, actual, strict=True)):
        if not math.isclose(wanted, given, rel_tol=TOLERANCE, abs_tol=rounding * rows):
            return f"column {column} totals {given} against {wanted}"
    return None


def mismatches(result: Result, rounding: float) -> list[str]:
    first: dict[str, tuple[str, list[float]]] = {}
    found = []
    for key, measurement in result.measurements.items():
        for query, line in measurement.queries.items():
            reference, expected = first.setdefault(query, (key, line["answer"]))
            is_peer = not key.startswith(("stock", "device"))
            if problem := difference(expected, line["answer"], rounding if is_peer else 1e-11):
                found.append(f"{query}: {key} differs from {reference}: {problem}")
    return found


def first_caches(options: argparse.Namespace, scratch: Path) -> dict[str, Path]:
    """The kernel caches that first runs start from."""
    caches = {name: scratch / name for name in ["empty", "library"]}
    caches["empty"].mkdir(mode=0o700)
    command = [options.sqllogic, "cli", f"--device={options.device}", "doctor"]
    environment = os.environ | {"DATAFUSION_CUDA_CACHE": str(caches["library"])}
    subprocess.run(command, env=environment, capture_output=True, check=True)
    return caches


def run(name: str, options: argparse.Namespace, setup: Setup, caches: dict[str, Path]) -> Result:
    workload, folder = WORKLOADS[name], data(name, options)
    queries = sorted(path.stem for path in folder.glob("queries/*.sql"))
    result = Result(setup, options.runs or workload.runs, queries, is_cold=not options.warm)
    peer = [sys.executable, str(ROOT / "benches/peers.py"), f"--threads={setup.threads}"]
    settings = [f"--set={setting}" for setting in workload.settings]
    commands = {
        "stock": [options.sqllogic, "--device", "stock", "time"],
        "device": [options.sqllogic, "--device", options.device, "time", *settings],
        "duckdb": [*peer, "duckdb"],
        "polars": [*peer, "polars"],
    }
    engines = options.engine or ENGINES
    regimes = [regime for regime in options.regime or REGIMES if regime in workload.regimes]
    pairs = dict.fromkeys((each, nearest(each, regime)) for regime in regimes for each in engines)

    def command(engine: str, regime: str, runs: int) -> list[str]:
        return [*commands[engine], str(folder), f"--regime={regime}", f"--runs={runs}"]

    # The engines of a heat are in memory together, and their times are compared with each other.
    heats: dict[str | bool, dict[str, list[str]]] = {}
    for engine, regime in pairs:
        key = f"{engine}/{regime}"
        if engine in workload.skips:
            result.measurements[key] = Measurement({}, failure=SKIPPED)
        else:
            takes_memory = len(engines) > 1 and regime in ("memory", "cached")
            heat = heats.setdefault(key if workload.fills_memory else takes_memory, {})
            heat[key] = command(engine, regime, result.runs)
    for heat in heats.values():
        result.measurements |= measure(heat, setup.threads, options.time_limit, caches.get("empty"))
    for engine, regime in pairs:
        figure = report.milliseconds(result, engine, regime)
        print(f"{name}: {engine}/{regime}: {figure}", flush=True)
        if engine == "device" and caches:
            # Warm figures are strict, to prove that the device ran. People's first runs are not.
            can_be_strict = "gpu.strict=false" not in workload.settings
            for key, cache, is_strict in [
                (by_default(regime), "empty", False),
                (after_doctor(regime), "library", False),
                (after_doctor(regime, is_strict=True), "library", can_be_strict),
            ]:
                # These compile in the background, so they would slow another engine's turn.
                first = [f"--set=gpu.strict={is_strict}", "--set=gpu.cold_start=auto"]
                alone = {f"device/{key}": command(engine, regime, 0) + first}
                result.measurements |= measure(
                    alone, setup.threads, options.time_limit, caches[cache]
                )
    result.mismatches = mismatches(result, workload.rounding)
    return result


def main() -> None:
    options = parse_options()
    doctor = subprocess.run(
        [options.sqllogic, "cli", "doctor"], capture_output=True, text=True, check=False
    )
    options.device = options.device or ("host" if doctor.returncode else "cuda")
    setup = describe(options, doctor.stdout)
    print(f"Times are in milliseconds. The device is {setup.device}.")
    options.output.mkdir(parents=True, exist_ok=True)
    stored, problems = options.output / "results.json", []
    scratch = TemporaryDirectory()
    caches = {} if options.warm else first_caches(options, Path(scratch.name))
    for name in options.workloads or WORKLOADS:
        result = run(name, options, setup, caches)
        save(stored, load(stored) | {name: result})
        failed = [key for key, each in result.measurements.items() if each.failure == FAILED]
        problems += [f"{name}: {key} failed" for key in failed]
        warm = (result.measurement("device", regime).queries.values() for regime in REGIMES)
        if any(line["general_launches"] for lines in warm for line in lines):
            problems.append(f"{name}: a warm run was not wholly fused")
        problems += [f"{name} {mismatch}" for mismatch in result.mismatches]

    merged = load(stored)
    results = {name: merged[name] for name in WORKLOADS if name in merged}
    (options.output / "results.md").write_text(report.markdown(results))
    chart.draw(results, options.output / "results.png")
    print(f"Wrote {options.output}/results.md, .png and .json")
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
