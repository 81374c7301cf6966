"""The training loop that all methods share. A method supplies the parameters and the losses."""

import math
from collections.abc import Callable, Iterable
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from surgery.edits.deltas import DenseDelta
from surgery.engine.runner import ModelRunner
from surgery.utils import distributed
from surgery.utils.errors import SurgeryError
from surgery.utils.progress import track_progress

MAX_GRADIENT_NORM = 1.0


class Schedule(LambdaLR):
    """A learning-rate schedule of `step_count` steps. The optimizer's learning rate is its peak."""

    def __init__(self, optimizer: Optimizer, step_count: int, warmup_step_count: int | None = None) -> None:
        """The rate is constant without `warmup_step_count`. With it, it rises and then decays linearly."""

        def get_factor(step: int) -> float:
            if warmup_step_count is None:
                return 1.0
            return min(
                (step + 1) / warmup_step_count, (step_count - step) / (step_count - warmup_step_count + 1)
            )

        super().__init__(optimizer, get_factor)
        self.step_count, self.warmup_step_count = step_count, warmup_step_count

    def get_hyperparameters(self) -> dict[str, Any]:
        """Return the settings of the schedule and its optimizer, as JSON values."""
        settings = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self.optimizer.defaults.items()
            if isinstance(value, float | int | tuple) and not isinstance(value, bool)
        }
        return {
            "optimizer": type(self.optimizer).__name__,
            **settings,
            "step_count": self.step_count,
            "warmup_step_count": self.warmup_step_count,
        }


def create_warmup_decay_schedule(optimizer: Optimizer, step_count: int) -> Schedule:
    """Return a schedule that warms up over the first tenth of `step_count`, and then decays linearly."""
    return Schedule(optimizer, step_count, max(1, step_count // 10))


def run_training_loop(
    schedule: Schedule,
    compute_losses: Callable[[int], Iterable[Tensor]],
    *,
    max_norm: float | None = None,
    bounds: tuple[float, float] | None = None,
    label: str | None = None,
    all_reduce: bool = True,
    should_stop: Callable[[], bool] = lambda: False,
) -> list[float]:
    """Step the optimizer of `schedule`, and return the loss of every step.

    Args:
        compute_losses: Yields the summands of the given step's loss. Each is backpropagated before the next
            is requested, so that the activations of only one are in memory.
        max_norm: Clips the gradient norm.
        bounds: Clamps the parameters after every step.
        label: Caption of the progress bar.
        all_reduce: Sum the gradients and losses over the ranks, each of which yields its shard.
        should_stop: Called after every step. `True` ends the loop.
    """
    optimizer = schedule.optimizer
    parameters = optimizer.param_groups[0]["params"]
    loss_history = []
    with torch.enable_grad():
        for step in track_progress(range(schedule.step_count), label):
            total_loss = 0.0
            for loss in compute_losses(step):
                loss.backward()
                total_loss += loss.item()
            for parameter in parameters:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            if all_reduce:
                distributed.all_reduce_sum(parameter.grad for parameter in parameters)
                total_loss = sum(distributed.all_gather([total_loss]))
            gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, max_norm or math.inf)
            if not math.isfinite(total_loss + gradient_norm.item()):
                raise SurgeryError(
                    f"the loss or its gradient is not finite at step {step + 1}: "
                    "lower the learning rate, or set model.dtype to float32"
                )
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if bounds:
                for parameter in parameters:
                    parameter.data.clamp_(*bounds)
            loss_history.append(total_loss)
            if should_stop():
                break
    return loss_history


def shuffle_batch_order(batch_count: int, step_count: int, rng: Random) -> list[int]:
    """Return the batch index of every step, for the fewest complete epochs that cover `step_count`."""
    epoch_count = math.ceil(step_count / batch_count)
    return [index for _ in range(epoch_count) for index in rng.sample(range(batch_count), batch_count)]


def create_zero_deltas(runner: ModelRunner, names: Iterable[str]) -> list[DenseDelta]:
    """Return trainable float32 deltas for the weights `names`, whatever the model's dtype."""
    return [
        DenseDelta(
            name, torch.zeros_like(runner.model.get_parameter(name), dtype=torch.float32, requires_grad=True)
        )
        for name in names
    ]
