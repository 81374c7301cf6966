"""Unicode normalisation for entity finders, with a map from normalised offsets to original ones."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex

Span = tuple[int, int]
Finder = Callable[[str], Iterable[Span]]

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Character-class content for the scripts that put no space between a word and an adjacent entity."""

# An em dash is punctuation, and U+30FC a vowel mark, except where they separate the groups of a number.
_NUMBER_DASH = r"[\u2014\u2015](?= ?\d)|(?<=\d)[\u30fc\uff70](?=\d)"
_HANGUL_SYLLABLE = r"[\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?"
# The number of combining marks is bounded because NFKC reorders them in quadratic time.
_CLUSTER = regex.compile(
    rf"(?P<dash>{_NUMBER_DASH})|{_HANGUL_SYLLABLE}|.[\p{{M}}\uff9e\uff9f]{{1,30}}|[^\x00-\x7f]"
)
_PUNCTUATION = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in {
        r"[\p{Default_Ignorable_Code_Point}\p{Me}]": "",
        r"[\p{Zs}\u2014\u2015]": " ",
        r"[\p{Dash}\u02d7\u2043]": "-",
        r"[\u00b4\u02b9\u02bb\u02bc\u2018-\u201b\u2032\u2039\u203a]": "'",
        r"[\u00ab\u00bb\u201c-\u201f\u2033]": '"',
    }.items()
]


@dataclass(frozen=True)
class NormalizedText:
    """Character `index` of `text` comes from `original[starts[index] : ends[index]]`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    def map_spans(self, spans: Iterable[Span]) -> list[Span]:
        """Convert non-empty `spans` of the normalised text to spans of the original text."""
        return [(self.starts[start], self.ends[end - 1]) for start, end in spans]


@lru_cache(maxsize=1)  # Each finder of a selector normalises the same text.
def normalize_text(text: str) -> NormalizedText:
    """Apply NFKC, delete invisible characters, and convert digits, dashes, spaces and quotes to ASCII."""
    if text.isascii():
        return NormalizedText(text, range(len(text)), range(1, len(text) + 1))
    parts: list[str] = []
    starts: list[int] = []
    ends: list[int] = []
    offset = 0
    for match in _CLUSTER.finditer(text):
        replacement = "-" if match["dash"] else _normalize_cluster(match[0])
        if replacement == match[0]:
            continue
        start, end = match.span()
        parts += text[offset:start], replacement
        starts += [*range(offset, start), *[start] * len(replacement)]
        ends += [*range(offset + 1, start + 1), *[end] * len(replacement)]
        offset = end
    starts += range(offset, len(text))
    ends += range(offset + 1, len(text) + 1)
    return NormalizedText("".join(parts) + text[offset:], starts, ends)


@lru_cache(maxsize=8192)
def _normalize_cluster(cluster: str) -> str:
    # NFKC would turn a superscript footnote marker into one more digit of the preceding number.
    if unicodedata.category(cluster[0]) == "No":
        return cluster
    for pattern, replacement in _PUNCTUATION:
        cluster = pattern.sub(replacement, cluster)
    composed = unicodedata.normalize("NFKC", cluster)
    return "".join(str(unicodedata.decimal(character, character)) for character in composed)


def find_normalized(finder: Finder, text: str) -> list[Span]:
    """Return the sorted spans that `finder` matches in `text`, either as written or normalised."""
    spans = set(finder(text))
    normalized = normalize_text(text)
    if normalized.text != text:
        spans.update(normalized.map_spans(finder(normalized.text)))
    return sorted(spans)


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each character in `spans` with a newline, which keeps all offsets and ends any match."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = "\n" * (end - start)
    return "".join(characters)
