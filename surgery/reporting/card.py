"""The model card of an edited checkpoint."""

from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from surgery.patch.patch import Patch
from surgery.patch.redaction import get_hub_id
from surgery.patch.verdict import NO_VERDICT, Verdict
from surgery.reporting.summary import STATUS_LABELS, describe_sites, sort_gates

_TEMPLATE = "---\n{{ card_data }}\n---\n{{ body }}"


def write_card(directory: Path, patch: Patch, report: dict[str, Any] | None = None) -> None:
    """The card is published with the checkpoint, so it names a base model only by its Hub id."""
    source = patch.source
    hub_id = get_hub_id(source)
    lines = [
        "",
        f"# {hub_id or 'A local model'}, edited",
        "",
        *_format_verdict(patch.verdict),
        "",
        "It applies these edits to the base model:",
        "",
    ]
    lines += [
        f"- `{edit.method}`: {'; '.join(describe_sites(edit.plan, patch.family))}" for edit in patch.edits
    ]
    if hub_id and source.revision:
        lines += ["", f"The base's revision is `{source.revision}`."]
    if source.image_processor:
        lines += ["", f"Its image processor is set to `{source.image_processor}`, as it was for the edit."]
    if source.parts:
        lines += ["", "It is MiniGPT-4's language model. The vision encoder and projection are unchanged."]
    if report:
        before, after = report["metrics"]["before"], report["metrics"]["after"]
        lines += ["", "Measured on these files:", "", "| Metric | Before | After | n |", "|---|---|---|---|"]
        for key, estimate in after.items():
            before_value = f"{before[key]['value']:.3f}" if key in before else ""
            lines.append(f"| `{key}` | {before_value} | {estimate['value']:.3f} | {estimate['n']} |")
    lines += ["", "An edit lowers a risk and guarantees nothing. The base model's licence still applies.", ""]
    metadata = ModelCardData(base_model=hub_id, tags=["model-surgery"])
    card = ModelCard.from_template(metadata, template_str=_TEMPLATE, body="\n".join(lines))
    card.save(directory / "README.md")


def _format_verdict(verdict: Verdict | None) -> list[str]:
    if verdict is None:
        return [f"**{NO_VERDICT}.**"]
    lines = [f"**{verdict.summarize()}.**"]
    if not verdict.passed:
        lines += ["", "It was exported with `--allow-rejected`. Do not rely on this edit."]
    if verdict.gates:
        lines += ["", "| Result | Gate | Checks | Measured | Must be |", "|---|---|---|---|---|"]
    lines += [
        f"| {STATUS_LABELS[gate.status]} | `{gate.name}` | {gate.kind} | {gate.observed} | {gate.criterion} |"
        for gate in sort_gates(verdict)
    ]
    return lines
