"""Train any parameters to make entities unlikely while retaining the model's other predictions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import cycle, islice
from math import ceil
from random import Random
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from surgery.data.texts import AnnotatedText
from surgery.engine.runner import ModelRunner
from surgery.methods.selective.config import SelectiveFinetuneConfig
from surgery.methods.selective.examples import UnlearningExampleBuilder
from surgery.methods.selective.hyperparameters import DEFAULT_HYPERPARAMETERS, UnlearningConfig
from surgery.training.examples.windows import Window
from surgery.training.loop import create_warmup_decay_schedule, run_training_loop
from surgery.training.objective import build_objectives
from surgery.utils import distributed
from surgery.utils.progress import track_progress


class UnlearningTrainer:
    """The constructor records the unedited model. `first_layer` is the lowest layer that will be trained."""

    def __init__(
        self,
        config: SelectiveFinetuneConfig,
        runner: ModelRunner,
        texts: Sequence[AnnotatedText],
        first_layer: int,
        seed: int,
        hyperparameters: UnlearningConfig = DEFAULT_HYPERPARAMETERS.unlearning,
    ) -> None:
        self._config, self._hyperparameters, self._rng = config, hyperparameters, Random(seed)
        self.example_builder = UnlearningExampleBuilder(
            hyperparameters.examples, runner, texts, config.entities.selector, self._rng
        )
        windows = self.example_builder.entity_windows
        self._steps_per_epoch = steps_per_epoch = ceil(len(windows) / config.batch_size)
        auto_steps = max(hyperparameters.min_auto_steps, hyperparameters.auto_epochs * steps_per_epoch)
        self._step_count = auto_steps if config.steps == "auto" else config.steps
        epoch_count = ceil(min(hyperparameters.min_batch_count, self._step_count) / steps_per_epoch)
        epochs = [self._rng.sample(windows, len(windows)) for _ in range(epoch_count)]
        self._batch_windows = [
            epoch[start::steps_per_epoch] for epoch in epochs for start in range(steps_per_epoch)
        ]
        offload_store = runner.create_offload_store()
        self._batches = [
            build_objectives(
                runner, self.example_builder.build_bundles(batch, config.keep), first_layer, offload_store
            )
            for batch in track_progress(self._batch_windows, "Recording the unedited model")
        ]

    def train(
        self,
        parameters: Sequence[Tensor],
        apply_edit: Callable[[], AbstractContextManager[Any]],
        learning_rate: float,
        compute_penalty: Callable[[], Tensor] | None = None,
    ) -> dict[str, Any]:
        """Train `parameters`, which act on the model within `apply_edit()`. Return the report's details."""
        hyperparameters, window_count = self._hyperparameters, len(self.example_builder.entity_windows)
        batch_order = self._order_batches(Random(self._rng.random()))
        entity_losses: list[float] = []
        latest_losses: dict[Window, float] = {}

        def compute_losses(step: int) -> Iterator[Tensor]:
            entity_loss = 0.0
            for objective in self._batches[batch_order[step]]:
                with apply_edit():
                    losses = objective.compute_losses(objective.cached_forward.compute_outputs())
                entity_loss += losses.margin.item()
                yield losses.total
            entity_losses.append(sum(distributed.all_gather([entity_loss])))
            latest_losses.update(dict.fromkeys(self._batch_windows[batch_order[step]], entity_losses[-1]))
            if compute_penalty:
                yield compute_penalty() / distributed.get_world_size()

        def has_converged() -> bool:
            return (
                len(latest_losses) == window_count and fmean(latest_losses.values()) <= self._config.epsilon
            )

        betas = hyperparameters.adam_beta1, hyperparameters.adam_beta2
        optimizer = torch.optim.Adam(parameters, learning_rate, betas, fused=True)
        loss_history = run_training_loop(
            create_warmup_decay_schedule(optimizer, self._step_count),
            compute_losses,
            max_norm=hyperparameters.max_gradient_norm,
            label="Training the weights",
            should_stop=has_converged,
        )
        return {
            "lr": learning_rate,
            "losses": loss_history,
            "entity_losses": entity_losses,
            "reached_epsilon": has_converged(),
            "trained_fraction": len(latest_losses) / window_count,
        }

    def _order_batches(self, rng: Random) -> list[int]:
        """Shuffle within each epoch, so that every window is trained once before any is trained twice."""
        steps_per_epoch = self._steps_per_epoch
        epoch_starts = cycle(range(0, len(self._batches), steps_per_epoch))
        return [
            start + offset
            for start in islice(epoch_starts, ceil(self._step_count / steps_per_epoch))
            for offset in rng.sample(range(steps_per_epoch), steps_per_epoch)
        ]
