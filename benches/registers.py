"""Compares each kernel's registers and spills with a committed snapshot.

No limit could do that job, because `__launch_bounds__` makes the assembler keep to one. A kernel is
known by its query and its entry point, as its hash changes with any edit of a header.
"""

import difflib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from ptxas import Assembly

SNAPSHOT = Path(__file__).resolve().with_name("registers.tsv")


def lines(kernels: dict[str, set[str]], built: dict[str, Mapping[str, Assembly]]) -> Iterator[str]:
    """`kernels` has each query's file names, and `built` each compiler's results by file name."""

    def row(name: str) -> tuple[str, list[int]]:
        # A kernel that does not compile has a measure of its own to fail.
        assemblies = [own.get(name, Assembly(0, 0, 0)) for own in built.values()]
        counts = [count for own in assemblies for count in (own.registers, own.spilled_bytes)]
        return name.partition("_kernel-")[0], counts

    columns = [f"{count}, {where}" for where in built for count in ("registers", "bytes spilled")]
    yield "\t".join(["query", "kernel", *columns])
    for query, names in sorted(kernels.items()):
        for entry, counts in sorted(map(row, names)):
            yield "\t".join([query, entry, *map(str, counts)])


def count_changes(kernels: dict[str, set[str]], built: dict[str, Mapping[str, Assembly]]) -> int:
    """Prints the lines that differ, and returns their number. UPDATE_SNAPSHOTS accepts them."""
    measured = list(lines(kernels, built))
    if "UPDATE_SNAPSHOTS" in os.environ:
        SNAPSHOT.write_text("".join(f"{line}\n" for line in measured))
    expected = SNAPSHOT.read_text().splitlines() if SNAPSHOT.exists() else []
    changes = [line for line in difflib.ndiff(expected, measured) if line[0] in "+-"]
    if changes:
        advice = f"{SNAPSHOT.name} differs. To accept these counts, set UPDATE_SNAPSHOTS=1:"
        print(advice, measured[0], *changes, sep="\n", file=sys.stderr)
    return len(changes)
