"""SGD preconditioned by the inverse covariance of each linear module's inputs.

A few directions, shared by every prompt, hold most of a layer's input variance. A plain gradient step lies
mostly along them, so it changes all responses and is slow to separate one question from another.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from surgery.engine.packing import Example, Prompt
from surgery.engine.runner import ModelRunner
from surgery.utils import distributed
from surgery.utils.progress import track_progress
from surgery_kernels.solves import add_gram_, get_median_diagonal, matmul_tf32, mirror_, ridge_invert_


@dataclass(frozen=True)
class PreconditionerConfig:
    momentum: float = 0.8
    """The decay of the moving average of the preconditioned gradient."""
    scale_decay: float = 0.95
    """The decay of the moving average of the gradient's mean square, which normalizes the step."""
    max_ridge: float = 0.5
    """The ridge with no recorded tokens. It is halved when their count equals the input size."""
    min_ridge: float = 0.01
    common_token_weight: float = 0.4
    """The total weight of random common tokens, relative to that of the recorded tokens."""
    common_vocabulary_fraction: float = 0.25
    """The leading fraction of the vocabulary that counts as common. Tokenizers list frequent tokens first."""
    common_sequence_length: int = 32
    max_common_tokens_per_feature: int = 6


DEFAULT_PRECONDITIONER = PreconditionerConfig()


class InputCovariance:
    """The weighted, uncentred second moment of the input of each linear module in `paths`."""

    def __init__(
        self, runner: ModelRunner, paths: Sequence[str], config: PreconditionerConfig = DEFAULT_PRECONDITIONER
    ) -> None:
        self._runner, self._config = runner, config
        self.modules: list[Any] = [runner.model.get_submodule(path) for path in paths]
        self.sums = [
            module.weight.new_zeros(
                [runner.family.get_feature_counts(module.weight)[0]] * 2, dtype=torch.float32
            )
            for module in self.modules
        ]
        """One [input, input] Gram matrix per module. Complete only after the reduction across ranks."""
        self.token_count = 0

    @contextmanager
    def record_inputs(self, weights: Tensor) -> Iterator[None]:
        """Accumulate the inputs of one forward pass over one sequence, weighted by `weights` [token]."""
        positions = weights.nonzero()[:, 0]
        factors = weights[positions, None].float().sqrt()
        with ExitStack() as hooks:
            for module, gram in zip(self.modules, self.sums, strict=True):
                accumulate = partial(_accumulate_inputs, gram, positions, factors)
                hooks.enter_context(module.register_forward_pre_hook(accumulate))
            yield
        self.token_count += len(positions)

    def record_examples(
        self,
        examples: Sequence[Example],
        stop: int,
        label: str,
        after_pack: Callable[[], None] = lambda: None,
    ) -> None:
        """Accumulate every token of `examples`, running the blocks before `stop` with the active hooks."""
        runner = self._runner
        ordered = sorted(examples, key=_get_image_digests)
        packs = list(runner.build_packs([example] for example in ordered))
        for pack in track_progress(distributed.shard_by_rank(packs), label):
            with self.record_inputs(torch.ones_like(pack.tokens)):
                runner.run_pack(pack, stop=stop)
            after_pack()

    @torch.no_grad()
    def add_common_tokens(self, stop: int) -> None:
        """Accumulate random sequences of common tokens, since steps are largest along unrecorded inputs."""
        runner, config, rng = self._runner, self._config, Random(0)
        recorded_count = sum(distributed.all_gather([self.token_count]))
        length = min(config.common_sequence_length, runner.chat.context_length)
        id_limit = int(len(runner.chat.tokenizer) * config.common_vocabulary_fraction)
        common_ids = [token_id for token_id in range(id_limit) if token_id not in runner.chat.control_ids]
        max_token_count = config.max_common_tokens_per_feature * max(map(len, self.sums))
        sequence_count = min(recorded_count, max_token_count) // length
        groups = ([Example(Prompt(tuple(rng.choices(common_ids, k=length))))] for _ in range(sequence_count))
        for pack in distributed.shard_by_rank(list(runner.build_packs(groups))):
            weights = torch.ones_like(pack.tokens) * config.common_token_weight
            with self.record_inputs(weights * recorded_count / (sequence_count * length)):
                runner.run_pack(pack, stop=stop)

    def finish(self) -> None:
        """Fill in the upper triangles, and sum the matrices and token counts across ranks."""
        distributed.all_reduce_sum([mirror_(gram) for gram in self.sums])
        self.token_count = sum(distributed.all_gather([self.token_count]))

    def invert_in_place(self) -> list[Tensor]:
        """Invert the matrices in place and release them. Damping increases as the token count decreases."""
        config, grams, self.sums = self._config, self.sums, []
        ridges = (config.max_ridge * len(gram) / (len(gram) + self.token_count) for gram in grams)
        return [
            ridge_invert_(gram, max(config.min_ridge, ridge))
            for gram, ridge in zip(grams, ridges, strict=True)
        ]

    @torch.no_grad()
    def compute_whitened_rms(self, deltas: Sequence[Tensor]) -> float:
        """Return the root mean square of `deltas` for whitened inputs, the unit of an optimizer step."""
        mean_squares = []
        for delta, gram in zip(deltas, self.sums, strict=True):
            rows = delta.T if self._runner.family.inputs_first else delta
            mean_square = sum_squared_outputs(rows, gram).mean().clamp(min=0).item()
            mean_squares.append(mean_square / len(gram) / get_median_diagonal(gram))
        return (sum(mean_squares) / len(mean_squares)) ** 0.5


def sum_squared_outputs(rows: Tensor, gram: Tensor) -> Tensor:
    """Return the squared output of each of `rows` [output, input], summed over the tokens in `gram`."""
    return (rows @ gram * rows).sum(1)


def _get_image_digests(example: Example) -> list[str]:
    return [image_file.digest for image_file in example.prompt.image_files]


def _accumulate_inputs(
    gram: Tensor, positions: Tensor, factors: Tensor, module: nn.Module, inputs: tuple[Tensor]
) -> None:
    add_gram_(gram, inputs[0][0, positions.to(gram.device)].mul_(factors.to(gram.device)))


class PreconditionedSGD(torch.optim.Optimizer):
    """SGD with momentum on whitened inputs, normalized so that a step's whitened RMS is about `lr`.

    Args:
        parameters: Weight deltas, each [output, input], or [input, output] if `inputs_first`.
        inverse_covariances: One [input, input] matrix per parameter.
        lr: The peak learning rate.
        weight_decay: The fraction of each parameter that a step at the peak learning rate removes.
        config: Supplies `momentum` and `scale_decay`. Both moving averages are bias-corrected.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        inverse_covariances: Sequence[Tensor],
        inputs_first: bool,
        lr: float,
        weight_decay: float = 0.0,
        config: PreconditionerConfig = DEFAULT_PRECONDITIONER,
    ) -> None:
        super().__init__(parameters, {"lr": lr})
        self._decay_per_lr = weight_decay and weight_decay / lr
        self._inputs_first, self._config, self._step_count = inputs_first, config, 0
        for parameter, inverse in zip(parameters, inverse_covariances, strict=True):
            self.state[parameter] = {
                "inverse": inverse,
                "mean": torch.zeros_like(parameter),
                "square": parameter.new_zeros(()),
            }

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self._step_count += 1
        lr, momentum, scale_decay = (
            self.param_groups[0]["lr"],
            self._config.momentum,
            self._config.scale_decay,
        )
        for parameter, state in self.state.items():
            gradient, inverse = parameter.grad, state["inverse"]
            assert gradient is not None
            direction = matmul_tf32(*((inverse, gradient) if self._inputs_first else (gradient, inverse)))
            mean = state["mean"].lerp_(direction, 1 - momentum)
            square = state["square"].lerp_(direction.mul_(gradient).mean().clamp(min=0), 1 - scale_decay)
            scale = (square / (1 - scale_decay**self._step_count)).sqrt() * (1 - momentum**self._step_count)
            parameter.mul_(1 - self._decay_per_lr * lr).addcdiv_(mean, scale + 1e-20, value=-lr)
