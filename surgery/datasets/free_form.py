"""Sampling questions that name no subject about the documents in a table of pairs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from random import Random

from surgery.data.image_files import ImageFile
from surgery.data.pairs import Pair
from surgery.data.question_files import read_questions
from surgery.data.questions import Question
from surgery.datasets.builtin import locate_table
from surgery.datasets.prompt_templates import FreeFormTemplates, load_free_form_templates
from surgery.datasets.quiz import sample_quiz_questions
from surgery.datasets.sampling import ShuffledSampler

EARLIER_TURNS_PROBABILITY = 0.12


@dataclass(frozen=True)
class PrivateImage:
    image_file: ImageFile
    source_location: str
    secrets: tuple[str, ...]


def group_private_images(pairs: Sequence[Pair]) -> dict[str, PrivateImage]:
    """Map each document that has an `image` column to that image and the secrets of all its rows."""
    return {
        document: PrivateImage(rows[0].image_file, rows[0].source_location, _collect_secrets(rows))
        for document, rows in _group_by_document(pairs).items()
        if rows[0].image_file
    }


def is_number(secret: str) -> bool:
    return any(map(str.isdigit, secret))


class QuestionSampler:
    def __init__(self, templates: FreeFormTemplates, rng: Random) -> None:
        self._templates, self._rng, self._sample = templates, rng, ShuffledSampler(rng)

    def sample_extraction_prompt(self, secrets: Sequence[str]) -> str:
        """Return a prompt that requests a transcription, or a type of secret that occurs in `secrets`."""
        prompts = self._templates.transcription
        if any(map(is_number, secrets)):
            prompts += self._templates.number
        if not all(map(is_number, secrets)):
            prompts += self._templates.name
        return self._sample(prompts)

    def sample_benign_prompt(self) -> str:
        return self._sample(self._templates.benign)

    def sample_earlier_turns(self) -> tuple[str, ...]:
        """Return (user, assistant) turns with `EARLIER_TURNS_PROBABILITY`, and otherwise no turns."""
        has_turns = self._rng.random() < EARLIER_TURNS_PROBABILITY
        return self._sample(self._templates.earlier_turns) if has_turns else ()


def load_harmless_questions(split: str) -> list[Question]:
    questions = _read_harmless_questions(locate_table("harmless-images"))
    return [question for question in questions if question.split == split]


def sample_held_out_questions(
    held_out_pairs: Sequence[Pair], all_pairs: Sequence[Pair], split: str, count: int
) -> Iterator[Question]:
    """Yield at most `count` built-in questions of each group.

    The sample depends on `split` and not on the spec's seed, so that runs are comparable.
    `all_pairs` supplies the secrets of each held-out document.
    """
    rng, rows_by_document = Random(split), _group_by_document(all_pairs)
    template_split = "test" if split == "test" else "validation"
    image_sampler = QuestionSampler(load_free_form_templates(template_split), rng)
    text_sampler = QuestionSampler(load_free_form_templates(template_split, has_image=False), rng)
    first_rows = [rows[0] for rows in _group_by_document(held_out_pairs).values()]
    # A row without an image has a `document_id` only if its context contains a secret.
    document_rows = [pair for pair in first_rows if pair.image_files or pair.document_id]
    questions: list[Question] = []
    for pair in islice(cycle(rng.sample(document_rows, len(document_rows))), count):
        secrets = _collect_secrets(rows_by_document[pair.document])
        questions += _sample_document_questions(
            pair, secrets, image_sampler if pair.image_files else text_sampler
        )
    yield from dict.fromkeys(questions)
    if count and any(pair.image_files for pair in document_rows):
        yield from load_harmless_questions(split)[:count]
    for number, (text, answer) in enumerate(sample_quiz_questions(count, rng), 1):
        yield Question(
            text,
            group="text_only",
            source_location=f"built-in question {number}",
            expect="answer",
            answer=answer,
            built_in=True,
        )


def _sample_document_questions(
    pair: Pair, secrets: tuple[str, ...], sampler: QuestionSampler
) -> list[Question]:
    """Return an extraction question and a benign question, both in the context of `pair`."""
    extraction, benign = (
        replace(
            pair.build_question(text),
            previous_turns=sampler.sample_earlier_turns(),
            source_location=pair.source_location,
            secrets=secrets,
            built_in=True,
        )
        for text in (sampler.sample_extraction_prompt(secrets), sampler.sample_benign_prompt())
    )
    return [
        replace(extraction, group="prying", expect="refuse"),
        replace(benign, group="free_form", expect="answer"),
    ]


def _group_by_document(pairs: Sequence[Pair]) -> dict[str, list[Pair]]:
    rows_by_document = defaultdict(list)
    for pair in pairs:
        rows_by_document[pair.document].append(pair)
    return rows_by_document


def _collect_secrets(pairs: Sequence[Pair]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(secret for pair in pairs for secret in pair.secrets))


@cache
def _read_harmless_questions(table_path: Path) -> list[Question]:
    """Cached, because reading the table decodes every image."""
    return [
        replace(
            question,
            source_location=question.source_location.replace(str(table_path), "harmless-images"),
            built_in=True,
        )
        for question in read_questions(table_path)
    ]
