"""Fitting a plan's edits and their fold on a runner. `fit` and `apply` both use these functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from surgery.backends.editing import apply_edits
from surgery.edits.deltas import Delta
from surgery.edits.edit import Edit, get_deltas
from surgery.engine.runner import ModelRunner
from surgery.folding.approximate import ApproximateFold, fit_approximate_fold
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.registry import fit_edit, validate_weights
from surgery.patch.fingerprint import Fingerprint
from surgery.patch.patch import Patch
from surgery.pipeline.details import redact_details
from surgery.pipeline.plan import FitPlan
from surgery.pipeline.planned_edit import PlannedEdit
from surgery.pipeline.resume_cache import ResumeCache
from surgery.utils.errors import prefix_error_location


@dataclass(frozen=True)
class FoldResult:
    patch: Patch
    deltas: Sequence[Delta]
    """The changes to the base model's parameters. With `fold: none`, only those that the edits trained."""
    approximate_fold: ApproximateFold | None


def validate_edit_weights(runner: ModelRunner, plan: FitPlan) -> None:
    """Run the methods' checks that need the loaded weights. Call it before any edit is fitted."""
    for index, config in enumerate(plan.spec.edits):
        with prefix_error_location(plan.spec.locate_field("edits", index, *config.list_files())):
            validate_weights(config, runner)


def fit_edits(runner: ModelRunner, plan: FitPlan, resume_cache: ResumeCache | None = None) -> list[FitResult]:
    """Fit the edits in order, each with the earlier ones applied."""
    results: list[FitResult] = []
    for index, edit in enumerate(plan.edits):
        fit = partial(_fit_planned_edit, runner, plan, edit)
        with (
            prefix_error_location(plan.spec.locate_field("edits", index)),
            apply_edits(runner, [result.edit for result in results]),
        ):
            results.append(resume_cache.load_or_fit(index, fit) if resume_cache else fit())
    return results


def fold_edits(runner: ModelRunner, plan: FitPlan, edits: Sequence[Edit]) -> FoldResult:
    """Build the patch of `edits`, and fit its approximate fold if it needs one. The model is not changed."""
    spec, approximate_fold = plan.spec, None
    if spec.fold != "none" and plan.folds.select_approximate(edits):
        texts = list(dict.fromkeys(text for edit in plan.edits for text in edit.annotate_texts()))
        approximate_fold = fit_approximate_fold(runner, edits, plan.probes.calibration, texts, spec.seed)
    approximate_deltas = approximate_fold.deltas if approximate_fold else []
    exact_deltas = get_deltas(edits) if spec.fold == "none" else plan.folds.build_exact_deltas(edits)
    deltas = [*exact_deltas, *approximate_deltas]
    patch = Patch(
        plan.info.source,
        Fingerprint.from_model(runner.model, deltas),
        edits,
        spec.backend,
        approximate_deltas,
    )
    return FoldResult(patch, deltas, approximate_fold)


def _fit_planned_edit(runner: ModelRunner, plan: FitPlan, edit: PlannedEdit) -> FitResult:
    split = edit.split.exclude_held_out() if edit.split else None
    result = fit_edit(edit.config, runner, FitInputs(split, plan.probes.calibration, plan.spec.seed))
    return FitResult(result.edit, redact_details(result.details), redact_details(result.hyperparameters))
