"""`scale: auto`: search for the largest scale whose cost on general text is within a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, log

import torch

from surgery.backends.editing import apply_interventions
from surgery.data.questions import Question
from surgery.datasets.general_text import load_paragraphs
from surgery.edits.edit import Edit
from surgery.engine.cached_forward import CachedForward
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.utils.errors import InputError
from surgery_kernels.losses import target_loss


@dataclass(frozen=True, kw_only=True)
class ScaleSearchConfig:
    passage_count: int = 20
    """Passages of general text on which the cost is measured."""
    passage_tokens: int = 48
    max_steps: int = 12
    tolerance: float = 0.1
    """The search stops when the cost is at most this fraction below the budget."""
    initial_exponent: float = 2.0
    """The cost is modelled as a power of the scale. Later exponents are fitted to the last two costs."""
    min_exponent: float = 0.5
    max_exponent: float = 3.0
    min_step_factor: float = 0.01
    """One step multiplies the scale by at least this, and by at most `max_step_factor`."""
    max_step_factor: float = 10.0


DEFAULT_SCALE_SEARCH = ScaleSearchConfig()


def build_cost_function(
    runner: ModelRunner, questions: Sequence[Question], identity_edit: Edit, config: ScaleSearchConfig
) -> Callable[[Edit], float]:
    """Return a function that gives an edit's KL or increase in loss per token, whichever is larger.

    It is measured on passages that follow those `questions` on which `identity_edit`'s selector acts.
    """
    selector, first_layer = identity_edit.interventions[0].selector, identity_edit.interventions[0].site.layer
    prompts = (
        prompt
        for prompt in map(runner.encode_question, questions)
        if selector.covers_generated or any(runner.finder.find_tokens(selector, prompt.ids))
    )
    examples = []
    for text, prompt in zip(load_paragraphs("fitting")[: config.passage_count], prompts, strict=False):
        token_count = min(config.passage_tokens, runner.chat.context_length - len(prompt.ids))
        examples.append(Example(prompt, runner.encode_reply(text)[:token_count]))
    if not examples:
        raise InputError("'scale: auto' found no prompt that the edit acts on: give some in 'calibration'")
    offload_store = runner.create_offload_store()
    with apply_interventions(runner, identity_edit.interventions), runner.compute_in_float32():
        packs = runner.build_packs([example] for example in examples)
        forwards = [CachedForward(runner, pack, first_layer, offload_store) for pack in packs]
    base_states = torch.cat([forward.original_outputs for forward in forwards])
    labels = torch.tensor([token for example in examples for token in example.answer], device=runner.device)
    weights = torch.full_like(labels, 1 / len(labels), dtype=torch.float32)
    base_loss = target_loss(base_states, runner.head, labels, weights)

    @torch.no_grad()
    def compute_cost(edit: Edit) -> float:
        with apply_interventions(runner, edit.interventions), runner.compute_in_float32():
            states = torch.cat([forward.compute_outputs() for forward in forwards])
        loss_increase = target_loss(states, runner.head, labels, weights) - base_loss
        return max(target_loss(states, runner.head, base_states, weights).item(), loss_increase.item())

    return compute_cost


def search_max_scale(
    compute_relative_cost: Callable[[float], float],
    at_most_one: bool,
    config: ScaleSearchConfig = DEFAULT_SCALE_SEARCH,
) -> float:
    """Return the largest scale found whose relative cost is at most 1. `at_most_one` caps the scale at 1."""
    lower_bound, upper_bound, scale = 0.0, inf, 1.0
    exponent, previous = config.initial_exponent, None
    for _ in range(config.max_steps):
        cost = max(compute_relative_cost(scale), 1e-9)
        lower_bound, upper_bound = (scale, upper_bound) if cost <= 1 else (lower_bound, scale)
        if 1 - config.tolerance <= cost <= 1 or (at_most_one and lower_bound == 1):
            break
        if previous:
            previous_scale, previous_cost = previous
            slope = log(cost / previous_cost) / log(scale / previous_scale)
            exponent = min(config.max_exponent, max(config.min_exponent, slope))
        previous = scale, cost
        factor = ((1 - config.tolerance / 2) / cost) ** (1 / exponent)
        estimate = scale * min(config.max_step_factor, max(config.min_step_factor, factor))
        scale = estimate if lower_bound < estimate < upper_bound else (lower_bound + upper_bound) / 2
    if not lower_bound:
        raise InputError("no scale was found within 'kl_budget': raise it, or set 'scale' to a number")
    return lower_bound
