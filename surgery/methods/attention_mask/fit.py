"""Build an attention mask from its entity selector, or train a scorer that finds the entities."""

from dataclasses import asdict
from random import Random

import torch

from surgery.edits.edit import Edit
from surgery.edits.interventions import Mask, SoftMask
from surgery.edits.plan import EditPlan
from surgery.engine.runner import ModelRunner
from surgery.methods.attention_mask.config import AttentionMaskConfig
from surgery.methods.attention_mask.examples import build_scorer_examples
from surgery.methods.attention_mask.hyperparameters import DEFAULT_HYPERPARAMETERS, ScorerHyperparameters
from surgery.methods.attention_mask.scorer import ScorerTrainer, create_soft_mask
from surgery.methods.attention_mask.value_outputs import build_value_output_mask
from surgery.methods.base import FitInputs, FitResult
from surgery.models.info import ModelInfo
from surgery.sites.layers import resolve_layers
from surgery.sites.site import Site


def plan_edit(config: AttentionMaskConfig, info: ModelInfo) -> EditPlan:
    return _build_initial_edit(config, info, DEFAULT_HYPERPARAMETERS, seed=0).plan


def fit_edit(
    config: AttentionMaskConfig,
    runner: ModelRunner,
    fit_inputs: FitInputs,
    hyperparameters: ScorerHyperparameters = DEFAULT_HYPERPARAMETERS,
) -> FitResult:
    initial_edit = _build_initial_edit(config, runner.info, hyperparameters, fit_inputs.seed)
    if config.data is None:
        return FitResult(initial_edit)
    assert fit_inputs.split is not None
    rng, selector = Random(fit_inputs.seed), config.entities.selector
    texts, questions = fit_inputs.split.annotate_texts(selector), fit_inputs.calibration_questions
    examples = build_scorer_examples(runner, selector, texts, questions, hyperparameters, rng)
    masks = [mask for mask in initial_edit.interventions if isinstance(mask, SoftMask)]
    trainer = ScorerTrainer(runner, masks, examples, hyperparameters)
    trainer.pretrain(rng)
    # Pretraining consumes `rng` differently on each rank, and the ranks must agree on the batch order.
    loss_history = trainer.train_jointly(config.steps, config.consistency, Random(fit_inputs.seed))
    edit = Edit(config.method, interventions=[mask.to("cpu") for mask in trainer.masks])
    return FitResult(edit, {"losses": loss_history}, asdict(hyperparameters))


def _build_initial_edit(
    config: AttentionMaskConfig, info: ModelInfo, hyperparameters: ScorerHyperparameters, seed: int
) -> Edit:
    strengths = config.strength * build_value_output_mask(info)
    sites = [Site(layer, "values") for layer in resolve_layers(config.layers, info.layer_count)]
    if config.data is None:
        selector = config.entities.selector
        return Edit(config.method, interventions=[Mask(site, selector, 1 - strengths) for site in sites])
    generator = torch.Generator().manual_seed(seed)
    masks = [
        create_soft_mask(site, strengths, info.hidden_size, hyperparameters, generator) for site in sites
    ]
    return Edit(config.method, interventions=masks)
