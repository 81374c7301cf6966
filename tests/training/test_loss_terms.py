"""The builders' loss terms, and their losses and gradients against the reference loop."""

from collections import defaultdict
from random import Random

import pytest
import torch

from surgery.backends.editing import apply_deltas
from surgery.engine.packing import Example, Prompt
from surgery.training.config import AugmentationConfig, PairConfig
from surgery.training.examples.builders import (
    build_forget_example,
    build_retain_example,
    build_target_example,
    redirect_example,
)
from surgery.training.examples.pair_batches import PairBatchBuilder
from surgery.training.loop import (
    Schedule,
    create_warmup_decay_schedule,
    create_zero_deltas,
    run_training_loop,
)
from surgery.training.loss_terms import CrossEntropyTerm, KLTerm, MarginTerm
from surgery.training.objective import build_objectives
from tests import tiny
from tests.training.reference import (
    ANSWER_MARGIN,
    FORGET_MARGIN,
    REFUSE_MARGIN,
    compute_log_probs,
    compute_term_losses,
)

PROMPT, RESPONSE_IDS, REFUSAL_IDS = Prompt((5, 6, 7)), (11, 12, 13, 14), (20, 21)
FIRST_TOKEN_FIELDS = {"refusal_ids": REFUSAL_IDS, "first_token_loss_fraction": 0.25}
EXAMPLES_AND_TERMS = [
    (
        build_target_example(PROMPT, RESPONSE_IDS, weight=2, first_token_loss_fraction=0.25),
        (CrossEntropyTerm((0, 1, 2, 3), 1.5), MarginTerm((0,), 0.5, (11,), REFUSE_MARGIN)),
    ),
    (build_retain_example(PROMPT), (KLTerm((0,), 1),)),
    (build_retain_example(PROMPT, (11, 15), include_next_token=True), (KLTerm((0, 1, 2), 1),)),
    (
        build_retain_example(
            PROMPT, RESPONSE_IDS, weight=2, forget_positions=(1, 3), forget_weight=3, **FIRST_TOKEN_FIELDS
        ),
        (
            KLTerm((0, 2), 1.5),
            MarginTerm((0,), 0.5, (20,), ANSWER_MARGIN),
            MarginTerm((1, 3), 3, (12, 14), FORGET_MARGIN),
        ),
    ),
    (
        build_retain_example(PROMPT, (16,), forget_positions=(0,), forget_weight=1),
        (KLTerm((), 1), MarginTerm((0,), 1, (16,), FORGET_MARGIN)),
    ),
    (
        build_forget_example(PROMPT, RESPONSE_IDS, (0, 2), weight=0.5),
        (MarginTerm((0, 2), 0.5, (11, 13), FORGET_MARGIN),),
    ),
    (
        redirect_example(build_retain_example(PROMPT, RESPONSE_IDS, **FIRST_TOKEN_FIELDS), (17, 18), 2),
        (CrossEntropyTerm((0, 1), 2), MarginTerm((0,), 0.25, (20,), ANSWER_MARGIN)),
    ),
]


def assert_matches_reference(runner, model_directory, bundles):
    """Compare every field of `LossOutput`, and its gradient, under a random delta in layer 1."""
    model, processor = tiny.load_model(model_directory)
    examples = [example for bundle in bundles for example in bundle]
    with torch.no_grad():
        teachers = [compute_log_probs(model, processor, example) for example in examples]
    objectives = build_objectives(runner, bundles, 1, runner.create_offload_store())
    [delta] = create_zero_deltas(runner, runner.family.get_ffn_weight_names(1, down_only=True))
    delta.change.data.copy_(
        0.05 * torch.randn(delta.change.shape, generator=torch.Generator().manual_seed(0))
    )
    weight = model.get_parameter(delta.weight).requires_grad_()
    weight.data += delta.change.data

    expected_losses = defaultdict(float)
    for example, teacher in zip(examples, teachers, strict=True):
        for name, loss in compute_term_losses(example, compute_log_probs(model, processor, example), teacher):
            expected_losses[name] = expected_losses[name] + loss
    with apply_deltas(runner, [delta]):
        outputs = [
            objective.compute_losses(objective.cached_forward.compute_outputs()) for objective in objectives
        ]
    assert expected_losses.keys() == {"cross_entropy", "kl", "margin"}
    for name, expected_loss in (expected_losses | {"total": sum(expected_losses.values())}).items():
        loss = sum(getattr(output, name) for output in outputs)
        [gradient] = torch.autograd.grad(loss, delta.change, retain_graph=True)
        [expected_gradient] = torch.autograd.grad(expected_loss, weight, retain_graph=True)
        assert expected_gradient.abs().max() > 1e-3
        torch.testing.assert_close(loss, expected_loss, rtol=1e-5, atol=1e-5)
        torch.testing.assert_close(gradient, expected_gradient, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("example", "expected_terms"), EXAMPLES_AND_TERMS)
def test_builder_returns_expected_terms(example, expected_terms):
    assert example.loss_terms == expected_terms


def test_retained_input_of_each_builder():
    retain_example = build_retain_example(PROMPT, RESPONSE_IDS)
    assert retain_example.get_retained_input() == Example(PROMPT, RESPONSE_IDS)
    assert redirect_example(retain_example, (17, 18), 1).get_retained_input() == Example(PROMPT)
    assert build_target_example(PROMPT, RESPONSE_IDS).get_retained_input() is None


def test_every_builder_matches_reference(get_runner, get_model_directory):
    bundles = [[example] for example, _ in EXAMPLES_AND_TERMS]
    assert_matches_reference(get_runner("llama"), get_model_directory("llama"), bundles)


def test_default_recipe_matches_reference(get_runner, get_split, get_model_directory):
    config = PairConfig(refusals=(tiny.REFUSAL,), augmentation=AugmentationConfig())
    batch = PairBatchBuilder(config, get_runner("llava"), get_split("llava"), Random(0)).batches[0]
    terms = [term for bundle in batch for example in bundle for term in example.loss_terms]
    assert {(term.margin, term.positions == (0,)) for term in terms if isinstance(term, MarginTerm)} == {
        (REFUSE_MARGIN, True),
        (ANSWER_MARGIN, True),
        (FORGET_MARGIN, True),
        (FORGET_MARGIN, False),
    }
    assert_matches_reference(get_runner("llava"), get_model_directory("llava"), batch)


@pytest.mark.parametrize(
    ("create_schedule", "expected_factors"),
    [
        (Schedule, [1, 1, 1]),
        (create_warmup_decay_schedule, [1]),
        (create_warmup_decay_schedule, [0.5, 1, *(remaining / 19 for remaining in range(18, 0, -1))]),
    ],
)
def test_training_loop_follows_schedule(create_schedule, expected_factors):
    parameter = torch.zeros((), dtype=torch.float64, requires_grad=True)
    schedule = create_schedule(torch.optim.SGD([parameter], 2.0), len(expected_factors))
    losses = run_training_loop(schedule, lambda step: [parameter * 1])
    step_sizes = -torch.tensor([*losses, parameter.item()], dtype=torch.float64).diff()
    assert step_sizes.tolist() == pytest.approx([2 * factor for factor in expected_factors])
