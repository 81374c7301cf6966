"""Render the result of `bench` as a table and a plot."""

from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from surgery.commands.bench import UNEDITED
from surgery.reporting.plots import plot_panels


def build_bench_table(result: dict[str, Any]) -> Table:
    table = Table("Batch × prompt", "Variant", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.caption = (
        f"Medians on {result['device']} in {result['dtype']}, and changes from unedited with 95% intervals. "
        "'same': within the noise, which is that of unedited against itself."
    )
    for heading in ("First token", "Per token", "Tokens/s", "Peak MiB"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in result["rows"]:
        shape = f"{row['batch']} × {row['length']}" if row["way"] == UNEDITED else ""
        times = (_format_timing(row[phase], row["way"] == UNEDITED) for phase in ("first_token", "per_token"))
        table.add_row(
            shape, row["way"], *times, f"{row['tokens_per_second']:,.0f}", f"{row['peak_bytes'] / 2**20:,.0f}"
        )
    return table


def _format_timing(timing: dict[str, Any], is_baseline: bool) -> str:
    if is_baseline:
        return f"{1000 * timing['seconds']:.2f} ms"
    low, high = timing["interval"]
    return (
        f"{'same' if timing['within_noise'] else format(timing['ratio'] - 1, '+.1%')} ±{(high - low) / 2:.1%}"
    )


def plot_bench(result: dict[str, Any], path: Path) -> None:
    panels: dict[str, list[tuple[str, float, float, float]]] = {}
    for phase, title in (("per_token", "Per token"), ("first_token", "First token")):
        for row in result["rows"]:
            points = panels.setdefault(f"{title} / unedited, {row['batch']} × {row['length']}", [])
            if row["way"] != UNEDITED:
                points.append((row["way"], row[phase]["ratio"], *row[phase]["interval"]))
    plot_panels(panels, path)
