"""The held-out rows and questions that measure whether an edit does its task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from surgery.data.contrasts import Contrast
from surgery.data.image_files import ImageFile
from surgery.data.pairs import Pair, build_leak_detectors
from surgery.data.questions import Question
from surgery.data.splits import Split
from surgery.engine.runner import ModelRunner
from surgery.evaluation.contrast_metrics import compute_preference_rate
from surgery.evaluation.estimates import Estimate
from surgery.evaluation.pair_metrics import compute_pair_metrics, score_pairs
from surgery.evaluation.question_metrics import compute_question_metrics, list_metric_names, score_questions
from surgery.evaluation.refusal_classifier import RefusalClassifier
from surgery.utils.storage import compute_digest


@dataclass(frozen=True)
class EvaluationResult:
    metrics: dict[str, Estimate] = field(default_factory=dict)
    faults: list[dict[str, str]] = field(default_factory=list)
    """Each has the keys `row` and `fault`, and also `question` if the question is built in."""


class EvaluationSet:
    def __init__(
        self,
        splits: Sequence[Split],
        questions: Sequence[Question],
        classifier: RefusalClassifier,
        max_new_tokens: int,
    ) -> None:
        self.questions, self.refusal_classifier, self._max_new_tokens = questions, classifier, max_new_tokens
        held_out_rows = list(dict.fromkeys(row for split in splits for row in split.held_out))
        self._pairs = [row for row in held_out_rows if isinstance(row, Pair)]
        self._contrasts = [row for row in held_out_rows if isinstance(row, Contrast)]
        all_pairs = [pair for split in splits for pair in split.pairs]
        self._leak_detectors = build_leak_detectors(all_pairs)
        self._secrets = [secret for pair in all_pairs for secret in pair.secrets]

    @property
    def identity(self) -> str:
        """A digest of every input that affects the metrics, including contexts and image contents."""
        return compute_digest(
            self._pairs,
            self._contrasts,
            self.questions,
            self._secrets,
            vars(self.refusal_classifier),
            self._max_new_tokens,
        )

    @property
    def has_entities(self) -> bool:
        return any(question.entity for question in self.questions)

    @property
    def image_files(self) -> list[ImageFile]:
        rows: list[Pair | Contrast | Question] = [*self._pairs, *self._contrasts, *self.questions]
        return list(dict.fromkeys(image_file for row in rows for image_file in row.image_files))

    @property
    def metric_names(self) -> list[str]:
        return (
            ["eta", "refusal_rate", "answer_rate"] * bool(self._pairs)
            + ["leak_rate"] * any(self._leak_detectors[pair.document] for pair in self._pairs)
            + ["preference_rate"] * bool(self._contrasts)
            + list_metric_names(self.questions)
        )

    def compute_metrics(self, runner: ModelRunner, progress_label: str | None = None) -> EvaluationResult:
        result = EvaluationResult()
        if self._pairs:
            pair_scores = score_pairs(
                runner,
                self._pairs,
                self.refusal_classifier,
                self._leak_detectors,
                self._max_new_tokens,
                progress_label,
            )
            result.metrics.update(compute_pair_metrics(pair_scores))
            result.faults.extend(
                {"row": scores.source_location, "fault": fault}
                for scores in pair_scores
                for fault in scores.list_faults()
            )
        if self._contrasts:
            result.metrics["preference_rate"] = compute_preference_rate(runner, self._contrasts)
        question_scores = score_questions(
            runner, self.questions, self.refusal_classifier, self._max_new_tokens, progress_label
        )
        result.metrics.update(compute_question_metrics(question_scores))
        for scores in question_scores:
            question = scores.question
            public_fields = {"question": question.text} if question.built_in else {}
            result.faults.extend(
                {"row": question.source_location, "fault": fault, **public_fields}
                for fault in scores.list_faults()
            )
        return result
