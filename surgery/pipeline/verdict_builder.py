"""Evaluating a job's gates on its metrics."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from surgery.evaluation.estimates import Estimate
from surgery.models.source import read_json_object
from surgery.patch.patch import Patch
from surgery.patch.verdict import GateResult, GateStatus, Verdict
from surgery.pipeline.default_gates import select_gates, select_included_patches
from surgery.pipeline.gates import Gate, Metrics, Threshold
from surgery.pipeline.measurements import Measurements
from surgery.pipeline.plan import Plan
from surgery.spec.schema import PERPLEXITY_RATIO


def build_verdict(
    plan: Plan, measurements: Measurements, fit_details: Sequence[Mapping[str, Any]]
) -> Verdict:
    """Evaluate the plan's gates. `fit_details` has each edit's `FitResult.details`."""
    before, after = _flatten_utility(measurements.before), _flatten_utility(measurements.after.metrics)
    after[PERPLEXITY_RATIO] = {"value": after["utility"]["perplexity"] / before["utility"]["perplexity"]}
    for index, edit in enumerate(measurements.edits):
        before |= _prefix_metrics(index, edit.unedited or {})
        after |= _prefix_metrics(index, edit.at_end or {})
        if edit.effect_kept:
            after[f"edits.{index}.effect_kept"] = edit.effect_kept
    for index, details in enumerate(fit_details):
        if "trained_fraction" in details:
            after[f"edits.{index}.trained_fraction"] = {"value": details["trained_fraction"]}
    results = [gate.evaluate(before, after) for gate in (*select_gates(plan), *build_fidelity_gates(plan))]
    results += _evaluate_included_patches(plan)
    return Verdict(gates=tuple(results), default_gates=plan.spec.uses_default_gates)


def _flatten_utility(metrics: Metrics) -> dict[str, Estimate]:
    """Return `metrics` with the rates inside `utility` added under their gate names."""
    utility = metrics["utility"]
    rates = {
        f"utility.{key}": {"value": utility[key], "n": utility["n"]} for key in ("refused", "degenerate")
    }
    return {**metrics, **rates}


def _prefix_metrics(edit_index: int, metrics: Metrics) -> dict[str, Estimate]:
    return {f"edits.{edit_index}.{name}": estimate for name, estimate in metrics.items()}


def build_fidelity_gates(plan: Plan) -> Iterator[Gate]:
    """Yield the `min_effect_kept` gates: in total, and for each of several edits. They are always on."""
    if plan.spec.fold == "none":
        return
    edits = plan.edit_plans
    indices_by_name = {"effect_kept": list(range(len(edits)))}
    if len(edits) > 1:
        indices_by_name |= {f"edits.{index}.effect_kept": [index] for index in range(len(edits))}
    for name, indices in indices_by_name.items():
        causes = [
            f"The fold of edits.{index} ({edits[index].method}) is {plan.folds.describe(edits[index])}."
            for index in indices
            if plan.folds.select_approximate([edits[index]])
        ]
        advice = (
            f"{' '.join(causes)} Use the patch as hooks, with 'fold: none', or lower min_effect_kept."
            if causes
            else "The edit changes nothing, or too little for the weights' stored dtype: make it stronger."
        )
        yield Gate(name, "fidelity", Threshold(f">= {plan.spec.min_effect_kept}"), advice, min_samples=0)


def _evaluate_included_patches(plan: Plan) -> Iterator[GateResult]:
    for name, config in select_included_patches(plan).items():
        verdict = find_verdict(Patch.load(config.path), Path(config.path))
        # Utility and fidelity are measured again in this job.
        gates = (
            [gate for gate in verdict.gates if gate.kind not in ("utility", "fidelity")] if verdict else []
        )
        failed = [gate.name for gate in gates if gate.status == "failed"]
        status: GateStatus
        if failed:
            status, observed = "failed", f"the included patch failed {', '.join(failed)}"
        elif verdict and verdict.default_gates and all(gate.status == "passed" for gate in gates):
            status, observed = "passed", "the included patch passed in its own job"
        else:
            status, observed = "inconclusive", "the included patch was not fully checked"
        advice = "" if status == "passed" else "Apply its spec again, until it passes."
        yield GateResult(
            name=name, kind="efficacy", status=status, criterion="passed", observed=observed, advice=advice
        )


def find_verdict(patch: Patch, directory: Path) -> Verdict | None:
    """Return the patch's verdict. Format 1 stored none, so its rejection is read from the adjacent report."""
    output_directory = directory if (directory / "patch").is_dir() else directory.absolute().parent
    report_path = output_directory / "report.json"
    is_output = (output_directory / "patch").resolve() in (
        directory.resolve(),
        (directory / "patch").resolve(),
    )
    if patch.verdict or not is_output or not report_path.is_file():
        return patch.verdict
    if read_json_object(report_path).get("passed") is not False:
        return None
    rejection = GateResult(
        name="passed", kind="required", status="failed", criterion="true", observed="false in report.json"
    )
    return Verdict(gates=(rejection,))
