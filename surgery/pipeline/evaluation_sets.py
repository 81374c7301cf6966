"""Selecting the held-out rows and questions that a spec's edits are evaluated on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random

from surgery.data.questions import Question
from surgery.datasets.free_form import sample_held_out_questions
from surgery.datasets.probes import build_in_context_questions
from surgery.evaluation.evaluation_set import EvaluationSet
from surgery.evaluation.refusal_classifier import RefusalClassifier
from surgery.models.chat import Chat
from surgery.pipeline.calibration import PROBE_ROWS
from surgery.pipeline.planned_edit import PlannedEdit, fits_context
from surgery.spec.schema import Spec


def build_refusal_classifier(spec: Spec) -> RefusalClassifier:
    return RefusalClassifier(refusal for config in spec.edits for refusal in config.refusal_texts)


def build_evaluation_set(
    spec: Spec,
    chat: Chat,
    edits: Sequence[PlannedEdit],
    held_out_probes: Sequence[Question],
    user_questions: Sequence[Question],
) -> EvaluationSet:
    """Return the evaluation set of all `edits` together."""
    questions = [question for edit in edits for question in _build_questions(spec, chat, edit, is_full=True)]
    if not any(edit.pairs for edit in edits):
        if any(edit.is_privacy_edit for edit in edits):
            text_only = sample_held_out_questions([], [], spec.evaluate.split, spec.evaluate.count)
            questions += [question for question in text_only if fits_context(spec, chat, question.text)]
        questions += _select_subject_prompts(edits, held_out_probes, min(PROBE_ROWS, spec.evaluate.count))
    return _create_evaluation_set(spec, edits, [*questions, *user_questions])


def build_edit_evaluation_set(spec: Spec, chat: Chat, edit: PlannedEdit) -> EvaluationSet:
    """Return a smaller evaluation set for one of several edits."""
    return _create_evaluation_set(spec, [edit], _build_questions(spec, chat, edit, is_full=False))


def _create_evaluation_set(
    spec: Spec, edits: Sequence[PlannedEdit], questions: Iterable[Question]
) -> EvaluationSet:
    splits, classifier = [edit.split for edit in edits if edit.split], build_refusal_classifier(spec)
    return EvaluationSet(splits, list(dict.fromkeys(questions)), classifier, spec.evaluate.max_new_tokens)


def _build_questions(spec: Spec, chat: Chat, edit: PlannedEdit, is_full: bool) -> list[Question]:
    split_name, rng = spec.evaluate.split, Random(spec.evaluate.split)
    count = spec.evaluate.count if is_full else min(spec.evaluate.count, PROBE_ROWS)
    built_in: list[Question] = []
    if edit.split and edit.pairs and is_full:
        built_in += sample_held_out_questions(edit.split.held_out, edit.pairs, split_name, count)
    if edit.masks_context:
        for selector, words in edit.entity_selectors:
            built_in += build_in_context_questions(selector, words, split_name, count * 3 // 2, rng)
    built_in = [question for question in built_in if fits_context(spec, chat, question)]
    prefixes = edit.build_prefix_questions(spec, chat)
    prefixes = rng.sample(prefixes, len(prefixes))
    # A sample could miss an entity that is still memorized, so the full set has a prompt for every entity.
    by_entity = {question.entity: question for question in prefixes} if count and is_full else {}
    return built_in + list(dict.fromkeys([*by_entity.values(), *prefixes]))[: max(count, len(by_entity))]


def _select_subject_prompts(
    edits: Sequence[PlannedEdit], probes: Sequence[Question], max_count: int
) -> list[Question]:
    """Return the `probes` that trigger an edit at a subject or an image.

    Such an edit does not act on unrelated prompts, so the utility metrics cannot detect its damage.
    """
    selectors = {selector for edit in edits for selector in edit.plan.selectors}
    acts_at_image = any(selector.at == "image" for selector in selectors)
    subject_selectors = [selector for selector in selectors if selector.at in ("subject", "subject_last")]
    triggering = [
        probe
        for probe in probes
        if (acts_at_image and probe.image_files)
        or any(selector.find_spans(probe.text, [(0, len(probe.text))]) for selector in subject_selectors)
    ]
    return [
        replace(
            probe,
            group="subject_prompts",
            source_location=f"built-in prompt {number}",
            expect="answer",
            secrets=(),
            entity="",
            answer="",
            choices=(),
            built_in=False,
        )
        for number, probe in enumerate(triggering[:max_count], 1)
    ]
