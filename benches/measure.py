"""Runs one engine in one regime as a process of its own, within limits of time and memory."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

OUT_OF_MEMORY, TIMED_OUT, SKIPPED, FAILED = "out of memory", "timed out", "skipped", "failed"
# Stop before the kernel thrashes, or kills some other program.
RESERVE_BYTES = 400 << 20
POLL_SECONDS = 0.05


@dataclass
class Measurement:
    # The engine's line of JSON for each query that it finished.
    queries: dict[str, dict[str, Any]]
    peak_rss: int = 0
    # Why it did not finish the rest.
    failure: str | None = None


def proc_bytes(file: str, field: str) -> int:
    """A size from a file under /proc, or 0 if it has none, as for a process that has ended."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc", file).read_text())
    return int(found[1]) * 1024 if found else 0


def watch(process: subprocess.Popen[bytes], time_limit: float) -> tuple[int, str | None]:
    """Waits, and gives the peak RSS and any reason for having ended the process early."""
    deadline, peak = time.monotonic() + time_limit, 0
    try:
        while process.poll() is None:
            # getrusage would also count this process before the exec, and the host's compiler.
            peak = max(peak, proc_bytes(f"{process.pid}/status", "VmHWM"))
            if proc_bytes("meminfo", "MemAvailable") < RESERVE_BYTES:
                return peak, OUT_OF_MEMORY
            if time.monotonic() > deadline:
                return peak, TIMED_OUT
            time.sleep(POLL_SECONDS)
        return peak, None
    finally:
        process.kill()
        process.wait()


def measure(command: list[str], threads: int, time_limit: float, cache: Path | None) -> Measurement:
    """The process gets a copy of the kernel cache `cache`, or else the usual one."""
    # The folder has that copy, and takes whatever DuckDB spills.
    with TemporaryDirectory() as scratch:
        output, errors = Path(scratch, "stdout"), Path(scratch, "stderr")
        environment = os.environ | {"POLARS_MAX_THREADS": str(threads)}
        if cache:
            shutil.copytree(cache, f"{scratch}/kernels")
            environment["DATAFUSION_CUDA_CACHE"] = f"{scratch}/kernels"
        with output.open("w") as out, errors.open("w") as err:
            process = subprocess.Popen(
                command, cwd=scratch, env=environment, stdout=out, stderr=err
            )
        peak, failure = watch(process, time_limit)
        printed, complaint = output.read_text(), errors.read_text()

    if process.returncode and not failure:
        refused = re.search("memory allocation of|Out of Memory Error|MemoryError", complaint)
        failure = OUT_OF_MEMORY if refused or process.returncode == -signal.SIGKILL else FAILED
        print(complaint, file=sys.stderr)
    # Rust and JSON spell infinity differently, and a killed process may leave half a line.
    lines = map(json.loads, re.sub(r"\binf\b", "Infinity", printed).split("\n")[:-1])
    return Measurement({line["query"]: line for line in lines}, peak, failure)
