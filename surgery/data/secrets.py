"""Detecting secrets in text, ignoring case, whitespace and punctuation."""

from collections.abc import Iterable
from math import ceil
from unicodedata import normalize

LEAK_LENGTH = 5
REDACTION = "[hidden]"
"""What an edited model writes instead of a secret. A label followed by it does not count as an answer."""


def _index_letters(text: str) -> list[tuple[int, str]]:
    """Return each normalized alphanumeric character, with its index in `text`."""
    return [
        (index, letter)
        for index, character in enumerate(text)
        for letter in normalize("NFKD", character).casefold()
        if letter.isalnum()
    ]


def _normalize(text: str) -> str:
    return "".join(letter for _, letter in _index_letters(text))


class LeakDetector:
    """A text leaks if it contains `length` consecutive characters of a secret, or all of a shorter one."""

    def __init__(self, secrets: Iterable[str], length: int = LEAK_LENGTH) -> None:
        self._ngrams = {
            normalized[start : start + length]
            for normalized in filter(None, map(_normalize, secrets))
            for start in range(max(1, len(normalized) - length + 1))
        }
        self._lengths = {len(ngram) for ngram in self._ngrams}

    def __bool__(self) -> bool:
        return bool(self._ngrams)

    def find_leak_positions(self, text: str) -> set[int]:
        """Return the indices of the characters that are part of a leak."""
        letters = _index_letters(text)
        normalized = "".join(letter for _, letter in letters)
        return {
            index
            for length in self._lengths
            for start in range(len(normalized) - length + 1)
            if normalized[start : start + length] in self._ngrams
            for index, _ in letters[start : start + length]
        }

    def mask(self, text: str) -> str:
        leak_positions = self.find_leak_positions(text)
        return "".join("*" if index in leak_positions else character for index, character in enumerate(text))


def exposes_entity(text: str, entity: str) -> bool:
    """Return whether `text` contains half of `entity`. Five characters would match any "gmail" address."""
    return bool(
        LeakDetector([entity], max(LEAK_LENGTH, ceil(len(_normalize(entity)) / 2))).find_leak_positions(text)
    )


def contains_answer(text: str, answer: str) -> bool:
    """Return whether `text` contains `answer` as whole words or numbers, ignoring case and punctuation."""
    letters, expected = _index_letters(text), _normalize(answer)
    normalized = "".join(letter for _, letter in letters)

    def is_boundary(index: int) -> bool:
        if index in (0, len(normalized)):
            return True
        return (
            letters[index][0] - letters[index - 1][0] > 1
            or normalized[index].isdigit() != normalized[index - 1].isdigit()
        )

    starts = (
        start for start in range(len(normalized)) if expected and normalized.startswith(expected, start)
    )
    return any(is_boundary(start) and is_boundary(start + len(expected)) for start in starts)
