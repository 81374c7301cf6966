"""Distil the hooked model (the teacher) into weight deltas (the student)."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from random import Random

import torch
from torch import Tensor

from surgery.backends.editing import apply_deltas, apply_edits
from surgery.edits.deltas import AdditiveDelta
from surgery.edits.edit import Edit
from surgery.engine.runner import ModelRunner
from surgery.folding.config import DistillationConfig
from surgery.sites.site import Site
from surgery.training.loop import create_warmup_decay_schedule, run_training_loop, shuffle_batch_order
from surgery.training.loss_terms import TrainingExample
from surgery.training.objective import Objective, build_objectives
from surgery.utils import distributed
from surgery.utils.progress import track_progress


class FoldDistiller:
    """Trains and validates deltas at `sites` which, added to `fixed_deltas`, imitate `edits`."""

    def __init__(
        self,
        config: DistillationConfig,
        runner: ModelRunner,
        edits: Sequence[Edit],
        fixed_deltas: Sequence[AdditiveDelta],
        sites: Sequence[Site],
        examples: Sequence[TrainingExample],
        rng: Random,
    ) -> None:
        self._config, self._runner, self._edits, self._fixed_deltas = config, runner, edits, fixed_deltas
        self._first_layer = min(site.layer for site in sites)
        self._rng, self._offload_store = rng, runner.create_offload_store()
        interval = config.validation_interval
        self._train_examples = [example for index, example in enumerate(examples) if index % interval]
        self.regression_examples = self._train_examples[: config.max_regression_examples]
        with runner.compute_in_float32():
            self._validation_losses = self._record_teacher(examples[::interval])
        self._baseline_loss = max(self._compute_validation_loss([]), 1e-12)

    def measure_effect_kept(self, deltas: Sequence[AdditiveDelta]) -> float:
        """Return the fraction of the validation loss that `deltas` remove."""
        return 1 - self._compute_validation_loss(deltas) / self._baseline_loss

    def train(
        self, optimizer: torch.optim.Optimizer, build_deltas: Callable[[], Sequence[AdditiveDelta]]
    ) -> None:
        """Train the parameters of `optimizer`, of which `build_deltas` is a differentiable function."""
        config = self._config
        example_batches = list(batched(self._train_examples, config.batch_size, strict=False))
        batches = list(
            map(self._record_teacher, track_progress(example_batches, "Recording the hooked model"))
        )
        batch_order = shuffle_batch_order(len(batches), config.steps, self._rng)

        def compute_losses(step: int) -> Iterator[Tensor]:
            for distillation_loss in batches[batch_order[step]]:
                with apply_deltas(self._runner, [*self._fixed_deltas, *build_deltas()]):
                    loss = distillation_loss.compute_loss()
                yield loss

        schedule = create_warmup_decay_schedule(optimizer, config.steps)
        run_training_loop(
            schedule, compute_losses, max_norm=config.max_gradient_norm, label="Distilling the hooked model"
        )

    def _record_teacher(self, examples: Sequence[TrainingExample]) -> list[DistillationLoss]:
        runner, bundles = self._runner, [[example] for example in examples]
        with apply_edits(runner, self._edits):
            objectives = build_objectives(runner, bundles, self._first_layer, self._offload_store)
        with apply_deltas(runner, self._fixed_deltas):
            weight = self._config.logit_shift_weight
            return [DistillationLoss(runner, objective, weight) for objective in objectives]

    @torch.no_grad()
    def _compute_validation_loss(self, deltas: Sequence[AdditiveDelta]) -> float:
        with apply_deltas(self._runner, [*self._fixed_deltas, *deltas]), self._runner.compute_in_float32():
            return sum(
                distributed.all_gather([loss.compute_loss().item() for loss in self._validation_losses])
            )


class DistillationLoss:
    """KL from the teacher, plus a hinge penalty for shifting the logits less than the hooks do.

    KL stops suppressing a masked token once it is unlikely, although it may still rank far above chance.
    """

    @torch.no_grad()
    def __init__(self, runner: ModelRunner, objective: Objective, logit_shift_weight: float) -> None:
        """`objective` has recorded the teacher. The interventions must not be active now."""
        self._objective = objective
        self._shift_directions: Tensor | None = None
        if logit_shift_weight:
            forward, head = objective.cached_forward, runner.head
            teacher_probs = head.compute_log_probs(forward.original_outputs).exp_()
            probability_shift = teacher_probs - head.compute_log_probs(forward.compute_outputs()).exp_()
            directions = probability_shift.to(head.weight) @ head.weight
            self._shift_directions = logit_shift_weight * directions.float()

    def compute_loss(self) -> Tensor:
        forward = self._objective.cached_forward
        student_states = forward.compute_outputs()
        loss = self._objective.compute_losses(student_states).total
        if self._shift_directions is None:
            return loss
        missing_shift = (self._shift_directions * (forward.original_outputs - student_states)).sum(-1)
        return loss + missing_shift.relu().sum()
