"""Runs SQL on the simulator, and reads its counters. docs/simulator.md defines them."""

import csv
import os
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

MULTIPROCESSORS = 132
SIMULATE = Path(__file__).resolve().parent.parent / "scripts/simulate"

SETTINGS = [
    "SET datafusion.sql_parser.parse_float_as_decimal = true",
    # So that batches, and with them the counts, are the same on any number of cores.
    "SET datafusion.execution.target_partitions = 1",
    # The counts are those of fused kernels, unless a script says otherwise.
    "SET gpu.cold_start = 'wait'",
    "SET gpu.auto_cache = false",
]


@dataclass(frozen=True)
class Run:
    kernels: dict[str, Counter[str]]
    process: Counter[str]
    sources: list[Path]
    output: str

    def total(self, counter: str) -> int:
        return sum(kernel[counter] for kernel in self.kernels.values())

    def uploaded(self) -> int:
        return self.process["upload_pinned_bytes"] + self.process["upload_pageable_bytes"]


def tables(workload: Path) -> list[str]:
    """The statements that register a workload's tables."""
    statements = []
    for table in sorted((workload / "tables").iterdir()):
        key = table / "order"
        order = f'WITH ORDER ("{key.read_text().strip()}")' if key.exists() else ""
        statements.append(
            f"CREATE EXTERNAL TABLE {table.name} STORED AS PARQUET {order} "
            f"LOCATION '{table}/*.parquet'"
        )
    return statements


def build_library(sqllogic: Path, scratch: Path) -> None:
    """Builds the kernels that do not depend on the query, for runs with this `scratch`."""
    command = [str(SIMULATE), str(sqllogic), "cli", "--device=cuda", "doctor"]
    environment = os.environ | {"DATAFUSION_CUDA_CACHE": str(scratch / "kernels")}
    subprocess.run(command, env=environment, capture_output=True, check=True)


def simulate(sqllogic: Path, scratch: Path, statements: list[str], **settings: int) -> Run:
    """One process, in strict mode. Runs with the same `scratch` share a kernel cache.

    Each of `settings` is one of the simulator's, in lower case and without its prefix.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    report = folder / "counters.tsv"
    environment = os.environ | {
        "CUDA_SIM_REPORT": str(report),
        # With fewer, the first blocks would take every tile that is handed out by ticket.
        "CUDA_SIM_RESIDENT_BLOCKS": str(MULTIPROCESSORS),
        **{f"CUDA_SIM_{name.upper()}": str(value) for name, value in settings.items()},
        "DATAFUSION_CUDA_CACHE": str(scratch / "kernels"),
        "DATAFUSION_CUDA_DUMP": str(folder),
    }
    shell = [str(sqllogic), "cli", "--device=cuda", "--strict", "--quiet", "--format=table"]
    command = [str(SIMULATE), *shell, "--maxrows=2", "--command", *SETTINGS, *statements]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{statements[-1]}\n{done.stderr}")

    by_kernel, by_process = (part.splitlines() for part in report.read_text().split("\n\n"))
    kernels = {
        row["kernel"].removesuffix("_kernel"): Counter(
            {name: int(count) for name, count in row.items() if count.isdigit()}
        )
        for row in csv.DictReader(by_kernel, delimiter="\t")
    }
    process = Counter({name: int(count) for name, count in map(str.split, by_process[1:])})
    return Run(kernels, process, sorted(folder.glob("*.cu")), done.stdout)
