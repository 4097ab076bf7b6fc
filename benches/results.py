"""What the benchmark measured, as `results.json` keeps it."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from measure import Measurement

ENGINES = {"stock": "Stock", "device": "Device", "duckdb": "DuckDB", "polars": "Polars"}
REGIMES = {
    "parquet": "From Parquet",
    "resident": "Resident files",
    "memory": "From memory",
    "cached": "Cached on the device",
}


def nearest(engine: str, regime: str) -> str:
    """Only the device has a cache. The others read the same files, or are warmest in memory."""
    others = {"resident": "parquet", "cached": "memory"}
    return regime if engine == "device" else others.get(regime, regime)


def by_default(regime: str) -> str:
    """Names the device's first runs in `regime` with default settings."""
    return f"{regime} by default"


def after_doctor(regime: str, is_strict: bool = False) -> str:
    """Names the device's first runs in `regime`, with a kernel cache that has only the library."""
    return f"{regime} after doctor" + (", strict" if is_strict else "")


@dataclass(frozen=True)
class Setup:
    hardware: str
    threads: int
    device: str
    versions: str
    size: float


@dataclass
class Result:
    """One workload, in one invocation."""

    setup: Setup
    runs: int
    queries: list[str]
    # Whether the device's processes started with an empty kernel cache.
    is_cold: bool = True
    # By "engine/regime".
    measurements: dict[str, Measurement] = field(default_factory=dict)
    mismatches: list[str] = field(default_factory=list)

    def has(self, regime: str) -> bool:
        return any(key.endswith(regime) for key in self.measurements)

    def measurement(self, engine: str, regime: str) -> Measurement:
        return self.measurements.get(f"{engine}/{nearest(engine, regime)}", Measurement({}))

    def figure(
        self, engine: str, regime: str, query: str | None = None, name: str = "seconds"
    ) -> float | None:
        """For one query or summed over all. None unless the engine finished every one of them."""
        finished, wanted = (
            self.measurement(engine, regime).queries,
            [query] if query else self.queries,
        )
        if not finished.keys() >= set(wanted):
            return None
        return float(sum(finished[query][name] for query in wanted))

    def speed_up(
        self, regime: str, query: str | None = None, of: str = "device", over: str = "stock"
    ) -> float | None:
        return ratio(self.figure(over, regime, query), self.figure(of, regime, query))

    def speed_ups(self, regime: str, over: str = "stock") -> dict[str, float]:
        """The device's over another engine, for each query that both finished."""
        each = {query: self.speed_up(regime, query, over=over) for query in self.queries}
        return {query: value for query, value in each.items() if value}

    def mean_speed_up(self, regime: str, over: str = "stock") -> float | None:
        each = self.speed_ups(regime, over)
        return statistics.geometric_mean(each.values()) if each else None


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def load(path: Path) -> dict[str, Result]:
    results = json.loads(path.read_text()) if path.exists() else {}
    for result in results.values():
        result["setup"] = Setup(**result["setup"])
        measurements = result["measurements"].items()
        result["measurements"] = {key: Measurement(**value) for key, value in measurements}
    return {name: Result(**result) for name, result in results.items()}


def save(path: Path, results: dict[str, Result]) -> None:
    path.write_text(json.dumps({name: asdict(result) for name, result in results.items()}) + "\n")
