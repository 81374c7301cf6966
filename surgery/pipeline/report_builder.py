"""The report of a job. It holds no path, reply, image, row or private spec value, so it can be shared."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from surgery.folding.approximate import ApproximateFold
from surgery.methods.base import FitResult
from surgery.patch.redaction import get_hub_id, redact_section
from surgery.patch.verdict import Verdict
from surgery.pipeline.cache_keys import compute_table_digest
from surgery.pipeline.faults import label_plan_rows, relabel_faults
from surgery.pipeline.measurements import Measurements
from surgery.pipeline.plan import Plan
from surgery.reporting.page import render_report_page
from surgery.reporting.schema import EditMetrics, EditReport, Fault, JobMetrics, Report, SiteReport
from surgery.reporting.summary import describe_sites
from surgery.spec.schema import Spec
from surgery.utils import distributed
from surgery.utils.storage import write_json

_LIBRARIES = ("model-surgery", "torch", "transformers")


@dataclass(frozen=True)
class JobStatistics:
    seconds: dict[str, float]
    """By stage."""
    encoded_image_count: int


def build_report(
    plan: Plan,
    fit_results: Sequence[FitResult],
    approximate_fold: ApproximateFold | None,
    measurements: Measurements,
    verdict: Verdict,
    statistics: JobStatistics,
) -> Report:
    source, after = plan.spec.model, measurements.after
    return Report(
        passed=verdict.passed,
        failed_checks=[gate.describe() for gate in verdict.select_gates("failed")],
        model=(get_hub_id(source) or "a local model")
        + (f", taught {source.taught}" if source.taught else ""),
        measured_on="hooked model" if plan.spec.fold == "none" else "reloaded checkpoint",
        metrics=JobMetrics.model_validate({"before": measurements.before, "after": after.metrics}),
        verdict=verdict,
        seconds=statistics.seconds,
        approximate_fold=approximate_fold.details if approximate_fold else None,
        images_encoded=statistics.encoded_image_count,
        faults=[Fault(**fault) for fault in relabel_faults(after.faults, label_plan_rows(plan))],
        edits=[
            _build_edit_report(plan, index, result, measurements) for index, result in enumerate(fit_results)
        ],
        spec=redact_section(resolve_spec(plan), exclude={"variants"}),
        inputs_sha256=plan.content_digest,
        processes=distributed.get_world_size(),
        device=str(plan.base.device),
        dtype=str(plan.base.dtype).removeprefix("torch."),
        versions={name: version(name) for name in _LIBRARIES},
    )


def _build_edit_report(plan: Plan, index: int, result: FitResult, measurements: Measurements) -> EditReport:
    edit, split, table = result.edit, plan.splits[index], plan.tables[index]
    # A method's details never replace a field of the schema.
    details = {
        f"details.{name}" if name in EditReport.model_fields else name: value
        for name, value in result.details.items()
    }
    measured_fields = {}
    if measurements.edits:
        values = asdict(measurements.edits[index])
        stages = {stage: values.pop(stage) for stage in EditMetrics.model_fields}
        measured_fields = {"metrics": stages, **values}
    return EditReport(
        method=edit.method,
        changes=list(describe_sites(edit.plan, plan.info.family)),
        weights=[delta.weight for delta in edit.deltas],
        sites=[
            SiteReport(
                layer=intervention.site.layer, point=intervention.site.point, at=intervention.selector.at
            )
            for intervention in edit.interventions
        ],
        rows=split.count_rows() if split else None,
        table_sha256=compute_table_digest(table) if table else None,
        fold=plan.folds.describe(edit.plan),
        hyperparameters=result.hyperparameters,
        **(details | measured_fields),
    )


def resolve_spec(plan: Plan) -> Spec:
    """Return the spec at the model's fetched revision. With `model.taught` it has no cache path."""
    return plan.spec if plan.spec.model.taught else plan.spec.model_copy(update={"model": plan.base.source})


def write_report(report: dict[str, Any], directory: Path) -> None:
    write_json(directory / "report.json", report)
    (directory / "report.html").write_text(render_report_page(report), encoding="utf-8")
