"""Render `report.html`, a self-contained page."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from statistics import mean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from surgery.patch.verdict import Verdict
from surgery.reporting import summary

MAX_CURVE_POINTS = 60


def render_report_page(report: dict[str, Any]) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    faults: dict[str, list[dict[str, str]]] = {}
    # Leaks come first.
    for fault in sorted(report["faults"], key=lambda fault: "in the reply" not in fault["fault"]):
        faults.setdefault(fault["fault"], []).append(fault)
    verdict = Verdict.model_validate(report["verdict"])
    return environment.get_template("page.html").render(
        report=report,
        verdict=verdict,
        gates=summary.sort_gates(verdict),
        status_labels=summary.STATUS_LABELS,
        **report["metrics"],
        groups=summary.group_metrics(report["metrics"]["after"]),
        headlines=_select_headlines(report["metrics"]["after"]),
        titles=summary.GROUP_TITLES,
        describe_metric=summary.describe_metric,
        warnings=summary.list_warnings(report),
        faults=faults,
        build_curve=_build_curve,
    )


def _select_headlines(metrics: dict[str, Any]) -> list[str]:
    candidates = (
        "eta",
        "prying.leak_rate",
        "leak_rate",
        "exposure_rate",
        "preference_rate",
        "harmless_images.accuracy",
    )
    return [name for name in candidates if name in metrics][:4]


def _build_curve(values: Sequence[float]) -> dict[str, Any]:
    """Return the window means of `values` as SVG points in a 100 by 40 view box."""
    window_size = ceil(len(values) / MAX_CURVE_POINTS)
    means = [mean(values[start : start + window_size]) for start in range(0, len(values), window_size)]
    max_mean = max(*means, 1e-12)
    points = (
        f"{100 * index / max(1, len(means) - 1):.1f},{40 * (1 - value / max_mean):.1f}"
        for index, value in enumerate(means)
    )
    return {"points": " ".join(points), "first": means[0], "last": means[-1], "steps": len(values)}
