"""PRN-Edit: locate the risk nodes if they are needed, and then train the FFN weights."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from random import Random
from typing import Any

import torch

from surgery.edits.edit import Edit
from surgery.edits.plan import EditPlan, WeightPlan
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.prn.config import PrnConfig
from surgery.methods.prn.masks import (
    MaskOptimizerConfig,
    find_risk_nodes,
    learn_masks,
    sample_pairs,
    shuffle_risk_nodes,
)
from surgery.methods.prn.search import LayerSearchConfig, search_layers
from surgery.models.info import ModelInfo
from surgery.sites.layers import resolve_layers
from surgery.training.examples.pair_batches import PairBatchBuilder
from surgery.training.examples.pairs import build_forget_retain_pairs
from surgery.training.weight_trainer import WeightTrainer, WeightTrainerConfig


def plan_edit(config: PrnConfig, info: ModelInfo) -> EditPlan:
    layers = _resolve_layers(config, LayerSearchConfig(), info.layer_count)
    names = build_trainer_config(config).get_weight_names(info.family, layers)
    return EditPlan(config.method, list(map(WeightPlan, names)))


def build_trainer_config(config: PrnConfig) -> WeightTrainerConfig:
    return WeightTrainerConfig(
        optimizer=config.optimiser,
        learning_rate=config.lr,
        epochs=config.epochs,
        down_projection_only=config.train == "down",
        gradient=config.gradient,
        precondition_common_tokens=config.widen,
    )


def fit_edit(config: PrnConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    assert fit_inputs.split is not None
    seed, rng, is_search = fit_inputs.seed, Random(fit_inputs.seed), config.layers == "auto"
    pair_config, search_config = config.pair_config, LayerSearchConfig()
    split = search_config.split_rows(fit_inputs.split, seed) if is_search else fit_inputs.split
    is_gated = config.gate != "none" or config.gradient != "all"
    builder = PairBatchBuilder(pair_config, runner, split, rng, keep_edit_positions=is_gated)
    layers = _resolve_layers(config, search_config, len(runner.blocks))
    details: dict[str, Any] = {"nodes": runner.hidden_size}
    hyperparameters: dict[str, Any] = {"examples": builder.hyperparameters}

    # [group, layer, hidden]. The last group, for examples without a subject, is never gated.
    gate_masks = torch.ones(len(builder.subjects) + 1, len(layers), runner.hidden_size, dtype=torch.bool)
    if config.gate != "none" or is_search:
        pairs, optimizer_config = (
            sample_pairs(builder.pairs, config.mask.pairs, Random(seed)),
            MaskOptimizerConfig(),
        )
        masks = learn_masks(runner, pairs, layers, config.mask, optimizer_config)
        risk_nodes = find_risk_nodes(masks, pairs, builder.subjects, config.mask.threshold)
        hyperparameters["mask_optimizer"] = asdict(optimizer_config)
        # A subject can be a person's name, so the report gives its index in sorted order.
        details["risk_nodes"] = [
            {"subject": f"subject {index}", "layers": list(layers), "by_layer": counts}
            for index, counts in enumerate(risk_nodes.sum(-1).tolist())
        ]
        if config.gate != "none":
            gate_masks[:-1] = risk_nodes if config.gate == "learnt" else shuffle_risk_nodes(risk_nodes, seed)
    gates = dict(zip(layers, gate_masks.unbind(1), strict=True))

    if is_search:
        layers = search_config.select_candidates(layers, risk_nodes)
    trainer = WeightTrainer(build_trainer_config(config), runner, layers, builder.batches)
    batch_order = trainer.sample_batch_order(rng)
    if is_search:
        validation_pairs = build_forget_retain_pairs(
            replace(pair_config, full_response_count=1), runner, replace(split, train=split.held_out)
        )
        losses = search_layers(search_config, runner, trainer, validation_pairs, layers, batch_order, gates)
        layers = [min(losses, key=losses.__getitem__)]
        details["search"] = [{"layer": layer, "validation_loss": loss} for layer, loss in losses.items()]
        hyperparameters["layer_search"] = asdict(search_config)
    output = trainer.train_layers(layers, batch_order, gates)
    return FitResult(
        Edit(config.method, output.deltas), details | output.details, hyperparameters | output.hyperparameters
    )


def _resolve_layers(config: PrnConfig, search_config: LayerSearchConfig, layer_count: int) -> Sequence[int]:
    if config.layers == "auto":
        return search_config.get_layer_range(layer_count)
    return resolve_layers(config.layers, layer_count)
