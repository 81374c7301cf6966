"""Generating synthetic values that an entity selector matches."""

import re
from collections.abc import Sequence
from random import Random

import regex
from faker import Faker
from rstr.xeger import Xeger

from surgery.data.texts import Text, annotate_text
from surgery.sites.selector import PATTERN_TIMEOUT_SECONDS, Selector

_FAKER_FORMATS_BY_KIND = {
    "email": ("email", "free_email", "company_email"),
    "phone": ("phone_number", "basic_phone_number"),
    "card": ("credit_card_number",),
    "iban": ("iban",),
    "ssn": ("ssn",),
    "ip": ("ipv4",),
    "url": ("url",),
}
_COMMON_FORMATS = (*(formats[0] for formats in _FAKER_FORMATS_BY_KIND.values()), "name", "date", "postcode")
_TAGGER_FORMATS = ("name", "name", "city", "company")
_MAX_ENTITY_LENGTH = 48


def generate_entities(selector: Selector, words: Sequence[str], count: int, rng: Random) -> list[str]:
    """Return about `count` values, divided equally among the selector's kinds, patterns, tagger and `words`.

    `words` is the selector's word list, or empty if that is unknown.
    """
    fake = Faker("en_US")
    fake.seed_instance(rng.getrandbits(64))
    # No value can be generated from a hashed pattern.
    patterns = [pattern for pattern in selector.patterns if isinstance(pattern, str)]
    source_count = len(selector.kinds) + len(patterns) + bool(words) + bool(selector.tagger)
    count_per_source = max(2, count // max(1, source_count))

    def generate_detected_values(formats: Sequence[str]) -> list[str]:
        sentences = (
            f"I heard from {fake.format(rng.choice(formats))} today." for _ in range(count_per_source)
        )
        return [entity for text in sentences for entity in annotate_text(Text("", text), selector).entities]

    values_by_source = [generate_detected_values(_FAKER_FORMATS_BY_KIND[kind]) for kind in selector.kinds]
    if selector.tagger:
        values_by_source.append(generate_detected_values(_TAGGER_FORMATS))
    values_by_source += [_generate_matches(pattern, count_per_source, fake, rng) for pattern in patterns]
    entities = []
    for values in values_by_source:
        short_values = [value for value in values if len(value) <= _MAX_ENTITY_LENGTH]
        entities += repeat_to_count(short_values, count_per_source)
    entities += repeat_to_count(rng.sample(words, min(len(words), 4 * count)), count_per_source)
    return rng.sample(entities, len(entities))


def repeat_to_count(values: Sequence[str], count: int) -> list[str]:
    """Cycle through `values` until there are at least `count`. Empty `values` give an empty list."""
    return [values[index % len(values)] for index in range(max(count, len(values)) if values else 0)]


def _generate_matches(pattern: str, count: int, fake: Faker, rng: Random) -> list[str]:
    """Return values in common formats that match `pattern`, or else random strings generated from it."""
    candidates = [fake.format(format_name) for format_name in _COMMON_FORMATS for _ in range(count)]
    candidates += [fake.numerify("%" + "#" * rng.randint(3, 9)) for _ in range(2 * count)]
    try:
        matches = _find_matches(pattern, candidates)
        if not matches:
            candidates = [Xeger(rng).xeger(pattern) for _ in range(20 * count)]
            matches = sorted(_find_matches(pattern, candidates), key=len)[:count]
    except re.error, KeyError, TimeoutError:
        # Xeger does not support syntax that only `regex` has. Such a pattern relies on the user's prompts.
        return []
    return rng.sample(matches, min(count, len(matches)))


def _find_matches(pattern: str, candidates: Sequence[str]) -> list[str]:
    matches = (regex.search(pattern, candidate, timeout=PATTERN_TIMEOUT_SECONDS) for candidate in candidates)
    return [match[0] for match in matches if match and match[0].strip() and match[0].isprintable()]
