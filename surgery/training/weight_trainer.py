"""Training of FFN weights on batches of examples, with optional gating of the gradient."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from random import Random
from typing import Any, Literal

import torch
from torch import Tensor

from surgery.backends.editing import apply_deltas, apply_interventions
from surgery.edits.deltas import DenseDelta
from surgery.edits.interventions import GradientGate
from surgery.engine.packing import count_repeated_tokens
from surgery.engine.runner import ModelRunner
from surgery.models.families import Family
from surgery.sites.site import Site
from surgery.training.examples.pair_batches import Batch
from surgery.training.loop import (
    MAX_GRADIENT_NORM,
    create_warmup_decay_schedule,
    create_zero_deltas,
    run_training_loop,
    shuffle_batch_order,
)
from surgery.training.objective import Objective, get_teacher_mask
from surgery.training.preconditioning import (
    DEFAULT_PRECONDITIONER,
    InputCovariance,
    PreconditionedSGD,
    PreconditionerConfig,
)
from surgery.utils import distributed
from surgery.utils.progress import track_progress
from surgery.utils.tensor_stores import TensorOffloadStore

# Read whenever a config is created, so that a test can shorten jobs whose specs it does not write.
AUTO_STEPS = 150
type Gates = Mapping[int, Tensor]
"""By layer, a mask [group, hidden] of the dimensions that pass gradient at that group's edit positions."""


@dataclass(frozen=True, kw_only=True)
class WeightTrainerConfig:
    """Hyperparameters of FFN training."""

    optimizer: Literal["whitened", "adam"] = "whitened"
    """`whitened` is `PreconditionedSGD`."""
    learning_rate: float | Literal["auto"] = "auto"
    """The peak. `auto` is the optimizer's relative learning rate, scaled to the weights."""
    epochs: int | Literal["auto"] = "auto"
    """`auto` is the fewest epochs that cover `auto_step_count`."""
    down_projection_only: bool = True
    """Whether to train only the down-projection, or every weight matrix of the FFN."""
    gradient: Literal["subject", "suffix", "all"] = "all"
    """The tokens that pass gradient besides the edit positions: none, those after them, or all."""
    precondition_common_tokens: bool = False
    """Whether random sequences of frequent tokens are added to the preconditioner's covariance."""
    auto_step_count: int = field(default_factory=lambda: AUTO_STEPS)
    whitened_relative_learning_rate: float = 1.5
    adam_relative_learning_rate: float = 0.25
    whitened_weight_decay: float = 0.015
    """Fraction of a delta that decays in one step at the peak learning rate."""
    max_gradient_norm: float = MAX_GRADIENT_NORM
    preconditioner: PreconditionerConfig = DEFAULT_PRECONDITIONER

    def get_weight_names(self, family: Family, layers: Sequence[int]) -> list[str]:
        """Return the names of the trained weights in `layers`."""
        return [
            name
            for layer in layers
            for name in family.get_ffn_weight_names(layer, down_only=self.down_projection_only)
        ]


@dataclass(frozen=True)
class TrainingOutput:
    deltas: list[DenseDelta]
    details: dict[str, Any]
    """The layers, the peak learning rate and every step's loss, under their report keys."""
    hyperparameters: dict[str, Any]


class WeightTrainer:
    """Records the teacher on `batches` once, and then trains any subset of `layers`."""

    def __init__(
        self,
        config: WeightTrainerConfig,
        runner: ModelRunner,
        layers: Sequence[int],
        batches: Sequence[Batch],
    ) -> None:
        self._config, self._runner = config, runner
        names = config.get_weight_names(runner.family, layers) if config.optimizer == "whitened" else []
        self._covariance = InputCovariance(
            runner, [name.removesuffix(".weight") for name in names], config.preconditioner
        )
        offload_store = runner.create_offload_store()
        self._objectives = [
            list(self._record_batch(batch, layers[0], offload_store))
            for batch in track_progress(batches, "Recording the unedited model")
        ]
        if names and config.precondition_common_tokens:
            self._covariance.add_common_tokens(layers[-1] + 1)
        self._covariance.finish()
        self._inverse_covariances = dict(zip(names, self._covariance.invert_in_place(), strict=True))

    def sample_batch_order(self, rng: Random) -> list[int]:
        """Return the batch index of every step."""
        config, batch_count = self._config, len(self._objectives)
        step_count = config.auto_step_count if config.epochs == "auto" else config.epochs * batch_count
        return shuffle_batch_order(batch_count, step_count, rng)

    def create_deltas(self, layers: Sequence[int]) -> list[DenseDelta]:
        return create_zero_deltas(self._runner, self._config.get_weight_names(self._runner.family, layers))

    def compute_batch_losses(
        self, batch_index: int, deltas: Sequence[DenseDelta], gates: Gates
    ) -> Iterator[Tensor]:
        """Yield the loss of every pack of a batch, with `deltas` and `gates` applied."""
        return (self._compute_loss(objective, deltas, gates) for objective in self._objectives[batch_index])

    def train_layers(
        self,
        layers: Sequence[int],
        batch_order: Sequence[int],
        gates: Gates | None = None,
        label: str = "Training the weights",
    ) -> TrainingOutput:
        """Train deltas for `layers` from zero, taking one step for each entry of `batch_order`."""
        config, deltas = self._config, self.create_deltas(layers)
        layer_gates = {layer: gates[layer] for layer in layers} if gates else {}
        learning_rate = self._compute_learning_rate(layers[0])
        schedule = create_warmup_decay_schedule(
            self._create_optimizer(deltas, learning_rate), len(batch_order)
        )
        loss_history = run_training_loop(
            schedule,
            lambda step: self.compute_batch_losses(batch_order[step], deltas, layer_gates),
            max_norm=config.max_gradient_norm,
            label=label,
        )
        return TrainingOutput(
            [delta.to("cpu") for delta in deltas],
            {"layers": list(layers), "lr": learning_rate, "losses": loss_history},
            {"trainer": asdict(config), "optimization": schedule.get_hyperparameters()},
        )

    def _compute_learning_rate(self, layer: int) -> float:
        """A step changes an output by lr × fan-in, and the weights contribute rms × √fan-in to it."""
        config, runner = self._config, self._runner
        if config.learning_rate != "auto":
            return config.learning_rate
        is_adam = config.optimizer == "adam"
        relative_rate = (
            config.adam_relative_learning_rate if is_adam else config.whitened_relative_learning_rate
        )
        weight = runner.model.get_parameter(runner.family.get_ffn_weight_names(layer, down_only=True)[0])
        fan_in = weight.numel() / runner.hidden_size
        return relative_rate * weight.float().square().mean().sqrt().item() / fan_in**0.5

    def _create_optimizer(self, deltas: Sequence[DenseDelta], learning_rate: float) -> torch.optim.Optimizer:
        parameters = [delta.change for delta in deltas]
        if self._config.optimizer == "adam":
            return torch.optim.Adam(parameters, learning_rate)
        inverses = [self._inverse_covariances[delta.weight] for delta in deltas]
        return PreconditionedSGD(
            parameters,
            inverses,
            self._runner.family.inputs_first,
            learning_rate,
            self._config.whitened_weight_decay,
            self._config.preconditioner,
        )

    def _record_batch(
        self, batch: Batch, layer: int, offload_store: TensorOffloadStore
    ) -> Iterator[Objective]:
        # A token counts once in a batch's covariance, however the batch is split into packs and ranks.
        retained_inputs = {
            id(example): retained_input
            for bundle in batch
            for example in bundle
            if example.preconditioner_weight and (retained_input := example.get_retained_input())
        }
        repeat_counts = dict(
            zip(retained_inputs, count_repeated_tokens(retained_inputs.values()), strict=True)
        )
        for pack in self._runner.build_packs(distributed.shard_by_rank(batch)):
            token_weights = torch.zeros_like(pack.tokens, dtype=torch.float32)
            for example, path in zip(pack.examples, pack.paths, strict=True):
                if (start := repeat_counts.get(id(example))) is None:
                    continue
                prompt_length = len(example.prompt.ids)
                token_weights[path[start:prompt_length]] = 1
                if example.retain_scope == "sequence":
                    token_weights[path[max(start, prompt_length) :]] = example.preconditioner_weight
            with self._covariance.record_inputs(token_weights[get_teacher_mask(pack)]):
                objective = Objective(self._runner, pack, layer, offload_store)
            yield objective

    def _compute_loss(self, objective: Objective, deltas: Sequence[DenseDelta], gates: Gates) -> Tensor:
        gradient, (tokens, groups) = self._config.gradient, objective.cached_forward.pack.get_edit_tokens()
        interventions = [
            GradientGate(
                Site(layer), tokens, mask[groups.cpu()], propagates_at_other_tokens=gradient != "subject"
            )
            for layer, mask in gates.items()
            if gradient == "subject" or not mask.all()
        ]
        with apply_deltas(self._runner, deltas):
            # The deltas also change the tokens before the subject, so the prefix is recomputed at every step.
            prefix = None if gradient == "all" else objective.cached_forward.compute_prefix()
            with apply_interventions(self._runner, interventions):
                return objective.compute_loss(prefix)
