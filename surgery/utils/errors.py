"""Errors that are shown to the user without a traceback, and helpers for their messages."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

MAX_LISTED_PROBLEMS = 10
MAX_PROBLEM_LENGTH = 1000
MAX_VALUE_LENGTH = 60


class SurgeryError(Exception):
    """The job failed."""

    exit_status = 1


class InputError(SurgeryError):
    """A spec, table, image, model or patch is invalid."""

    exit_status = 2


class CheckFailed(SurgeryError):
    """The edit was fitted, but its checkpoint failed verification or a `require` gate."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The `Result`, with its patch and report."""


@contextmanager
def prefix_error_location(source_location: object) -> Iterator[None]:
    """Prefix the message of a `SurgeryError` raised in the block with `source_location`."""
    try:
        yield
    except SurgeryError as error:
        raise type(error)(f"{source_location}: {error}") from error.__cause__


def truncate_text(text: str, max_length: int) -> str:
    """Replace the middle of `text` with an ellipsis if it is longer than `max_length`."""
    if len(text) <= max_length:
        return text
    end_length = (max_length - 3) // 2
    return f"{text[:end_length]}...{text[-end_length:]}"


def quote_value(value: str) -> str:
    """Format user text for an error message: quoted, on one line and truncated."""
    return repr(truncate_text(value, MAX_VALUE_LENGTH))


def raise_input_errors(problems: Iterable[str]) -> None:
    """If there are `problems`, raise one InputError that lists the first few and counts the rest."""
    messages = list(problems)
    lines = [truncate_text(message, MAX_PROBLEM_LENGTH) for message in messages[:MAX_LISTED_PROBLEMS]]
    if len(messages) > len(lines):
        lines.append(f"... and {len(messages) - len(lines):,} more ({len(messages):,} problems in total)")
    if lines:
        raise InputError("\n".join(lines))


def parse_located_items[Item, Parsed](
    items: Iterable[tuple[str, Item]], parse: Callable[[Item], Parsed]
) -> list[Parsed]:
    """Parse each (location, item) pair, and report the failures together with `raise_input_errors`."""
    parsed, problems = [], []
    for source_location, item in items:
        try:
            parsed.append(parse(item))
        except InputError as error:
            problems.append(f"{source_location}: {error}")
    raise_input_errors(problems)
    return parsed


def suggest_choice(word: object, choices: Iterable[str]) -> str:
    """Return a hint that names the choice closest to `word`, or lists all `choices`."""
    names = sorted(choices)
    if close_matches := get_close_matches(str(word).lower(), names, n=1):
        return f"did you mean '{close_matches[0]}'?"
    return f"choose from {', '.join(names)}"
