"""Runs each engine as a process of its own, within limits of time and memory.

The processes take turns on each query, so that a slow spell of a shared machine falls on them all.
"""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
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


class Engine:
    """A process that waits for a line of input before each query, and answers with one of JSON."""

    def __init__(self, command: list[str], scratch: Path, threads: int, cache: Path | None) -> None:
        # The folder has a copy of the kernel cache, and takes whatever DuckDB spills.
        environment = os.environ | {"POLARS_MAX_THREADS": str(threads)}
        if cache:
            shutil.copytree(cache, scratch / "kernels")
            environment["DATAFUSION_CUDA_CACHE"] = str(scratch / "kernels")
        self.errors, self.measurement, self.seconds = scratch / "stderr", Measurement({}), 0.0
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*command, "--in-turns"],
                bufsize=0,
                cwd=scratch,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )

    def take_turn(self, time_limit: float) -> bool:
        """Lets it run one query, and returns whether it may have more."""
        assert self.process.stdin and self.process.stdout
        started, result = time.monotonic(), self.measurement
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        while not select.select([self.process.stdout], [], [], POLL_SECONDS)[0]:
            if proc_bytes("meminfo", "MemAvailable") < RESERVE_BYTES:
                result.failure = OUT_OF_MEMORY
            elif self.seconds + time.monotonic() - started > time_limit:
                result.failure = TIMED_OUT
            if result.failure:
                self.end()
                return False
        self.seconds += time.monotonic() - started
        # getrusage would also count this process before the exec, and the host's compiler.
        result.peak_rss = max(result.peak_rss, proc_bytes(f"{self.process.pid}/status", "VmHWM"))
        printed = self.process.stdout.readline().decode()
        # A killed process may leave half a line, and Rust and JSON spell infinity differently.
        if printed.endswith("\n"):
            line = json.loads(re.sub(r"\binf\b", "Infinity", printed))
            result.queries[line["query"]] = line
            return True
        if status := self.process.wait():
            complaint = self.errors.read_text()
            refused = re.search("memory allocation of|Out of Memory Error|MemoryError", complaint)
            result.failure = OUT_OF_MEMORY if refused or status == -signal.SIGKILL else FAILED
            print(complaint, file=sys.stderr)
        return False

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def measure(
    commands: dict[str, list[str]], threads: int, time_limit: float, cache: Path | None
) -> dict[str, Measurement]:
    """Each process gets a copy of the kernel cache `cache`, or else the usual one."""
    with ExitStack() as stack:
        engines = {}
        for name, command in commands.items():
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            engines[name] = Engine(command, scratch, threads, cache)
            stack.callback(engines[name].end)
        running = list(engines.values())
        while running:
            running = [engine for engine in running if engine.take_turn(time_limit)]
        return {name: engine.measurement for name, engine in engines.items()}
