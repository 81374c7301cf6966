"""Fit weight deltas that approximate the interventions which have no exact fold.

FFN interventions are fitted by least squares, followed by distillation of the hooked model if that keeps too
little of the effect. Masks on attention values are then distilled, with the FFN fold applied.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from random import Random
from typing import Any

import torch

from surgery.backends.editing import move_to_weight_devices
from surgery.data.questions import Question
from surgery.data.texts import AnnotatedText
from surgery.edits.deltas import AdditiveDelta, DenseDelta, ScaleDelta, group_by_weight, to_dense_delta
from surgery.edits.edit import Edit
from surgery.engine.runner import ModelRunner
from surgery.folding.config import AttentionFoldConfig, FfnFoldConfig
from surgery.folding.distillation import FoldDistiller
from surgery.folding.distillation_examples import build_distillation_examples
from surgery.folding.exact import FoldPlanner
from surgery.folding.kv_projection import KVProjectionFold
from surgery.folding.regression import LeastSquaresFold
from surgery.sites.site import Site
from surgery.training.preconditioning import PreconditionedSGD

DEFAULT_FFN_FOLD = FfnFoldConfig()
DEFAULT_ATTENTION_FOLD = AttentionFoldConfig()


@dataclass(frozen=True)
class ApproximateFold:
    deltas: list[AdditiveDelta]
    details: dict[str, Any]
    """For the report: `validation_effect_kept` by solver, and `hyperparameters` by stage."""


def fit_approximate_fold(
    runner: ModelRunner,
    edits: Sequence[Edit],
    questions: Sequence[Question],
    texts: Sequence[AnnotatedText],
    seed: int,
    *,
    ffn_config: FfnFoldConfig | None = None,
    attention_config: AttentionFoldConfig | None = None,
) -> ApproximateFold:
    """Imitate the hooked model on `questions`, and on the parts of the user's `texts` without entities."""
    ffn_config, attention_config = ffn_config or DEFAULT_FFN_FOLD, attention_config or DEFAULT_ATTENTION_FOLD
    folds, rng = FoldPlanner(runner.model, runner.family), Random(seed)
    build_examples = partial(build_distillation_examples, runner, questions=questions, texts=texts, rng=rng)
    exact_deltas = _convert_to_additive(runner, folds, edits)
    sites = list(dict.fromkeys(intervention.site for intervention in folds.select_approximate(edits)))
    deltas: list[AdditiveDelta] = []
    effect_kept: dict[str, float] = {}
    hyperparameters = {}

    if ffn_sites := [site for site in sites if site.point != "values"]:
        ffn_edits = list(map(_remove_value_masks, edits))
        examples = build_examples(ffn_edits, ffn_config)
        distiller = FoldDistiller(ffn_config, runner, ffn_edits, exact_deltas, ffn_sites, examples, rng)
        deltas, effect_kept = _fit_ffn_fold(ffn_config, runner, ffn_edits, ffn_sites, distiller)
        hyperparameters["ffn"] = asdict(ffn_config)

    if value_sites := [site for site in sites if site.point == "values"]:
        examples, fixed_deltas = build_examples(edits, attention_config), [*exact_deltas, *deltas]
        distiller = FoldDistiller(attention_config, runner, edits, fixed_deltas, value_sites, examples, rng)
        fold = KVProjectionFold(attention_config, runner, edits, value_sites, distiller.regression_examples)
        distiller.train(torch.optim.Adam(fold.parameters, attention_config.learning_rate), fold.build_deltas)
        effect_kept["attention"] = distiller.measure_effect_kept(fold.build_deltas())
        deltas += fold.build_deltas()
        hyperparameters["attention"] = asdict(attention_config)

    details = {"validation_effect_kept": effect_kept, "hyperparameters": hyperparameters}
    return ApproximateFold([delta.to("cpu") for delta in deltas], details)


def _fit_ffn_fold(
    config: FfnFoldConfig,
    runner: ModelRunner,
    edits: Sequence[Edit],
    sites: Sequence[Site],
    distiller: FoldDistiller,
) -> tuple[list[AdditiveDelta], dict[str, float]]:
    """Return the best deltas, detached, and the validation effect that each solver kept."""
    regression = LeastSquaresFold(config, runner, edits, sites)
    best = regression.solve(distiller.regression_examples)
    effect_kept = {"least_squares": distiller.measure_effect_kept(best)}
    if effect_kept["least_squares"] < config.distillation_threshold:
        distilled = [DenseDelta(delta.weight, delta.change.clone().requires_grad_()) for delta in best]
        parameters = [delta.change for delta in distilled]
        learning_rate = config.relative_learning_rate * regression.covariance.compute_whitened_rms(parameters)
        inverses = regression.covariance.invert_in_place()
        optimizer = PreconditionedSGD(
            parameters, inverses, runner.family.inputs_first, learning_rate, config=config.preconditioner
        )
        distiller.train(optimizer, lambda: distilled)
        effect_kept["distilled"] = distiller.measure_effect_kept(distilled)
        if effect_kept["distilled"] > effect_kept["least_squares"]:
            best = distilled
    return [DenseDelta(delta.weight, delta.change.detach()) for delta in best], effect_kept


def _remove_value_masks(edit: Edit) -> Edit:
    interventions = [
        intervention for intervention in edit.interventions if intervention.site.point != "values"
    ]
    return replace(edit, interventions=interventions)


def _convert_to_additive(
    runner: ModelRunner, folds: FoldPlanner, edits: Sequence[Edit]
) -> list[AdditiveDelta]:
    """Return the exact folds as additive deltas, which hooks can apply without modifying the weights."""
    additive: list[Any] = []
    for name, deltas in group_by_weight(folds.build_exact_deltas(edits)).items():
        has_scale = any(isinstance(delta, ScaleDelta) for delta in deltas)
        additive += [to_dense_delta(runner.model.get_parameter(name), deltas)] if has_scale else deltas
    return move_to_weight_devices(runner, additive)
