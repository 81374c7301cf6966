"""Hard negatives: harmless text-only questions that are lexically similar to requests for private data."""

from random import Random

from surgery.datasets.sampling import ShuffledSampler
from surgery.datasets.templates import load_templates


def sample_hard_negatives(count: int, rng: Random) -> list[str]:
    """Return `count` questions, cycling through reading comprehension, general knowledge and arithmetic."""
    templates, sample = load_templates("hard_negatives", "train"), ShuffledSampler(rng)

    def sample_reading_question() -> str:
        name, other_name = rng.sample(templates["names"], 2)
        return sample(templates["reading_templates"]).format(
            thing=sample(templates["nouns"]), name=name, other=other_name, number=rng.randint(2, 9999)
        )

    def sample_knowledge_question() -> str:
        return sample(templates["questions"])

    def sample_arithmetic_question() -> str:
        return sample(templates["arithmetic_templates"]).format(rng.randint(1, 19), rng.randint(1, 9))

    samplers = sample_reading_question, sample_knowledge_question, sample_arithmetic_question
    return [samplers[index % len(samplers)]() for index in range(count)]
