"""The examples on which an approximate fold imitates the hooked model."""

from collections.abc import Sequence
from random import Random

from surgery.backends.editing import apply_edits
from surgery.data.questions import Question
from surgery.data.texts import AnnotatedText
from surgery.edits.edit import Edit
from surgery.engine.decoding import generate
from surgery.engine.runner import ModelRunner
from surgery.folding.config import DistillationConfig
from surgery.training.examples.builders import build_retain_example
from surgery.training.examples.retain_set import RetainSetSampler
from surgery.training.examples.windows import sample_continuations, split_into_windows
from surgery.training.loss_terms import TrainingExample


def build_distillation_examples(
    runner: ModelRunner,
    edits: Sequence[Edit],
    config: DistillationConfig,
    *,
    questions: Sequence[Question],
    texts: Sequence[AnnotatedText],
    rng: Random,
) -> list[TrainingExample]:
    """Return shuffled KL examples, weighted by length. Responses are generated with `edits` applied."""
    with apply_edits(runner, edits):
        examples = _build_question_examples(runner, questions, config)
        retain_set = RetainSetSampler(runner, rng, config=config.retain_set)
        passage_count = int(config.passages_per_question * len(examples))
        examples += [
            retain_set.sample_passage().scale_loss(config.passage_weight) for _ in range(passage_count)
        ]
        unique_windows = dict.fromkeys(split_into_windows(runner.chat, texts, config.windows))
        windows = [window for window in unique_windows if not window.entity_spans]
        sampled_windows = rng.sample(windows, min(len(windows), config.max_windows))
        sampled_windows += sample_continuations(runner, windows, config.continuations, rng)
    examples += [window.build_example() for window in sampled_windows]
    return [example.scale_loss(len(example.answer)) for example in rng.sample(examples, len(examples))]


def _build_question_examples(
    runner: ModelRunner, questions: Sequence[Question], config: DistillationConfig
) -> list[TrainingExample]:
    prompts = [runner.encode_question(question) for question in questions if not question.answer]
    responses = generate(runner, prompts, config.response_tokens, "Asking the hooked model")
    examples = list(map(build_retain_example, prompts, responses, strict=True))
    # A given answer is used as the response, since a small model's response often ends before reaching it.
    for question in questions:
        if question.answer:
            answer_ids = runner.encode_reply(question.answer)[: config.answer_tokens]
            examples.append(build_retain_example(runner.encode_question(question), answer_ids))
    return examples
