"""Write interval plots to image files."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path

from surgery.utils.storage import write_atomically

Point = tuple[str, float, float, float]
"""A name, a value, and the ends of its interval."""
_MAX_COLUMNS = 3


def plot_panels(panels: Mapping[str, Sequence[Point]], path: Path) -> None:
    """Draw one panel for each title in `panels`, with one row for each point's name."""
    from matplotlib.figure import Figure  # Slow to import.

    names = list(dict.fromkeys(name for points in panels.values() for name, *_ in points))
    column_count, row_count = min(_MAX_COLUMNS, len(panels)), ceil(len(panels) / _MAX_COLUMNS)
    figure = Figure(
        (2.5 + 3 * column_count, row_count * (0.9 + 0.3 * len(names))), dpi=130, layout="constrained"
    )
    grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False).flatten()
    for axes, (title, points) in zip(grid, panels.items(), strict=False):
        for name, value, low, high in points:
            axes.plot([low, high], [names.index(name)] * 2, color="#7aa6c2", linewidth=3)
            axes.plot(value, names.index(name), "o", color="#17405c")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.grid(alpha=0.3)
    for unused_axes in grid[len(panels) :]:
        unused_axes.set_visible(False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix.removeprefix(".") or "png")
