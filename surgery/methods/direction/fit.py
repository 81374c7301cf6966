"""Load or estimate a direction's vectors, and then select their scale."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from surgery.edits.edit import Edit
from surgery.edits.interventions import Steer
from surgery.edits.plan import EditPlan
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.direction.config import DirectionConfig
from surgery.methods.direction.scale_search import (
    DEFAULT_SCALE_SEARCH,
    ScaleSearchConfig,
    build_cost_function,
    search_max_scale,
)
from surgery.methods.intervention_fit import fit_interventions
from surgery.methods.tensor_files import load_layer_vectors
from surgery.models.info import ModelInfo
from surgery.sites.site import Site
from surgery.training.contrast_states import compute_contrast_states, compute_first_component
from surgery.training.interventions import InterventionTrainingConfig

logger = logging.getLogger(__name__)

type Vectors = Mapping[int, Tensor]
"""A [hidden] vector for each layer."""


@dataclass(frozen=True, kw_only=True)
class DirectionHyperparameters:
    relative_learning_rate: float = 0.02
    """For `estimator: optimise` on one layer: the learning rate divided by the median absolute activation."""
    scale_search: ScaleSearchConfig = DEFAULT_SCALE_SEARCH


DEFAULT_HYPERPARAMETERS = DirectionHyperparameters()


class _Estimate(NamedTuple):
    vectors: Vectors
    details: dict[str, Any]
    hyperparameters: dict[str, Any]


def plan_edit(config: DirectionConfig, info: ModelInfo) -> EditPlan:
    return _build_initial_edit(config, info).plan


def fit_edit(
    config: DirectionConfig,
    runner: ModelRunner,
    fit_inputs: FitInputs,
    hyperparameters: DirectionHyperparameters = DEFAULT_HYPERPARAMETERS,
) -> FitResult:
    vectors, details, used_hyperparameters = _estimate_vectors(config, runner, fit_inputs, hyperparameters)
    scale = config.chosen_scale
    if scale == "auto":
        logger.info("Choosing the scale")
        search, identity_edit = hyperparameters.scale_search, _build_edit(config, vectors, 0)
        compute_cost = build_cost_function(runner, fit_inputs.calibration_questions, identity_edit, search)
        scale = search_max_scale(
            lambda candidate: compute_cost(_build_edit(config, vectors, candidate)) / config.kl_budget,
            config.project,
            search,
        )
        used_hyperparameters["scale_search"] = asdict(search)
    return FitResult(_build_edit(config, vectors, scale), {**details, "scale": scale}, used_hyperparameters)


def _build_initial_edit(config: DirectionConfig, info: ModelInfo) -> Edit:
    return _build_edit(config, load_layer_vectors(config.vector, config.layers, info, fill_value=0), 1.0)


def _build_edit(config: DirectionConfig, vectors: Vectors, scale: float) -> Edit:
    selector, by_site = config.selector, {Site(layer, "block"): vector for layer, vector in vectors.items()}
    if config.project:
        steers = [Steer.from_projection(site, selector, vector, scale) for site, vector in by_site.items()]
    else:
        steers = [Steer.from_vector(site, selector, scale * vector) for site, vector in by_site.items()]
    return Edit(config.method, interventions=steers)


def _estimate_vectors(
    config: DirectionConfig,
    runner: ModelRunner,
    fit_inputs: FitInputs,
    hyperparameters: DirectionHyperparameters,
) -> _Estimate:
    initial_edit = _build_initial_edit(config, runner.info)
    if fit_inputs.split is None:
        return _Estimate(_get_vectors(initial_edit), {}, {})
    layers = [steer.site.layer for steer in initial_edit.interventions]
    positive, negative = compute_contrast_states(runner, fit_inputs.split, layers)
    if config.estimator != "optimise":
        vectors = {
            layer: compute_first_component(differences) if config.estimator == "pca" else differences.mean(0)
            for layer, differences in zip(layers, positive - negative, strict=True)
        }
        return _Estimate(vectors, {}, {})

    zero_shifts = [
        Steer.from_vector(steer.site, steer.selector, torch.zeros(runner.hidden_size))
        for steer in initial_edit.interventions
    ]
    relative_rate = hyperparameters.relative_learning_rate
    training = InterventionTrainingConfig(
        step_count=config.steps,
        learning_rate=relative_rate * positive.abs().median().item() / len(layers) ** 0.5,
    )
    identity_edit = Edit(config.method, interventions=zero_shifts)
    result = fit_interventions(training, runner, identity_edit, "shift", fit_inputs, config.refusals)
    used_hyperparameters = {"relative_learning_rate": relative_rate, **result.hyperparameters}
    return _Estimate(_get_vectors(result.edit), result.details, used_hyperparameters)


def _get_vectors(edit: Edit) -> Vectors:
    steers = [steer for steer in edit.interventions if isinstance(steer, Steer)]
    return {
        steer.site.layer: steer.input_directions[0] if steer.has_projection else steer.shift
        for steer in steers
    }
