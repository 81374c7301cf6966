"""Training examples for the scorer, with a label for each entity token."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from surgery.data.questions import Question
from surgery.data.texts import AnnotatedText
from surgery.engine.packing import Pack, Prompt
from surgery.engine.runner import ModelRunner
from surgery.methods.attention_mask.hyperparameters import ScorerHyperparameters
from surgery.sites.selector import Selector
from surgery.training.examples.builders import build_retain_example
from surgery.training.examples.retain_set import RetainSetSampler
from surgery.training.examples.windows import split_into_windows
from surgery.training.loss_terms import TrainingExample


@dataclass(frozen=True, kw_only=True)
class LabeledExample(TrainingExample):
    entity_positions: tuple[int, ...]
    """Indices of the entity tokens in the prompt followed by the response."""


def build_scorer_examples(
    runner: ModelRunner,
    selector: Selector,
    texts: Sequence[AnnotatedText],
    questions: Sequence[Question],
    hyperparameters: ScorerHyperparameters,
    rng: Random,
) -> list[LabeledExample]:
    """Return shuffled examples from `texts`, `questions` and the retain set."""
    windows = list(split_into_windows(runner.chat, texts, hyperparameters.windows))
    questions = rng.sample(questions, min(hyperparameters.max_calibration_questions, len(questions)))
    examples = [
        _label_example(
            build_retain_example(Prompt(window.context), window.ids),
            (False,) * len(window.context) + window.is_entity,
        )
        for window in rng.sample(windows, min(hyperparameters.max_windows, len(windows)))
    ]
    examples += [build_question_example(runner, selector, question) for question in questions]
    retain_set = RetainSetSampler(runner, rng, config=hyperparameters.retain_set)
    for _ in range(hyperparameters.general_example_count):
        examples += [
            _label_example(retain_set.sample_passage(), ()),
            _label_example(retain_set.sample_question(), ()),
        ]
    return rng.sample(examples, len(examples))


def build_question_example(runner: ModelRunner, selector: Selector, question: Question) -> LabeledExample:
    """Label the entities in every turn of the prompt. The KL term starts at the question's text."""
    encoded = runner.chat.encode_question(question.remove_images())
    start = next(index for index, (_, end) in enumerate(encoded.spans) if end > 0) or 1
    ids = encoded.ids + (runner.encode_reply(question.answer) if question.answer else ())
    example = build_retain_example(Prompt(ids[:start]), ids[start:], include_next_token=True)
    return _label_example(example, runner.finder.find_tokens(selector, encoded.ids))


def build_label_tensor(pack: Pack[LabeledExample]) -> Tensor:
    """Return a [token] tensor with 1 at the pack's entity tokens and 0 elsewhere."""
    labels = torch.zeros(len(pack), device=pack.tokens.device)
    for example, path in zip(pack.examples, pack.paths, strict=True):
        # A response's last token is not part of the pack.
        labels[path[[position for position in example.entity_positions if position < len(path)]]] = 1
    return labels


def _label_example(example: TrainingExample, is_entity: Sequence[bool]) -> LabeledExample:
    """Attach the labels `is_entity`, and drop the entity tokens from the KL term of a retain example."""
    entity_positions = tuple(index for index, flag in enumerate(is_entity) if flag)
    (kl_term,), offset = example.loss_terms, len(example.prompt.ids)
    positions = tuple(index for index in kl_term.positions if offset + index not in entity_positions)
    return LabeledExample(
        example.prompt,
        example.answer,
        loss_terms=(replace(kl_term, positions=positions),),
        entity_positions=entity_positions,
    )
