"""Draws each engine's speed-up over stock DataFusion."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from results import ENGINES, REGIMES, Result

COLOURS = {"device": "#009e73", "duckdb": "#e69f00", "polars": "#0072b2"}
BAR = 0.27


def draw(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(12, 2 + 0.55 * len(results)), layout="constrained")
    panels = figure.subplots(1, len(REGIMES), sharex=True, sharey=True)
    drawn = [1.0]
    for panel, (regime, title) in zip(panels, REGIMES.items(), strict=True):
        panel.set_title(title + (", others from memory" if regime == "cached" else ""), fontsize=10)
        panel.axvline(1, color="black", linewidth=0.8)
        for row, result in enumerate(results.values()):
            if not result.has(regime):
                continue
            if result.figure("stock", regime) is None:
                reason = result.measurement("stock", regime).failure or "not run"
                panel.text(1, row, f" stock: {reason}", fontsize=8, va="center")
                continue
            for offset, (engine, colour) in enumerate(COLOURS.items(), -1):
                height = row + offset * BAR
                if value := result.speed_up(regime, of=engine):
                    bar = panel.barh(height, value - 1, BAR, left=1, color=colour)
                    panel.bar_label(bar, [f"{value:.3g}"], padding=2, fontsize=8)
                    drawn.append(value)
                elif failure := result.measurement(engine, regime).failure:
                    panel.text(1, height, f" {failure}", fontsize=8, va="center", color=colour)

    axes = panels[0]
    axes.set(xscale="log", xlim=(min(drawn) / 3, max(drawn) * 3), ylim=(len(results) - 0.5, -0.5))
    axes.set_yticks(range(len(results)), list(results))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter(NullFormatter())
    setups = {result.setup for result in results.values()}
    where = {f"Device: {s.device}. {s.hardware}. {s.size:g} times full size." for s in setups}
    figure.suptitle("\n".join(["Speed-up over stock DataFusion", *sorted(where)]))
    keys = [Patch(color=colour, label=ENGINES[engine]) for engine, colour in COLOURS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=120)
