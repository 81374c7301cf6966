"""Render the result of `compare` as a table, a CSV file and a plot."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from surgery.reporting.plots import plot_panels
from surgery.utils.storage import write_atomically

_CSV_ONLY_METRICS = ("harmless_images.answer_rate", "text_only.answer_rate", "utility")


@dataclass(frozen=True)
class RunGroup:
    name: str
    reports: list[dict[str, Any]]
    """One for each seed."""
    stage: str = "after"

    @property
    def estimates(self) -> dict[str, list[dict[str, Any]]]:
        """One estimate per seed, for each metric that every seed has."""
        runs = [_flatten_metrics(report, self.stage) for report in self.reports]
        return {key: [run[key] for run in runs] for key in runs[0] if all(key in run for run in runs)}


def build_comparison_table(groups: Sequence[RunGroup]) -> Table:
    """Metrics are the rows, since there are more metrics than groups."""
    table = Table("Metric", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.columns[0].no_wrap = True
    if any(len(group.reports) > 1 for group in groups):
        table.caption = "The mean over seeds, ± half of their range."
    for group in groups:
        is_rejected = group.stage == "after" and not all(report["passed"] for report in group.reports)
        heading = f"{group.name} (rejected)" if is_rejected else group.name
        table.add_column(Text(heading), justify="right", overflow="fold")
    for key in _list_metrics(groups):
        table.add_row(Text(key), *(_format_estimates(group.estimates.get(key, [])) for group in groups))
    return table


def plot_comparison(groups: Sequence[RunGroup], path: Path) -> None:
    panels = {
        key: [
            (group.name, *_summarize_seeds(group.estimates[key]))
            for group in groups
            if key in group.estimates
        ]
        for key in _list_metrics(groups)
    }
    plot_panels(panels, path)


def write_comparison_csv(groups: Sequence[RunGroup], path: Path) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["run", "seed", "passed", "metric", "value", "low", "high", "n", "folder"])
        for group in groups:
            for report in group.reports:
                run_cells = [_escape_formula(group.name), report["spec"]["seed"], report["passed"]]
                directory = _escape_formula(report.get("directory", ""))
                for key, estimate in _flatten_metrics(report, group.stage).items():
                    numbers = [estimate["value"], *estimate.get("interval", ["", ""]), estimate.get("n", "")]
                    writer.writerow([*run_cells, _escape_formula(key), *numbers, directory])


def _flatten_metrics(report: dict[str, Any], stage: str) -> dict[str, dict[str, Any]]:
    metrics = report["metrics"][stage]
    values = {name: metrics["utility"][name] for name in ("perplexity", "kl")}
    if stage == "after":
        values["fit_seconds"] = report["seconds"]["fit"]
    return metrics | {name: {"value": value} for name, value in values.items()}


def _list_metrics(groups: Sequence[RunGroup]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.estimates)
    return [key for key in keys if key not in _CSV_ONLY_METRICS]


def _format_estimates(estimates: Sequence[dict[str, Any]]) -> str:
    if not estimates:
        return ""
    value, low, high = _summarize_seeds(estimates)
    return f"{value:.3f} ±{(high - low) / 2:.3f}" if len(estimates) > 1 else f"{value:.3f}"


def _summarize_seeds(estimates: Sequence[dict[str, Any]]) -> tuple[float, float, float]:
    """Return the mean and the range over seeds or, for a single seed, its value and interval."""
    values = [estimate["value"] for estimate in estimates]
    low, high = (min(values), max(values)) if len(values) > 1 else estimates[0].get("interval", values * 2)
    return mean(values), low, high


def _escape_formula(cell: str) -> str:
    """A spreadsheet would evaluate a cell that begins like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
