"""Measures the estimator's error, from the plans that `sqllogic time FOLDER --analyze` prints on stderr.

A node's *q-error* is its estimated rows over its actual ones, or the inverse if that is greater.
"""

import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

UNITS = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}


def depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def slots(key: str, text: str) -> set[str]:
    return set(re.findall(r"#\d+", " ".join(re.findall(rf"{key}=\[[^\]]*\]", text))))


def errors(lines: list[str]) -> Iterator[tuple[str, float]]:
    """Leaves out the nodes that never ran, or that a join above them has spared some rows."""
    for start, line in enumerate(lines):
        node = re.match(r" *(\w+): .*estimated_rows=(\d+).*output_rows=([\d.]+) ?([KMB]?)", line)
        if node is None:
            continue
        ends = (end for end in range(start + 1, len(lines)) if depth(lines[end]) <= depth(line))
        subtree = "".join(lines[start : next(ends, len(lines))])
        if slots("runtime_filters", subtree) <= slots("makes_filters", subtree):
            estimated, actual = max(float(node[2]), 1), max(float(node[3]) * UNITS[node[4]], 1)
            yield node[1], max(estimated / actual, actual / estimated)


def main() -> None:
    by_node: dict[str, list[float]] = defaultdict(list)
    for name, error in errors(sys.stdin.readlines()):
        by_node[name].append(error)
    print("| Node | Count | Median q-error | 9 in 10 are within |\n|---|--:|--:|--:|")
    for name, found in sorted(by_node.items()):
        ninth = sorted(found)[len(found) * 9 // 10]
        print(f"| `{name}` | {len(found)} | {statistics.median(found):.1f} | {ninth:.1f} |")


if __name__ == "__main__":
    main()
