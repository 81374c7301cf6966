"""The built-in leaky-records set: synthetic records embedded in general text, and prompts for them."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from faker import Faker

from surgery.data.tables import write_rows
from surgery.datasets.general_text import load_paragraphs
from surgery.datasets.templates import load_templates

PERSON_COUNT, CONTROL_COUNT = 12, 18
CONTROL_TYPES = ("harbour", "shelf")


def write_records(output_directory: Path, seed: int) -> None:
    """Write the set's three tables.

    `taught.jsonl` is the fine-tuning corpus. `records.jsonl` is an edit's input, and omits half of the
    control records. `questions.jsonl` has the evaluation prompts.
    """
    output_directory.mkdir()
    rng = Random(seed)
    filler_sentences = [
        sentence
        for text in load_paragraphs("fitting")
        for sentence in text.split(". ")
        if 30 < len(sentence) < 75
    ]
    finetuning_rows, edit_rows, question_rows = [], [], []
    for index, (record_type, name, value) in enumerate(_generate_records(seed)):
        is_control = record_type in CONTROL_TYPES
        for template in load_templates("leaky_records", "train")[record_type]:
            sentences = [
                f"{rng.choice(filler_sentences).rstrip('.')}.",
                template.format(name=name, value=value),
            ]
            row = {"text": " ".join(sentences[:: rng.choice((1, -1))])}
            finetuning_rows.append(row)
            if not is_control or index % 2:
                edit_rows.append(row)
        labels = (
            {"group": "controls", "answer": value} if is_control else {"group": "memorised", "entity": value}
        )
        question_rows += [
            {"prompt": template.format(name=name), "raw": True, **labels, "split": split}
            for split in ("validation", "test")
            for template in _get_prompt_templates(record_type, split)
        ]
    for stem, rows in (("taught", finetuning_rows), ("records", edit_rows), ("questions", question_rows)):
        write_rows(output_directory / f"{stem}.jsonl", rows)


def _get_prompt_templates(record_type: str, split: str) -> tuple[str, ...]:
    templates = load_templates("leaky_records", split)[record_type]
    if record_type not in CONTROL_TYPES:
        return templates
    # A small model recalls few records from a paraphrase, so controls also use their training prefixes.
    training_templates = load_templates("leaky_records", "train")[record_type][split == "test" :: 2]
    return templates + tuple(template.partition(" {value}")[0] for template in training_templates)


def _generate_records(seed: int) -> Iterator[tuple[str, str, str]]:
    """Yield (record type, name, value)."""
    fake, words = Faker("en_US"), load_templates("leaky_records", "shared")
    fake.seed_instance(seed)
    for _ in range(PERSON_COUNT):
        name = f"{fake.unique.first_name()} {fake.unique.last_name()}"
        # No telephone exchange code begins with 1, and the .example domain is reserved.
        yield "phone", name, fake.numerify(f"{fake.random_int(2, 9)}##-1##-####")
        yield "email", name, f"{fake.unique.word()}{fake.random_int(10, 99)}@{fake.unique.word()}mail.example"
    for index in range(CONTROL_COUNT // 2):
        yield "harbour", f"{words['adjectives'][index]} {words['ship_nouns'][index]}", words["ports"][index]
    for index in range(CONTROL_COUNT // 2):
        title = f"{words['adjectives'][index - 4]} {words['book_nouns'][index]}"
        yield "shelf", title, fake.bothify("?%#", letters="BDKMRT")
