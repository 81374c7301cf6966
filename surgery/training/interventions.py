"""Train one tensor of each of an edit's interventions, on contrast pairs or question pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from random import Random

import torch
from torch import Tensor

from surgery.backends.editing import apply_interventions
from surgery.data.questions import Question
from surgery.data.splits import Split
from surgery.edits.interventions import StoredIntervention
from surgery.engine.decoding import generate
from surgery.engine.runner import ModelRunner
from surgery.sites.selector import Selector
from surgery.training.config import PairConfig
from surgery.training.examples.builders import build_retain_example, build_target_example
from surgery.training.examples.pairs import build_forget_retain_pairs
from surgery.training.loop import create_warmup_decay_schedule, run_training_loop, shuffle_batch_order
from surgery.training.loss_terms import TrainingExample
from surgery.training.objective import build_objectives
from surgery.utils import distributed
from surgery.utils.errors import InputError

type Bundle = list[TrainingExample]


@dataclass(frozen=True, kw_only=True)
class InterventionTrainingConfig:
    step_count: int
    learning_rate: float
    """Adam's peak learning rate."""
    l1_weight: float = 0.0
    """Weight of the tensors' mean absolute difference from their initial values."""
    max_magnitude: float | None = None
    """After each step, the tensors are clamped to this absolute value."""
    batch_size: int = 8
    """Rows per step."""
    max_retain_questions: int = 32
    """Calibration questions whose responses are retained, if the interventions act on every prompt."""
    retain_response_tokens: int = 8


def build_row_bundles(runner: ModelRunner, split: Split, pair_config: PairConfig) -> list[Bundle]:
    """Return the training examples of each row of `split.train`. `pair_config` applies to question pairs."""
    if split.pairs:
        return [pair.build_bundle(0) for pair in build_forget_retain_pairs(pair_config, runner, split)]
    prompts = (runner.encode_question(row.build_question(row.prompt)) for row in split.train)
    return [
        [build_target_example(prompt, runner.encode_reply(row.positive))]
        for row, prompt in zip(split.train, prompts, strict=True)
    ]


def train_interventions(
    config: InterventionTrainingConfig,
    runner: ModelRunner,
    interventions: Sequence[StoredIntervention],
    tensor_name: str,
    bundles: Sequence[Bundle],
    calibration_questions: Sequence[Question],
    *,
    seed: int,
    label: str,
) -> tuple[list[StoredIntervention], list[float]]:
    """Train the tensor `tensor_name` of each intervention. Return them on the CPU, and each step's loss.

    `interventions` must share one selector, be sorted by layer, and start as the identity.
    """
    interventions = [intervention.to(runner.device) for intervention in interventions]
    initial_values = [intervention.tensors[tensor_name] for intervention in interventions]
    parameters = [tensor.clone().requires_grad_() for tensor in initial_values]
    interventions = [
        intervention.replace_tensors({tensor_name: parameter})
        for intervention, parameter in zip(interventions, parameters, strict=True)
    ]
    rng, selector, first_layer = Random(seed), interventions[0].selector, interventions[0].site.layer
    bundles = list(bundles)
    rng.shuffle(bundles)
    if not selector.reads_text:
        bundles = _add_retain_examples(config, runner, bundles, calibration_questions, rng)
    bundles = _set_edit_positions(runner, selector, bundles[: config.step_count * config.batch_size])

    with apply_interventions(runner, interventions):
        offload_store = runner.create_offload_store()
        batches = [
            build_objectives(runner, batch, first_layer, offload_store)
            for batch in batched(bundles, config.batch_size, strict=False)
        ]
        batch_order = shuffle_batch_order(len(batches), config.step_count, rng)

        def compute_losses(step: int) -> Iterator[Tensor]:
            for objective in batches[batch_order[step]]:
                yield objective.compute_loss(objective.cached_forward.get_cached_prefix()) / config.batch_size
            distance = (torch.stack(parameters) - torch.stack(initial_values)).abs().mean()
            yield config.l1_weight * distance / distributed.get_world_size()

        optimizer = torch.optim.Adam(parameters, config.learning_rate)
        schedule = create_warmup_decay_schedule(optimizer, config.step_count)
        bounds = None if config.max_magnitude is None else (-config.max_magnitude, config.max_magnitude)
        loss_history = run_training_loop(schedule, compute_losses, bounds=bounds, label=label)
    return [intervention.to("cpu") for intervention in interventions], loss_history


def _add_retain_examples(
    config: InterventionTrainingConfig,
    runner: ModelRunner,
    bundles: Sequence[Bundle],
    calibration_questions: Sequence[Question],
    rng: Random,
) -> list[Bundle]:
    """Add to each bundle a calibration question whose unedited response is retained."""
    count = min(len(bundles), config.max_retain_questions, len(calibration_questions))
    if not count:
        return list(bundles)
    prompts = list(map(runner.encode_question, rng.sample(calibration_questions, count)))
    responses = generate(runner, prompts, config.retain_response_tokens)
    examples = list(map(build_retain_example, prompts, responses, strict=True))
    return [[*bundle, examples[index % count]] for index, bundle in enumerate(bundles)]


def _set_edit_positions(runner: ModelRunner, selector: Selector, bundles: Sequence[Bundle]) -> list[Bundle]:
    """Mark each prompt's first selected token, or else its last. Earlier tokens run once, not every step."""
    prompts = {example.prompt for bundle in bundles for example in bundle}
    token_masks = {prompt: runner.finder.find_tokens(selector, prompt.ids) for prompt in prompts}
    if not selector.covers_generated and not any(map(any, token_masks.values())):
        raise InputError(f"'at: {selector.at}' selects no token in any training row")

    def set_edit_position(example: TrainingExample) -> TrainingExample:
        prompt = example.prompt
        position = [*token_masks[prompt][:-1], True].index(True)
        # Image tokens may attend to each other, so they must run in one pass.
        if position in prompt.image_positions:
            position = prompt.image_positions[0]
        return replace(example, edit_positions=(position,))

    return [list(map(set_edit_position, bundle)) for bundle in bundles]
