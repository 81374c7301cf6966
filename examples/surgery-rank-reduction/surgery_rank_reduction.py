"""`method: rank_reduction`: remove the smallest singular components of FFN output projections."""

from math import ceil
from typing import Literal

import surgery


class RankReductionConfig(surgery.MethodConfig):
    method: Literal["rank_reduction"] = "rank_reduction"
    layers: tuple[int, ...]
    """Layer indices, counted from 0."""
    fraction: float = 0.25
    """The fraction of each matrix's singular components to remove."""


def plan_edit(config: RankReductionConfig, info: surgery.ModelInfo) -> surgery.EditPlan:
    """Validate `config` and name the weights that will change. No weight is loaded yet."""
    if not config.layers or not all(0 <= layer < info.layer_count for layer in config.layers):
        raise surgery.InputError(f"layers must be from 0 to {info.layer_count - 1}, not {config.layers}")
    if not 0 < config.fraction <= 1:
        raise surgery.InputError(f"fraction must be above 0 and at most 1, not {config.fraction}")
    weights = [
        surgery.WeightPlan(name)
        for layer in sorted(set(config.layers))
        for name in info.family.get_ffn_weight_names(layer, down_only=True)
    ]
    return surgery.EditPlan(config.method, weights)


def fit_edit(
    config: RankReductionConfig, runner: surgery.ModelRunner, fit_inputs: surgery.FitInputs
) -> surgery.FitResult:
    """Return one low-rank delta per weight. The model is not modified."""
    import torch  # Imported here, so that a spec is validated without it.

    deltas = []
    for weight_plan in plan_edit(config, runner.info).weights:
        weight = runner.model.get_parameter(weight_plan.name).detach().float()
        left, singular_values, right = torch.linalg.svd(weight, full_matrices=False)
        rank = ceil(config.fraction * len(singular_values))
        negated_left = -left[:, -rank:] * singular_values[-rank:]
        deltas.append(surgery.LowRankDelta(weight_plan.name, negated_left.cpu(), right[-rank:].cpu()))
    return surgery.FitResult(surgery.Edit(config.method, deltas), hyperparameters={"removed_rank": rank})


surgery.register_method("rank_reduction", config=RankReductionConfig, implementation=__name__)
