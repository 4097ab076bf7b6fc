"""Which operators of a plan run where, and why."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reason:
    """One thing that keeps an operator off the device.

    Attributes:
        code: A stable name, such as "small-input", for programs to test.
        kind: "unsupported", "not-worth-it" or "unavailable".
        message: The reason in words.
        expression: The expression at fault, if there is one, as `EXPLAIN` shows it.
        advice: What to do.
    """

    code: str
    kind: str
    message: str
    expression: str | None
    advice: str | None


@dataclass(frozen=True)
class CpuNode:
    """An operator that runs on the CPU, under the name that `gpu.allow_cpu` takes."""

    name: str
    reasons: tuple[Reason, ...]


@dataclass(frozen=True)
class PlacementReport:
    """The operators of a plan, by where they run. Sources, sinks and transfers count as neither.

    Printing it lists the operators on the CPU, from the root down, with their reasons.
    """

    device_node_count: int
    cpu_nodes: tuple[CpuNode, ...]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text
