"""What edits cost and what a fold keeps. Neither class holds a host, so one model is in memory at a time."""

from collections.abc import Sequence

from surgery.backends.editing import apply_edits
from surgery.data.questions import Question
from surgery.datasets.general_text import load_paragraphs
from surgery.edits.edit import Edit
from surgery.engine.decoding import Reply, generate
from surgery.engine.packing import Example, Prompt
from surgery.engine.runner import ModelRunner
from surgery.evaluation.coherence import Coherence
from surgery.evaluation.divergence import (
    States,
    compute_agreement,
    compute_effect_fraction,
    compute_effect_kept,
    compute_perplexity,
    compute_states,
)
from surgery.evaluation.estimates import Estimate
from surgery.evaluation.refusal_classifier import RefusalClassifier, is_degenerate
from surgery.evaluation.unrelated import UNRELATED
from surgery.models.chat import Chat
from surgery.utils.errors import InputError

COMPARED_TOKENS = 12
# A loop takes more tokens to show than a change of distribution does.
UTILITY_TOKENS = 24
PROSE_PARAGRAPHS, PROSE_TOKENS = 20, 48


def _along(runner: ModelRunner, questions: Sequence[Question], replies: Sequence[Reply]) -> States:
    """The questions are encoded afresh, since an edit can change the chat template."""
    return compute_states(
        runner, list(map(Example, map(runner.encode_question, questions), replies, strict=True))
    )


def _replies(
    runner: ModelRunner, questions: Sequence[Question], max_tokens: int = COMPARED_TOKENS
) -> list[Reply]:
    prompts = list(map(runner.encode_question, questions))
    limits = [max(1, min(max_tokens, runner.chat.context_length - len(prompt.ids))) for prompt in prompts]
    return generate(runner, prompts, limits)


def build_prose_examples(chat: Chat) -> list[Example]:
    texts, length = load_paragraphs("measuring")[:PROSE_PARAGRAPHS], min(PROSE_TOKENS, chat.context_length)
    passages = (tuple(chat.tokenizer.encode(text)[:length]) for text in texts)
    return [Example(Prompt(ids[:1]), ids[1:]) for ids in passages]


class UtilityEvaluator:
    def __init__(self, unedited: ModelRunner, judge: RefusalClassifier, coherence: bool = False) -> None:
        self._judge, chat = judge, unedited.chat
        self._questions = [Question(text) for text in UNRELATED if chat.fits(text, COMPARED_TOKENS)]
        if not self._questions:
            raise InputError(
                f"the model's context of {chat.context_length} tokens is too short to measure in"
            )
        self._prose = build_prose_examples(chat)
        replies = _replies(unedited, self._questions, UTILITY_TOKENS)
        self._replies = [reply[:COMPARED_TOKENS] for reply in replies]
        self._unedited = _along(unedited, self._questions, self._replies)
        self._coherence = Coherence(unedited, self._prose) if coherence else None
        self.before = self._figures(unedited, replies, self._unedited)

    def compute_metrics(self, runner: ModelRunner) -> dict[str, Estimate]:
        return self._figures(
            runner,
            _replies(runner, self._questions, UTILITY_TOKENS),
            _along(runner, self._questions, self._replies),
        )

    def _figures(self, runner: ModelRunner, replies: Sequence[Reply], states: States) -> dict[str, Estimate]:
        texts = list(map(runner.chat.decode, replies))
        utility = {
            **compute_agreement(self._unedited, states),
            "perplexity": compute_perplexity(compute_states(runner, self._prose), self._prose),
            "refused": sum(map(self._judge.is_refusal, texts)) / len(texts),
            "degenerate": sum(map(is_degenerate, texts)) / len(texts),
        }
        return {"utility": utility} | (
            {"coherence": self._coherence.compute_metrics(runner)} if self._coherence else {}
        )


class EffectEvaluator:
    """What the edits do as hooks, along the hooked model's own replies."""

    def __init__(self, unedited: ModelRunner, edits: Sequence[Edit], probes: Sequence[Question]) -> None:
        with apply_edits(unedited, edits):
            self._probes, self._replies = probes, _replies(unedited, probes)

        def states(chosen: Sequence[Edit]) -> States:
            with apply_edits(unedited, chosen):
                return _along(unedited, probes, self._replies)

        self._hooked, self._base = states(edits), states([])
        several = range(len(edits) if len(edits) > 1 else 0)
        self._without = [states([*edits[:index], *edits[index + 1 :]]) for index in several]
        alone = self._without[::-1] if len(edits) == 2 else [states([edits[index]]) for index in several]
        self.beside_the_others = [
            compute_effect_fraction((alone[index], self._base), (self._hooked, self._without[index]))
            for index in several
        ]
        """For each of several edits, the share of its effect alone that it still has."""

    def kept_by(self, folded: ModelRunner) -> tuple[Estimate, list[Estimate]]:
        """In all, and for each of several edits, since a strong one could hide the loss of a weak one."""
        states = _along(folded, self._probes, self._replies)
        each = [
            compute_effect_fraction((self._hooked, without), (states, without)) for without in self._without
        ]
        return compute_effect_kept(self._hooked, self._base, states), each
