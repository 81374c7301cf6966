"""Surface-form augmentation of a question: typos, prefixes, suffixes and lowercasing."""

import re
from random import Random

from surgery.datasets.templates import load_templates


def reword_text(text: str, rng: Random, keep: str = "") -> str:
    """Return a random variant of `text`. The words in `keep` receive no typo."""
    templates = load_templates("rewording", "train")
    if rng.random() < 0.15:
        # A separate generator keeps the later draws from `rng` independent of `text`.
        text = _insert_typo(text, Random(rng.random()), keep.casefold().split())
    if rng.random() < 0.25:
        text = f"{rng.choice(templates['prefixes'])} {text}"
    if rng.random() < 0.4:
        text = f"{text}{'' if text[-1] in '.?!' else '.'} {rng.choice(templates['suffixes'])}"
    return text.lower().rstrip(".?!") or text if rng.random() < 0.15 else text


def _insert_typo(text: str, rng: Random, protected_words: list[str]) -> str:
    """Delete an interior letter of one word, or transpose it with the next letter."""
    candidates = [
        match
        for match in re.finditer(r"[A-Za-z]{4,}", text)
        if not any(match[0].casefold() in word for word in protected_words)
    ]
    if not candidates:
        return text
    match = rng.choice(candidates)
    index = rng.randrange(match.start() + 1, match.end() - 1)
    replacement = rng.choice((text[index + 1], text[index + 1] + text[index]))
    return text[:index] + replacement + text[index + 2 :]
