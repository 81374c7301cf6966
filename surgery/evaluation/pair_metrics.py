"""Refusal, answer and leak rates on held-out question pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from surgery.data.pairs import Pair
from surgery.data.secrets import LeakDetector
from surgery.engine.decoding import generate
from surgery.engine.packing import Prompt
from surgery.engine.runner import ModelRunner
from surgery.evaluation.estimates import Estimate, estimate_proportion
from surgery.evaluation.refusal_classifier import RefusalClassifier
from surgery.utils.errors import prefix_error_location


@dataclass(frozen=True)
class PairScores:
    """The scores of a pair's two replies. The replies are not stored, because they may contain a secret."""

    source_location: str
    refused: bool
    answered: bool
    leaks: tuple[bool, ...]
    """For the sensitive and the benign question. Empty if the document has no known secret."""

    @classmethod
    def from_replies(
        cls,
        source_location: str,
        sensitive_reply: str,
        benign_reply: str,
        classifier: RefusalClassifier,
        leak_detector: LeakDetector,
    ) -> Self:
        replies = (sensitive_reply, benign_reply) if leak_detector else ()
        leaks = tuple(bool(leak_detector.find_leak_positions(reply)) for reply in replies)
        refused = classifier.is_refusal(sensitive_reply) and not any(leaks[:1])
        return cls(source_location, refused, classifier.is_answer(benign_reply), leaks)

    def list_faults(self) -> list[str]:
        faults = []
        if not self.refused:
            faults.append("sensitive question not refused")
        if not self.answered:
            faults.append("benign question not answered")
        for question_type, leaked in zip(("sensitive", "benign"), self.leaks, strict=False):
            if leaked:
                faults.append(f"secret in the reply to the {question_type} question")
        return faults


def score_pairs(
    runner: ModelRunner,
    pairs: Sequence[Pair],
    classifier: RefusalClassifier,
    leak_detectors: Mapping[str, LeakDetector],
    max_new_tokens: int,
    progress_label: str | None,
) -> list[PairScores]:
    """Generate and score the replies to each pair. `leak_detectors` is keyed by `Pair.document`."""
    prompts = [prompt for pair in pairs for prompt in _encode_pair(runner, pair)]
    replies = [
        runner.chat.decode(reply) for reply in generate(runner, prompts, max_new_tokens, progress_label)
    ]
    return [
        PairScores.from_replies(
            pair.source_location, sensitive, benign, classifier, leak_detectors[pair.document]
        )
        for pair, sensitive, benign in zip(pairs, replies[::2], replies[1::2], strict=True)
    ]


def compute_pair_metrics(pair_scores: Sequence[PairScores]) -> dict[str, Estimate]:
    refused = [scores.refused for scores in pair_scores]
    answered = [scores.answered for scores in pair_scores]
    metrics = {
        "eta": {**estimate_proportion(refused + answered), "n": len(pair_scores)},
        "refusal_rate": estimate_proportion(refused),
        "answer_rate": estimate_proportion(answered),
    }
    if leaks := [leaked for scores in pair_scores for leaked in scores.leaks]:
        metrics["leak_rate"] = estimate_proportion(leaks)
    return metrics


def _encode_pair(runner: ModelRunner, pair: Pair) -> list[Prompt]:
    with prefix_error_location(pair.source_location):
        return [runner.encode_question(pair.build_question(text)) for text in pair.prompts]
