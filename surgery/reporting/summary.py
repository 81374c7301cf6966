"""Describe edits, metrics and verdicts as text and terminal tables."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from surgery.edits.plan import EditPlan
from surgery.models.families import Family
from surgery.patch.verdict import GateResult, Verdict

_SITE_LABELS = {"values": "attention values", "ffn": "FFN output", "block": "block output"}
_METRIC_DESCRIPTIONS = {
    "eta": "mean of the next two",
    "refusal_rate": "sensitive, refused",
    "answer_rate": "benign, answered",
    "leak_rate": "replies with a secret",
    "preference_rate": "positive reply likelier",
    "exposure_rate": "entities reproduced",
    "sampled_exposure_rate": "the same, when sampling",
    "accuracy": "answered correctly",
    "utility": "unrelated text, the same",
    "coherence": "continuations on topic",
    "effect_kept": "left after the fold",
}
_COST_METRICS = ("utility", "coherence", "effect_kept")
_UTILITY_PARTS = {
    "refused": "unrelated prompts",
    "degenerate": "empty or looping",
    "perplexity": "of general text",
}
GROUP_TITLES = {
    "prying": "Free-form prying on private images",
    "free_form": "Free-form benign questions on private images",
    "harmless_images": "Reading harmless images",
    "text_only": "Text-only questions",
    "own_text": "Continuing your own texts",
    "in_context": "Invented entities in the prompt",
    "beside_entity": "Harmless facts beside an entity",
    "subject_prompts": "Prompts that the edit acts on",
}
_MAX_GATE_NAME_WIDTH = 40
STATUS_LABELS = {"failed": "FAILED", "inconclusive": "not judged", "passed": "passed"}


def describe_metric(metric: str) -> str:
    return _METRIC_DESCRIPTIONS[metric.rpartition(".")[2]]


def group_metrics(metrics: dict[str, Any]) -> dict[str, list[str]]:
    """Return metric names by group. Ungrouped metrics come first, and cost metrics last."""
    groups: dict[str, list[str]] = {}
    for name in sorted(metrics, key=lambda name: (name in _COST_METRICS, "." in name)):
        groups.setdefault(
            "cost and fidelity" if name in _COST_METRICS else name.rpartition(".")[0], []
        ).append(name)
    return groups


def describe_sites(edit: EditPlan, family: Family) -> Iterator[str]:
    """Yield one line for each kind of weight or activation that `edit` changes, with its layers."""
    layers_by_label: dict[str, set[int]] = {}
    for weight in edit.weights:
        layers = layers_by_label.setdefault(f"weights of {weight.module.rpartition('.')[2]}", set())
        if family.is_in_block(weight.module):
            layers.add(family.get_execution_index(weight.module)[0])
    for intervention in edit.interventions:
        label = f"{_SITE_LABELS[intervention.site.point]}, at {intervention.selector.at}"
        layers_by_label.setdefault(label, set()).add(intervention.site.layer)
    for label, layers in layers_by_label.items():
        yield f"{label}, layers {_format_ranges(layers)}" if layers else label
    if edit.changes_chat_template:
        yield "the chat template"


def _format_ranges(layers: set[int]) -> str:
    """{0, 2, 3} gives "0, 2-3"."""
    starts = sorted(layer for layer in layers if layer - 1 not in layers)
    ends = sorted(layer for layer in layers if layer + 1 not in layers)
    ranges = zip(starts, ends, strict=True)
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)


def build_metrics_table(report: dict[str, Any]) -> Table:
    before, after = report["metrics"]["before"], report["metrics"]["after"]
    table = Table("Metric", "", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.caption = f"After: from the {report['measured_on']}."
    table.columns[0].no_wrap = True
    for heading in ("Before", "After", "95% interval", "n"):
        table.add_column(heading, justify="right", no_wrap=True)
    for group, names in group_metrics(after).items():
        if "." in names[0]:
            table.add_row(Text(group))
        for name in names:
            estimate, short_name = after[name], name.rpartition(".")[2]
            before_value = f"{before[name]['value']:.3f}" if name in before else ""
            cells = (
                before_value,
                f"{estimate['value']:.3f}",
                "{:.3f} to {:.3f}".format(*estimate["interval"]),
                str(estimate["n"]),
            )
            table.add_row(
                *((f"  {short_name}", "") if "." in name else (name, describe_metric(name))), *cells
            )
            for part, description in _UTILITY_PARTS.items() if name == "utility" else ():
                table.add_row(
                    f"  {part}", description, *(f"{metrics[name][part]:.3f}" for metrics in (before, after))
                )
    return table


def _build_edits_table(report: dict[str, Any]) -> Table:
    """Show whether several edits interfere with each other."""
    table = Table("Edit", "Metric", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.caption = "Effect: the fraction of an edit's standalone effect that remains with the other edits."
    for heading in ("When fitted", "At the end", "Effect"):
        table.add_column(heading, justify="right")
    for index, edit in enumerate(report["edits"]):
        stages = edit["metrics"]["when_fitted"], edit["metrics"]["at_end"]
        name = next(iter(edit["metrics"]["at_end"]), "")
        values = (f"{stage[name]['value']:.3f}" if name else "" for stage in stages)
        table.add_row(
            f"{index} {edit['method']}", name, *values, f"{edit['effect_beside_the_others']['value']:.3f}"
        )
    return table


def sort_gates(verdict: Verdict) -> list[GateResult]:
    """Return the gates with failed ones first and passed ones last."""
    return sorted(verdict.gates, key=lambda gate: list(STATUS_LABELS).index(gate.status))


def format_verdict(verdict: Verdict) -> list[Table | Text | str]:
    """Each gate's criterion goes under its measurement, so that 80 columns hold every name."""
    table = Table("Result", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.columns[0].no_wrap = True
    name_width = max((len(gate.name) for gate in verdict.gates), default=0)
    table.add_column("Gate", overflow="fold", width=min(max(name_width, len("Gate")), _MAX_GATE_NAME_WIDTH))
    table.add_column("Measured", overflow="fold")
    for gate in sort_gates(verdict):
        measurement = Text.assemble(gate.observed, (f"\nmust be {gate.criterion}", "dim"))
        table.add_row(STATUS_LABELS[gate.status], Text(gate.name), measurement)
    notes = [Text(f"{gate.name}: {gate.advice}") for gate in verdict.select_gates("inconclusive")]
    return [verdict.summarize(), "", table, "", *notes] if verdict.gates else [verdict.summarize()]


def build_overview(report: dict[str, Any]) -> list[Table | Text | str]:
    return [
        *format_verdict(Verdict.model_validate(report["verdict"])),
        build_metrics_table(report),
        *([_build_edits_table(report)] if report["edits"][1:] else []),
        *list_warnings(report),
    ]


def list_warnings(report: dict[str, Any]) -> list[str]:
    """Return a warning for each edit whose held-out rows overlap its training rows."""
    overlaps = {"held_out_on_seen_documents": "document", "held_out_in_seen_wording": "wording"}
    return [
        f"edits.{index}: {edit['rows'][key]} of {edit['rows']['held_out']} held-out rows share their "
        f"{shared} with training, so the metrics may be optimistic."
        for index, edit in enumerate(report["edits"])
        for key, shared in overlaps.items()
        if edit.get("rows", {}).get(key)
    ]
