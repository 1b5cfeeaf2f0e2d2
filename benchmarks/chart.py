"""Draws the race's ratios."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

SERIES = [
    ("no jit, against eager PyTorch", "#fdba74"),
    ("fs.jit, against the fastest peer", "#c2410c"),
    ("inside PyTorch, against its faster mode", "#1d4ed8"),
]


def draw(ratios: dict[str, list[float]], path: Path) -> None:
    """Each workload has a ratio for each of the series."""
    figure = Figure(figsize=(7.5, 0.45 * len(ratios) + 0.9), layout="constrained")
    axes = figure.subplots()
    for k, (label, colour) in enumerate(SERIES):
        values = [row[k] for row in ratios.values()]
        places = [row + 0.29 * (k - 1) for row in range(len(ratios))]
        bars = axes.barh(places, [x - 1 for x in values], 0.29, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{x:.1f}×" for x in values], padding=2, fontsize=7.5)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5×", "1×", "2×", "4×", "8×", "16×"])
    axes.minorticks_off()
    axes.set_yticks(range(len(ratios)), [name.replace("_", " ") for name in ratios])
    axes.set(ylim=(len(ratios) - 0.4, -0.6), xlabel="fusile's speed, as a multiple of the other's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fusile"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
