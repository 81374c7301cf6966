"""Finding the character spans of a subject in a question."""

from collections.abc import Sequence
from typing import Literal
from unicodedata import normalize

import regex

from surgery.sites.normalization import UNSPACED_SCRIPTS, Finder, Span, normalize_text

Mention = Literal["first", "last", "all"]

_WORD = regex.compile(rf"[\w--[{UNSPACED_SCRIPTS}]]+|[^\s-]", regex.VERSION1)
_EMPHASIS_UNDERSCORE = regex.compile(r"(?<!\w)_+|(?<!_)_++(?!\w)")
_OPENING_QUOTE = regex.compile(r"""(?<!\S)['"]""")
_OPENING_QUOTES = str.maketrans("'\"", "\u2018\u201c")
_CLOSING_QUOTES = str.maketrans("'\"", "\u2019\u201d")
_HYPHENS = "-\u2010\u2013"


def split_words(text: str) -> list[tuple[str, Span]]:
    """Return the case-folded words and single punctuation characters of `text`, with their spans.

    Stored patches hold hashes of these words, so the result for a given `text` must never change.
    """
    return [(normalize("NFKC", match[0]).casefold(), match.span()) for match in _WORD.finditer(text)]


def find_phrases(finder: Finder, text: str) -> list[Span]:
    """Return the sorted spans that the word matcher `finder` matches in any equivalent spelling of `text`."""
    normalized = normalize_text(text)
    spans = set(finder(text))
    for variant in _make_variants(normalized.text) - {text}:
        spans.update(normalized.map_spans(finder(variant)))
    return sorted(spans)


def _make_variants(text: str) -> set[str]:
    """Return spellings of the normalised `text`, all of its length.

    A hashed phrase cannot be normalised afterwards, so `text` is also tried with typographic punctuation.
    """
    unemphasized = _EMPHASIS_UNDERSCORE.sub(lambda match: " " * len(match[0]), text)
    opened = _OPENING_QUOTE.sub(lambda match: match[0].translate(_OPENING_QUOTES), unemphasized)
    quoted = (unemphasized, opened.translate(_CLOSING_QUOTES))
    hyphenated = (variant.replace("-", hyphen) for variant in quoted for hyphen in _HYPHENS)
    return {text, text.replace("_", " "), *hyphenated}


def find_mentions(text: str, subject: str) -> list[Span]:
    """Return each whole-word mention of `subject` in `text`, ignoring case, spacing and typography."""
    subject_words = [word for word, _ in split_words(normalize_text(subject).text)]

    def find_word_runs(variant: str) -> list[Span]:
        words = split_words(variant)
        runs = (words[start : start + len(subject_words)] for start in range(len(words)))
        return [(run[0][1][0], run[-1][1][1]) for run in runs if [word for word, _ in run] == subject_words]

    return find_phrases(find_word_runs, text) if subject_words else []


def select_mentions(text: str, subject: str, paired_text: str, mention: Mention) -> list[Span]:
    """Return the mentions of `subject` to edit at.

    Mentions inside the part where `text` differs from `paired_text` are used only if there are no others.
    """
    start, end = (
        get_common_prefix_length(text, paired_text),
        len(text) - get_common_prefix_length(text[::-1], paired_text[::-1]),
    )
    mentions = find_mentions(text, subject)
    spans = [span for span in mentions if span[1] <= start or span[0] >= end] or mentions
    return filter_mentions(spans, mention)


def filter_mentions(spans: list[Span], mention: Mention) -> list[Span]:
    return {"first": spans[:1], "last": spans[-1:], "all": spans}[mention]


def find_differing_words(text: str, paired_text: str) -> str:
    """Return `text` without the leading and trailing words that it shares with `paired_text`."""
    words_with_spans, paired_words = split_words(text), [word for word, _ in split_words(paired_text)]
    words = [word for word, _ in words_with_spans]
    start = get_common_prefix_length(words, paired_words)
    middle = words_with_spans[
        start : len(words_with_spans)
        - get_common_prefix_length(words[start:][::-1], paired_words[start:][::-1])
    ]
    return text[middle[0][1][0] : middle[-1][1][1]] if middle else ""


def get_common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
