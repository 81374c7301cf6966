"""A job's metrics for the unedited model, the hooked model and the edited model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from surgery.backends.editing import apply_edits
from surgery.edits.edit import Edit
from surgery.engine.runner import ModelRunner
from surgery.evaluation.estimates import Estimate
from surgery.evaluation.evaluation_set import EvaluationResult
from surgery.evaluation.evaluators import EffectEvaluator, UtilityEvaluator
from surgery.pipeline.default_gates import select_gates
from surgery.pipeline.evaluation_sets import build_edit_evaluation_set
from surgery.pipeline.gates import Metrics
from surgery.pipeline.plan import Plan
from surgery.pipeline.resume_cache import compute_unedited_metrics


@dataclass(frozen=True)
class EditMeasurements:
    """The metrics of one of several edits. A field is None if it was not measured."""

    unedited: Metrics | None = None
    when_fitted: Metrics | None = None
    at_end: Metrics | None = None
    effect_beside_the_others: Estimate | None = None
    effect_kept: Estimate | None = None


@dataclass(frozen=True)
class Measurements:
    before: Metrics
    after: EvaluationResult
    edits: Sequence[EditMeasurements] = ()
    """One for each edit, or none if the spec has a single edit."""


@dataclass(frozen=True)
class Baseline:
    """The results of the unedited model. It holds no runner."""

    metrics: Metrics
    utility: UtilityEvaluator


@dataclass(frozen=True)
class HookedResults:
    """The results of the base model with the edits as hooks. It holds no runner."""

    effect: EffectEvaluator
    edits: Sequence[EditMeasurements]


def measure_baseline(runner: ModelRunner, plan: Plan) -> Baseline:
    utility = UtilityEvaluator(runner, plan.refusal_classifier, coherence=plan.evaluation_set.has_entities)
    return Baseline(
        compute_unedited_metrics(plan.base, runner, plan.evaluation_set) | utility.before, utility
    )


def measure_hooked_model(runner: ModelRunner, plan: Plan, edits: Sequence[Edit]) -> HookedResults:
    """`runner` has the unedited model."""
    effect, gate_names = EffectEvaluator(runner, edits, plan.probes.held_out), _get_gate_names(plan)
    edit_measurements = []
    for index, relative_effect in enumerate(effect.combined_effect_fractions):
        needs_baseline = f"edits.{index}.preference_rate" in gate_names
        unedited = _measure_edit(runner, plan, index) if needs_baseline else None
        with apply_edits(runner, edits[: index + 1]):
            when_fitted = _measure_edit(runner, plan, index)
        edit_measurements.append(
            EditMeasurements(unedited, when_fitted, effect_beside_the_others=relative_effect)
        )
    return HookedResults(effect, edit_measurements)


def measure_edited_model(
    runner: ModelRunner, plan: Plan, baseline: Baseline, hooked: HookedResults
) -> Measurements:
    """`runner` has the reloaded checkpoint or, with `fold: none`, the edits as hooks."""
    is_folded = plan.spec.fold != "none"
    label = "Asking the reloaded checkpoint" if is_folded else "Asking the hooked model"
    result = plan.evaluation_set.compute_metrics(runner, label)
    metrics = result.metrics | baseline.utility.compute_metrics(runner)
    edits = [
        replace(edit, at_end=_measure_edit(runner, plan, index)) for index, edit in enumerate(hooked.edits)
    ]
    if is_folded:
        metrics["effect_kept"], estimates = hooked.effect.measure_fold(runner)
        edits = [replace(edit, effect_kept=estimate) for edit, estimate in zip(edits, estimates, strict=True)]
    return Measurements(baseline.metrics, replace(result, metrics=metrics), edits)


def _get_gate_names(plan: Plan) -> set[str]:
    return {gate.name for gate in select_gates(plan)}


def _measure_edit(runner: ModelRunner, plan: Plan, index: int) -> Metrics:
    evaluation_set = build_edit_evaluation_set(plan.spec, plan.info.chat, plan.edits[index])
    return evaluation_set.compute_metrics(runner, f"Measuring edits.{index}").metrics
