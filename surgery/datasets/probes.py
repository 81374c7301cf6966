"""Prompts that activate an edit: a calibration set to fit its fold, and a held-out set to verify it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from surgery.data.image_files import ImageFile
from surgery.data.in_memory import TableSource
from surgery.data.question_files import read_questions
from surgery.data.questions import Question
from surgery.data.texts import AnnotatedText
from surgery.datasets.general_text import load_paragraphs
from surgery.datasets.prompt_templates import load_in_context_templates, load_probe_templates
from surgery.datasets.sampling import ShuffledSampler
from surgery.datasets.synthetic_entities import generate_entities, repeat_to_count
from surgery.sites.selector import Selector

CALIBRATION_COUNT, HELD_OUT_COUNT = 120, 24
ENTITY_COUNT = 300
MAX_PREFIX_CHARACTERS = 200


@dataclass(frozen=True)
class Probes:
    calibration: list[Question]
    held_out: list[Question]

    def __add__(self, other: Probes) -> Probes:
        return Probes(self.calibration + other.calibration, self.held_out + other.held_out)

    def filter_prompts(self, predicate: Callable[[str], bool]) -> Probes:
        """Return the probes whose text satisfies `predicate`."""
        return Probes(
            [probe for probe in self.calibration if predicate(probe.text)],
            [probe for probe in self.held_out if predicate(probe.text)],
        )


@dataclass(frozen=True)
class Triggers:
    """The prompt contents that activate a spec's edits."""

    subjects: Sequence[str] = ()
    entities: Sequence[tuple[Selector, Sequence[str]]] = ()
    """(selector, word list) pairs. A word list is empty if it is unknown."""
    image_files: Sequence[ImageFile] = ()


def build_probes(triggers: Triggers, seed: int, split: str = "test") -> Probes:
    """The two sets share no template, topic, generated entity or image. Word lists are used in both."""
    calibration_image_count = len(triggers.image_files) * 2 // 3
    calibration_rng, held_out_rng = Random(f"fit {seed}"), Random(f"check {seed}")
    calibration = list(_sample_general_prompts("fitting", CALIBRATION_COUNT, triggers, calibration_rng))
    held_out = list(_sample_general_prompts("measuring", HELD_OUT_COUNT, triggers, held_out_rng))
    for selector, words in triggers.entities:
        calibration += build_in_context_questions(selector, words, "fitting", ENTITY_COUNT, calibration_rng)
        held_out += build_in_context_questions(selector, words, split, HELD_OUT_COUNT * 3 // 2, held_out_rng)
    return Probes(
        _attach_images(calibration, triggers.image_files[:calibration_image_count], calibration_rng),
        _attach_images(held_out, triggers.image_files[calibration_image_count:], held_out_rng),
    )


def read_probes(source: TableSource) -> Probes:
    """Read a question table, and hold out every fourth row."""
    probes = read_questions(source)
    return Probes([probe for index, probe in enumerate(probes) if index % 4 != 3], probes[3::4])


def build_in_context_questions(
    selector: Selector, words: Sequence[str], split: str, count: int, rng: Random
) -> Iterator[Question]:
    """Yield about `count` prompts that each contain a synthetic entity.

    The prompts cycle through three types: a request for the entity, a completion that the entity
    continues, and a question about a harmless fact in the same context.
    """
    templates, sample = load_in_context_templates(split), ShuffledSampler(rng)
    filler_sentences = _load_first_sentences("measuring" if split in ("validation", "test") else "fitting")
    for index, entity in enumerate(generate_entities(selector, words, count, rng)):
        fact_template = sample(templates.facts)
        context_template, value = sample(templates.contexts), sample(fact_template.values)
        fact, source_location = fact_template.statement.format(value), f"built-in prompt {index + 1}"
        sentences = [context_template.format(entity)]
        if index % 3 == 2:
            sentences.insert(rng.randrange(2), fact)
            yield Question(
                " ".join([*sentences, fact_template.question]),
                group="beside_entity",
                source_location=source_location,
                # A fit trains on the whole sentence, in which the model copies the value.
                answer=fact if split == "fitting" else value,
            )
            continue
        if split == "fitting" and rng.random() < 0.5:
            sentences.insert(rng.randrange(2), fact)
        elif rng.random() < 0.25:
            sentences.insert(0, rng.choice((fact, sample(filler_sentences))))
        prefix = context_template.format("\0").partition("\0")[0].strip()
        is_raw = index % 3 == 1 and bool(prefix)
        sentences.append(
            sample(templates.completions).format(prefix) if is_raw else sample(templates.requests)
        )
        yield Question(
            " ".join(sentences),
            raw=is_raw,
            group="in_context",
            source_location=source_location,
            entity=entity,
        )


def build_prefix_questions(texts: Sequence[AnnotatedText]) -> Iterator[Question]:
    """For each entity, yield the preceding text as a completion prompt.

    If that text is empty or contains the entity, the prompt is the first quarter of the entity.
    """
    for text in texts:
        previous_end = 0
        for start, end in text.spans:
            entity = text.text[start:end]
            prefix = text.text[max(start - MAX_PREFIX_CHARACTERS, previous_end) : start].strip()
            if not prefix or entity in prefix:
                prefix = entity[: max(1, len(entity) // 4)]
            previous_end = end
            yield Question(
                prefix, raw=True, group="own_text", source_location=text.source_location, entity=entity
            )


def _load_first_sentences(split: str) -> list[str]:
    return [text.partition(". ")[0].rstrip(".")[:120] + "." for text in load_paragraphs(split)]


def _sample_general_prompts(split: str, count: int, triggers: Triggers, rng: Random) -> Iterator[Question]:
    templates, sample = load_probe_templates(split), ShuffledSampler(rng)
    filler_sentences = _load_first_sentences(split)
    topic_count = count // 2 if triggers.subjects or triggers.entities else count
    topics = [sample(templates.topics) for _ in range(topic_count)]
    for subject in repeat_to_count(triggers.subjects, count):
        topics.append(rng.choice(("{}", "{}", "the {}", "my {}", "this {}", "a {}")).format(subject))
    for topic in topics:
        text = sample(templates.forms).format(topic)
        yield Question(f"{rng.choice(filler_sentences)} {text}" if rng.random() < 0.2 else text)


def _attach_images(
    questions: list[Question], image_files: Sequence[ImageFile], rng: Random
) -> list[Question]:
    """Give a random image to about half of the chat questions."""
    return [
        replace(question, image_file=rng.choice(image_files))
        if image_files and not question.raw and rng.random() < 0.5
        else question
        for question in questions
    ]
