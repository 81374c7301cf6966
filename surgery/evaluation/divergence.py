"""Comparing the next-token distributions of models on the same teacher-forced responses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import exp

import torch
from torch import Tensor

from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.evaluation.estimates import Estimate, estimate_ratio
from surgery.utils import distributed
from surgery_kernels.losses import Head

# An edit whose KL divergence per token is lower is indistinguishable from no edit.
_MIN_EFFECT_KL = 1e-7
# `exp` overflows above about 709.
_MAX_LOG_PERPLEXITY = 700


@dataclass(frozen=True)
class ResponseStates:
    """The final hidden states that predict the examples' responses. They outlive the model."""

    hidden_states: Tensor
    """Shape (sum(lengths), hidden_size)."""
    lengths: list[int]
    """The number of response tokens of each example."""
    head: Head

    @property
    def token_count(self) -> int:
        return len(self.hidden_states)


@torch.no_grad()
def compute_states(runner: ModelRunner, examples: Sequence[Example]) -> ResponseStates:
    states_by_pack = []
    with runner.compute_in_float32():
        for pack in distributed.shard_by_rank(list(runner.build_packs([example] for example in examples))):
            outputs = runner.run_pack(pack)
            states_by_pack.append(
                [outputs[pack.get_output_indices(index)].cpu() for index in range(len(pack.examples))]
            )
    states = [tensor for pack_states in distributed.all_gather(states_by_pack) for tensor in pack_states]
    return ResponseStates(torch.cat(states).to(runner.device), list(map(len, states)), runner.head)


def compute_divergences(reference: ResponseStates, other: ResponseStates) -> list[float]:
    """Return KL(reference ‖ other), summed over each example's tokens."""
    return [max(0.0, divergence) for divergence in _sum_per_example(_compute_token_kl, reference, other)]


def compute_answer_losses(states: ResponseStates, examples: Sequence[Example]) -> list[float]:
    """Return the cross-entropy of each example's response, summed over its tokens."""
    token_ids = [token_id for example in examples for token_id in example.answer]
    targets = torch.tensor(token_ids, device=states.hidden_states.device)
    return _sum_per_example(lambda block, log_probs: -log_probs.gather(1, targets[block, None])[:, 0], states)


def compute_perplexity(states: ResponseStates, examples: Sequence[Example]) -> float:
    return exp(min(_MAX_LOG_PERPLEXITY, sum(compute_answer_losses(states, examples)) / states.token_count))


def compute_agreement(base: ResponseStates, edited: ResponseStates) -> Estimate:
    """Return the fraction of positions with the same top token. `kl` is the mean KL(base ‖ edited)."""

    def compare_tokens(block: slice, base_log_probs: Tensor, edited_log_probs: Tensor) -> Tensor:
        is_match = base_log_probs.argmax(-1) == edited_log_probs.argmax(-1)
        return torch.stack([is_match, _compute_token_kl(block, base_log_probs, edited_log_probs)], -1)

    match_counts, divergences = zip(*_sum_per_example(compare_tokens, base, edited), strict=True)
    return {**estimate_ratio(match_counts, base.lengths), "kl": max(0.0, sum(divergences)) / base.token_count}


def compute_effect_kept(hooked: ResponseStates, base: ResponseStates, folded: ResponseStates) -> Estimate:
    """Return 1 − KL(hooked ‖ folded) / KL(hooked ‖ base), or 0 if the hooks have no effect."""
    effects = compute_divergences(hooked, base)
    if sum(effects) < _MIN_EFFECT_KL * hooked.token_count:
        return _create_zero_estimate(len(effects))
    errors = compute_divergences(hooked, folded)
    return estimate_ratio([effect - error for effect, error in zip(effects, errors, strict=True)], effects)


def compute_effect_fraction(
    effect: tuple[ResponseStates, ResponseStates], change: tuple[ResponseStates, ResponseStates]
) -> Estimate:
    """Return the fraction of `effect` that `change` reproduces. Each is a pair of states: (with, without).

    Both log-probability differences are weighted by the effect's probability difference, so unrelated
    components of `change` contribute little.
    """

    def project_differences(
        block: slice, with_effect: Tensor, without_effect: Tensor, with_change: Tensor, without_change: Tensor
    ) -> Tensor:
        weights = with_effect.exp() - without_effect.exp()
        change_projection = (weights * (with_change - without_change)).sum(-1)
        effect_projection = (weights * (with_effect - without_effect)).sum(-1)
        return torch.stack([change_projection, effect_projection], -1)

    changes, effects = zip(*_sum_per_example(project_differences, *effect, *change), strict=True)
    if sum(effects) < _MIN_EFFECT_KL * effect[0].token_count:
        return _create_zero_estimate(len(effects))
    return estimate_ratio(changes, effects)


def _compute_token_kl(block: slice, reference_log_probs: Tensor, log_probs: Tensor) -> Tensor:
    """Reduce two (tokens, vocab_size) tensors to shape (tokens,). Overwrites `reference_log_probs`."""
    return (reference_log_probs - log_probs).mul_(reference_log_probs.exp_()).sum(-1)


def _sum_per_example(token_function: Callable[..., Tensor], *all_states: ResponseStates) -> list:
    """Sum `token_function(block, *log_probs)` over each example's tokens.

    `block` is a slice of the tokens, and `log_probs` has a (block size, vocab_size) tensor for each of
    `all_states`. Only one block of logits is in memory at a time.
    """
    first = all_states[0]
    values = [
        token_function(
            block, *(states.head.compute_log_probs(states.hidden_states[block]) for states in all_states)
        )
        for block in first.head.split_tokens(first.token_count)
    ]
    return [example_values.sum(0).tolist() for example_values in torch.cat(values).split(first.lengths)]


def _create_zero_estimate(sample_count: int) -> Estimate:
    return {"value": 0.0, "n": sample_count, "interval": [0.0, 0.0]}
