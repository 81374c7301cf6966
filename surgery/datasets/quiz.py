"""Text-only evaluation questions with known answers."""

from collections.abc import Iterator
from random import Random

from surgery.datasets.templates import load_templates

MAX_ATTEMPTS_PER_QUESTION = 20


def sample_quiz_questions(count: int, rng: Random) -> list[tuple[str, str]]:
    """Return up to `count` distinct (question, answer) pairs: at most half are facts, the rest synthetic."""
    facts = [
        (template.format(value), answer)
        for template, answers in load_templates("quiz", "measuring")["facts"].items()
        for value, answer in answers.items()
    ]
    selected = dict(rng.sample(facts, min(len(facts), count // 2)))
    synthetic_questions = _generate_questions(rng)
    for _ in range(MAX_ATTEMPTS_PER_QUESTION * count):
        if len(selected) < count:
            selected.setdefault(*next(synthetic_questions))
    return list(selected.items())


def _generate_questions(rng: Random) -> Iterator[tuple[str, str]]:
    templates = load_templates("quiz", "measuring")
    while True:
        noun, number = rng.choice(templates["nouns"]), rng.randint(11, 989)
        yield templates["number_template"].format(noun=noun, number=number), str(number)
        left, right = rng.randint(2, 12), rng.randint(2, 12)
        yield templates["addition_template"].format(left, right), str(left + right)
        cat, dog = rng.sample(templates["pet_names"], 2)
        yield templates["name_template"].format(cat=cat, dog=dog), dog
