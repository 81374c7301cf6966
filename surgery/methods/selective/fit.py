"""Select weight entries, and then train a sparse delta on them."""

from dataclasses import asdict

import torch
from torch import Tensor

from surgery.backends.editing import apply_deltas
from surgery.edits.deltas import SparseDelta
from surgery.edits.edit import Edit
from surgery.edits.plan import EditPlan, WeightPlan
from surgery.engine.runner import ModelRunner, get_weight_name
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.selective.config import SelectiveFinetuneConfig
from surgery.methods.selective.hyperparameters import DEFAULT_HYPERPARAMETERS, SelectiveHyperparameters
from surgery.methods.selective.selection import select_entries
from surgery.methods.selective.unlearning import UnlearningTrainer
from surgery.models.info import ModelInfo
from surgery.sites.layers import resolve_groups


def plan_edit(config: SelectiveFinetuneConfig, info: ModelInfo) -> EditPlan:
    model = info.model
    names = [
        f"{path}.weight"
        for layer in resolve_groups(config.layers, info.layer_count)
        for path in info.family.get_linear_paths(layer)
    ]
    modules = {"embedding": model.get_input_embeddings(), "head": model.get_output_embeddings()}
    names += [get_weight_name(model, module) for group, module in modules.items() if group in config.layers]
    entry_counts = (int(config.fraction * model.get_parameter(name).numel()) for name in names)
    return EditPlan(config.method, list(map(WeightPlan, names, entry_counts, strict=True)))


def fit_edit(
    config: SelectiveFinetuneConfig,
    runner: ModelRunner,
    fit_inputs: FitInputs,
    hyperparameters: SelectiveHyperparameters = DEFAULT_HYPERPARAMETERS,
) -> FitResult:
    assert fit_inputs.split is not None
    model, layer_count, seed = runner.model, len(runner.blocks), fit_inputs.seed
    layers = resolve_groups(config.layers, layer_count)
    first_layer = -1 if "embedding" in config.layers else min(layers, default=layer_count)
    texts = fit_inputs.split.annotate_texts(config.entities.selector)
    trainer = UnlearningTrainer(config, runner, texts, first_layer, seed, hyperparameters.unlearning)

    names = [weight.name for weight in plan_edit(config, runner.info).weights]
    selected = select_entries(config, runner, names, trainer.example_builder, hyperparameters.scoring, seed)
    deltas = []
    for name, indices in selected.items():
        device = model.get_parameter(name).device
        values = torch.zeros(len(indices), device=device, requires_grad=True)
        deltas.append(SparseDelta(name, indices.to(device), values))
    parameters = [delta.values for delta in deltas]
    weight_std = (
        torch.stack([model.get_parameter(name).float().std().cpu() for name in selected]).median().item()
    )

    def compute_penalty() -> Tensor:
        mean_square = torch.cat([parameter.to(runner.device) for parameter in parameters]).square().mean()
        return config.penalty * mean_square / weight_std**2

    fraction_factor = (hyperparameters.reference_fraction / config.fraction) ** 0.5
    auto_rate = hyperparameters.relative_learning_rate * weight_std * fraction_factor
    learning_rate = auto_rate if config.lr == "auto" else config.lr
    details = trainer.train(parameters, lambda: apply_deltas(runner, deltas), learning_rate, compute_penalty)
    selected_count = sum(map(len, parameters))
    model_fraction = selected_count / sum(parameter.numel() for parameter in model.parameters())
    return FitResult(
        Edit(config.method, [delta.to("cpu") for delta in deltas]),
        {"selected": selected_count, "share_of_model": model_fraction, **details},
        asdict(hyperparameters),
    )
