"""Judges the CUDA path's measures, and prints them as a table. Run it with `benches/cuda-path`."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cuda_measures import DENSE, Bench, Measure
from workloads import WORKLOADS

# Shares of each workload's full size. The wider and larger ones only repeat these kernels.
SIZES = {
    "tpch-1": 0.02,
    "filter-group": 0.002,
    "rolling-10": 0.04,
    "intervals": 0.0005,
    "operators": 0.008,
    "tiny": 1.0,
}
MISSED = "**missed**"

WAITS = "the host must read how many rows came out before it can copy them"
LOOKUPS = "it looks codes up in a Parquet dictionary, which is not a dense read"

# By measure, then by kernel or query: the worst figure that is let pass, and why it misses.
EXCEPTIONS: dict[str, dict[str, tuple[float, str]]] = {
    "Sectors used by dense reads and writes, %": {f"{q}: unpack": (50, LOOKUPS) for q in DENSE},
    "Instructions a row in the longest thread": {
        "4 groups: aggregate_codes": (0.012, "by ticket, a block may take five tiles and not four"),
    },
    "Global atomics a row, few groups": {
        "100 groups": (0.05, "each block publishes every group, and has only one tile of rows"),
    },
    "Mean blocks a launch, a million rows": {
        "one partition: build_level": (62, "it works on spans of 16 rows, 1,024 to a block"),
        "one partition: scan": (41, "it sums a radix pass's counts of digits, 2,048 to a block"),
    },
    "Streaming: synchronisations a batch": {
        "filter and project": (2, WAITS),
        "probe": (2, WAITS),
    },
    "Bytes uploaded by queries on cached tables": {
        "tpch-1": (6144, "long literals, and the lists of over 8 columns that a gather takes"),
        "rolling-10": (2048, "the list of columns that one launch takes"),
    },
    "Cached TPC-H, as at scale 100: synchronisations": {
        "all": (500, "the host reads how many rows each segment gave to a join or a sort"),
    },
    "Cached TPC-H, as at scale 100: driver calls a launch": {
        "all": (8.5, "events time each kernel for the metrics, and its status is cleared and read"),
    },
    "Warp instructions a row, cached": {
        "q01": (5.5, "a row is compared with each group in a lane's registers"),
    },
    "Kernels compiled for new literals": {
        "q11": (2, "at this scale the first literal gives no rows, so nothing was sorted"),
    },
}


def verdict(measure: Measure, subject: str) -> str:
    if measure.is_time:
        return "met" if measure.is_within(subject, measure.limit) else "over, but times never fail"
    if measure.is_within(subject, measure.limit):
        return "met"
    ceiling, reason = EXCEPTIONS.get(measure.name, {}).get(subject, (measure.limit, ""))
    return f"excepted to {ceiling:g}: {reason}" if measure.is_within(subject, ceiling) else MISSED


def rows(measure: Measure) -> Iterator[tuple[str, str, str, str]]:
    """The worst figure that meets the target, then every one that does not."""
    figures = measure.figures
    assert figures, f"nothing was measured for {measure.name}"
    met = [subject for subject in figures if measure.is_within(subject, measure.limit)]
    worst = sorted(met, key=figures.__getitem__, reverse=not measure.at_least)[:1]
    target = f"{'at least' if measure.at_least else 'at most'} {measure.limit:g}"
    for subject in worst + [subject for subject in figures if subject not in met]:
        among = f", the worst of {len(met)}" if subject in met and len(met) > 1 else ""
        figure = f"{figures[subject]:.4g} ({subject}{among})"
        yield measure.name, target, figure, verdict(measure, subject)


def main(sqllogic: Path) -> int:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name, size in SIZES.items():
            WORKLOADS[name].write(scratch / name, str(sqllogic), size)
        bench = Bench(sqllogic, scratch, [scratch / name for name in SIZES], scratch / "tpch-1")
        print("Simulator counts and ptxas reports. No GPU measured these.\n")
        print("| Measure | Target | Figure | Result |\n|---|---|---|---|")
        misses = 0
        for measure in bench.measures():
            for row in rows(measure):
                print("|", " | ".join(row), "|", flush=True)
                misses += row[-1] == MISSED
    if misses:
        print(f"\n{misses} missed. Mend each, or give its reason in EXCEPTIONS.", file=sys.stderr)
    return min(misses, 1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
