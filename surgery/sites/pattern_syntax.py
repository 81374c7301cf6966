"""Splitting a regular expression into literal text and syntax, guarded against changes in `regex`.

The split uses the private parser of `regex`. It is imported on first use and tested on known patterns,
because a changed parser could report that a pattern has no literal text, which would then be stored unhashed.
"""

from collections.abc import Callable
from functools import cache

import regex

from surgery.sites.literal_runs import LiteralRun
from surgery.utils.errors import InputError

type Splitter = Callable[[str], list[str | LiteralRun]]

_EXPECTED_SPLITS: dict[str, list[str | LiteralRun]] = {
    r"\d{4,}": [r"\d{4,}"],
    r"(Jo|[Bb]o)\d+?": [
        "((?:",
        LiteralRun("jo", "Jo"),
        "|",
        LiteralRun("bo", "[Bb]o"),
        r"))(?:\d){1,}?",
    ],
    r"(?<!(?i:a))[^b-d]\b$": ["(?<!", LiteralRun("a", "(?i:[a])"), r")[^b-d]\b$"],
}
# Literal text in each construct that can contain it.
_PATTERNS_WITH_LITERALS = (
    "Jo",
    "(Jo)",
    r"\d|Jo",
    "[Jj][Oo]",
    "(?>Jo)",
    "(?=Jo)",
    "(?:Jo)+",
    "(?:Jo)+?",
    "(?:Jo)++",
    "(?:Jo){e<=1}",
    r"(\d)?(?(1)Jo|\d)",
    r"(\d)?(?(1)\d|Jo)",
    r"(?(?=Jo)\w|\d)",
    r"(?P<Jo>\d)",
)


def split_literals(pattern: str) -> list[str | LiteralRun]:
    """Return an equivalent of `pattern` as syntax and literal runs, without comments or group names.

    A pattern that only describes a format is returned as written. Raises `InputError` if `pattern` combines
    literal text with syntax that cannot be rewritten, or if the installed `regex` is incompatible.
    """
    try:
        return _load_splitter()(pattern)
    except InputError:
        raise
    except Exception as error:  # A change to a private module can raise any exception.
        raise InputError(
            f"the patch would store this pattern, which cannot be hashed with regex {regex.__version__} "
            f"({type(error).__name__} in its parser). Upgrade surgery, install an earlier release of regex, "
            "or use 'words' or 'kinds'"
        ) from error


@cache
def _load_splitter() -> Splitter:
    from surgery.sites.pattern_tree import split_pattern

    try:
        has_expected_splits = all(split_pattern(key) == parts for key, parts in _EXPECTED_SPLITS.items())
    except InputError:
        has_expected_splits = False
    if not has_expected_splits or any(_leaks_literal(split_pattern, key) for key in _PATTERNS_WITH_LITERALS):
        raise RuntimeError("the parser of regex returns an unexpected syntax tree")
    return split_pattern


def _leaks_literal(split_pattern: Splitter, pattern: str) -> bool:
    try:
        return any("J" in part for part in split_pattern(pattern) if isinstance(part, str))
    except InputError:
        return False
