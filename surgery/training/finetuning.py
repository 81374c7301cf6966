"""Ordinary fine-tuning of a model's FFN weights on texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from random import Random

import torch
from torch import Tensor

from surgery.data.texts import AnnotatedText, Text
from surgery.datasets.probes import build_in_context_questions
from surgery.edits.deltas import DenseDelta
from surgery.engine.packing import Prompt
from surgery.engine.runner import ModelRunner
from surgery.sites.selector import Selector
from surgery.training.examples.builders import build_target_example
from surgery.training.examples.retain_set import DEFAULT_RETAIN_SET, RetainSetConfig, RetainSetSampler
from surgery.training.examples.windows import DEFAULT_WINDOWS, WindowConfig, split_into_windows
from surgery.training.loop import (
    MAX_GRADIENT_NORM,
    create_warmup_decay_schedule,
    run_training_loop,
    shuffle_batch_order,
)
from surgery.training.objective import Objective, build_objectives
from surgery.utils.hardware import autocast_if_supported


@dataclass(frozen=True, kw_only=True)
class FinetuningConfig:
    batch_size: int = 8
    """Text windows per step."""
    copy_question_count: int = 60
    """Retained questions that ask the model to copy a phone number or an email address from the prompt."""
    adam_beta1: float = 0.9
    adam_beta2: float = 0.99
    max_gradient_norm: float = MAX_GRADIENT_NORM
    windows: WindowConfig = DEFAULT_WINDOWS
    retain_set: RetainSetConfig = DEFAULT_RETAIN_SET


DEFAULT_FINETUNING = FinetuningConfig()


def finetune_model(
    runner: ModelRunner,
    texts: Sequence[Text],
    epochs: int,
    learning_rate: float,
    seed: int,
    retain_count: int = 3,
    config: FinetuningConfig = DEFAULT_FINETUNING,
) -> list[DenseDelta]:
    """Train the runner's float32 model in place, and return the deltas of its FFN weights.

    Each batch includes `retain_count` retained questions, which preserve chatting and copying.
    """
    rng = Random(seed)
    with autocast_if_supported(runner.device):
        batches = _build_batches(runner, texts, retain_count, config, rng)
    names = [
        name
        for layer in range(len(runner.blocks))
        for name in runner.family.get_ffn_weight_names(layer, down_only=False)
    ]
    weights = [runner.model.get_parameter(name).requires_grad_() for name in names]
    originals = [weight.detach().clone() for weight in weights]
    batch_order = shuffle_batch_order(len(batches), epochs * len(batches), rng)

    def compute_losses(step: int) -> Iterator[Tensor]:
        for objective in batches[batch_order[step]]:
            with autocast_if_supported(runner.device):
                loss = objective.compute_loss()
            yield loss

    optimizer = torch.optim.Adam(weights, learning_rate, (config.adam_beta1, config.adam_beta2), fused=True)
    schedule = create_warmup_decay_schedule(optimizer, len(batch_order))
    run_training_loop(schedule, compute_losses, max_norm=config.max_gradient_norm, label="Fine-tuning")
    return [
        DenseDelta(name, original.neg_().add_(weight.requires_grad_(False)).cpu())
        for name, original, weight in zip(names, originals, weights, strict=True)
    ]


def _build_batches(
    runner: ModelRunner, texts: Sequence[Text], retain_count: int, config: FinetuningConfig, rng: Random
) -> list[list[Objective]]:
    annotated_texts = [AnnotatedText(text.source_location, text.text, ()) for text in texts]
    examples = [
        build_target_example(Prompt(window.context), window.ids, weight=1 / config.batch_size)
        for window in split_into_windows(runner.chat, annotated_texts, config.windows)
    ]
    rng.shuffle(examples)
    selector = Selector(at="entities", kinds=("phone", "email"))
    copy_questions = build_in_context_questions(selector, (), "teaching", config.copy_question_count, rng)
    retain_set = RetainSetSampler(runner, rng, list(copy_questions), config=config.retain_set)
    offload_store, batches = runner.create_offload_store(), []
    for text_examples in batched(examples, config.batch_size, strict=False):
        retain_examples = [retain_set.sample_question() for _ in range(retain_count)]
        bundles = [[example] for example in (*text_examples, *retain_examples)]
        batches.append(build_objectives(runner, bundles, 0, offload_store))
    return batches
