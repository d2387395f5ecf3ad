"""Draws speed-ups as a bar chart."""

from collections.abc import Mapping
from pathlib import Path


def draw(speed_ups: Mapping[str, float], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.8 + 0.27 * len(speed_ups)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(list(speed_ups), list(speed_ups.values()), color="#3b7dd8"), fmt="%.1f×", padding=3
    )
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel(title)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kgen"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
