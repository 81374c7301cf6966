"""Literal text in a regular expression, and its case-insensitive form."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LiteralRun:
    """Consecutive pattern items that each match one character, up to case."""

    folded_text: str
    """The result of `fold_case` on any text that the run matches."""
    source: str
    """The run in pattern syntax."""


def fold_case(text: str) -> str:
    """Map each character to one character that all of its case variants share."""
    if text.isascii():
        return text.lower()
    return "".join(character.casefold().upper().casefold()[0] for character in text)
