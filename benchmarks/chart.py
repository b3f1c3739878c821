"""The chart in docs/performance.md."""

import matplotlib
from matplotlib.figure import Figure


def draw(rows: dict[str, dict[str, float]], path: str) -> None:
    """One panel of bars for each row of CPU milliseconds."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "signoff", "font.size": 10})
    figure = Figure(figsize=(10, 2.6), layout="constrained", facecolor="white")
    for axes, (title, times) in zip(figure.subplots(1, len(rows), sharey=True), rows.items(), strict=True):
        bars = axes.barh(list(times), list(times.values()), color=["#0f766e"] + ["#b6bec9"] * (len(times) - 1))
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=title, xticks=[], xlabel="CPU ms", xlim=(0, 1.2 * max(times.values())), frame_on=False)
        axes.tick_params(length=0)
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
