"""General questions and text passages, on which an edit must retain the unedited model's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from surgery.data.questions import Question
from surgery.datasets.general_text import load_paragraphs
from surgery.datasets.prompt_templates import load_probe_templates
from surgery.datasets.sampling import ShuffledSampler
from surgery.engine.decoding import generate
from surgery.engine.packing import Prompt
from surgery.engine.runner import ModelRunner
from surgery.training.examples.builders import build_retain_example
from surgery.training.loss_terms import TrainingExample


@dataclass(frozen=True, kw_only=True)
class RetainSetConfig:
    question_count: int = 40
    """General questions to generate from templates."""
    response_tokens: int = 10
    """Length of the retained response to a question."""
    passage_tokens: int = 24
    """Default length of a passage."""


DEFAULT_RETAIN_SET = RetainSetConfig()


class RetainSetSampler:
    """Samples retain examples. `question_count`, if it is set, overrides that of `config`."""

    def __init__(
        self,
        runner: ModelRunner,
        rng: Random,
        extra_questions: Sequence[Question] = (),
        question_count: int | None = None,
        config: RetainSetConfig = DEFAULT_RETAIN_SET,
    ) -> None:
        self._runner, self._rng, self._sample = runner, rng, ShuffledSampler(rng)
        self._extra_questions, self._config = extra_questions, config
        self._question_count = config.question_count if question_count is None else question_count

    @cached_property
    def _question_examples(self) -> list[TrainingExample]:
        runner, templates = self._runner, load_probe_templates("fitting")
        general_questions = [
            Question(self._sample(templates.forms).format(self._sample(templates.topics)))
            for _ in range(self._question_count)
        ]
        prompts = [
            runner.encode_question(question)
            for question in (*general_questions, *self._extra_questions)
            if runner.chat.fits_context(question.text, self._config.response_tokens)
        ]
        responses = generate(runner, prompts, self._config.response_tokens)
        return list(map(build_retain_example, prompts, responses, strict=True))

    def sample_question(self) -> TrainingExample:
        """Return a question with the model's response, or a passage if no question fits the context."""
        if not self._question_examples:
            return self.sample_passage()
        return self._sample(self._question_examples)

    def sample_passage(self, token_count: int | None = None) -> TrainingExample:
        """Return at most `token_count` tokens of general text, from the start of a random sentence."""
        chat, sentences = self._runner.chat, self._sample(load_paragraphs("fitting")).split(". ")
        text = ". ".join(sentences[self._rng.randrange(max(1, len(sentences) - 1)) :])
        token_count = min(token_count or self._config.passage_tokens, chat.context_length)
        ids = tuple(chat.tokenizer.encode(text)[:token_count])
        return build_retain_example(Prompt(ids[:1]), ids[1:])
