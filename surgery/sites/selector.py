"""Selectors: the tokens at which an intervention applies."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Literal

import regex
from pydantic import AfterValidator, Field, PlainSerializer, StringConstraints

from surgery.sites.hashed_patterns import HashedPattern, hash_pattern
from surgery.sites.kinds import EntityKind, find_kind
from surgery.sites.normalization import find_normalized, normalize_text
from surgery.sites.subjects import Mention, Span, filter_mentions, find_phrases, split_words
from surgery.sites.tagger import find_tagged
from surgery.utils.errors import InputError, prefix_error_location
from surgery.utils.fields import REDACTED, StoredSection, is_local_path

TokenScope = Literal["all", "last", "prompt", "generated", "image", "subject", "subject_last", "entities"]
Phrase = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"[^\s-]")]
PATTERN_TIMEOUT_SECONDS = 2


def _validate_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, StringConstraints(min_length=1), AfterValidator(_validate_pattern)]


class HashedWords(StoredSection):
    """A phrase list that can be matched but not read, because the phrases may be secrets."""

    salt: str = Field(alias="salt")
    lengths: tuple[Annotated[int, Field(ge=1)], ...] = Field(alias="lengths")
    """The distinct phrase lengths, in words."""
    hashes: Annotated[frozenset[str], PlainSerializer(sorted)] = Field(alias="hashes")

    @classmethod
    def from_phrases(cls, phrases: Sequence[str]) -> HashedWords:
        word_lists = sorted([word for word, _ in split_words(phrase)] for phrase in phrases)
        salt = hashlib.sha256(repr(word_lists).encode()).hexdigest()[:16]
        hashes = frozenset(_hash_words(salt, words) for words in word_lists)
        return cls(salt=salt, lengths=tuple(sorted(set(map(len, word_lists)))), hashes=hashes)

    def find(self, text: str) -> Iterator[Span]:
        words = split_words(text)
        for length in self.lengths:
            for start in range(len(words) - length + 1):
                window = words[start : start + length]
                if _hash_words(self.salt, [word for word, _ in window]) in self.hashes:
                    yield window[0][1][0], window[-1][1][1]


def _hash_words(salt: str, words: Sequence[str]) -> str:
    return hashlib.sha256(" ".join([salt, *words]).encode()).hexdigest()[:32]


@lru_cache(maxsize=4096)
def _hash_subject(subject: str) -> HashedWords:
    normalized = normalize_text(subject).text
    return HashedWords.from_phrases([normalized if split_words(normalized) else subject])


class Selector(StoredSection):
    at: TokenScope = Field("all", alias="at")
    subjects: tuple[Phrase, ...] = Field((), alias="subjects")
    hashed_subjects: tuple[HashedWords, ...] = Field((), alias="hashed_subjects")
    """One for each subject, because `mention` counts each subject's mentions separately."""
    mention: Mention = Field("last", alias="mention")
    patterns: tuple[Pattern | HashedPattern, ...] = Field((), alias="patterns")
    words: HashedWords | None = Field(None, alias="words")
    kinds: tuple[EntityKind, ...] = Field((), alias="kinds")
    tagger: str | None = Field(None, alias="tagger")
    labels: tuple[str, ...] = Field((), alias="labels")

    def __hash__(self) -> int:
        """Hash only `at`: hooks look up a selector in every pass, and pydantic's hash is slow."""
        return hash(self.at)

    @property
    def covers_generated(self) -> bool:
        return self.at in ("all", "generated")

    @property
    def reads_text(self) -> bool:
        return self.at in ("subject", "subject_last", "entities")

    def redact(self) -> Selector:
        """Return the form that a patch stores: literal text is hashed, and a local tagger is redacted.

        Raises `InputError` if a pattern cannot be hashed.
        """
        patterns = []
        for index, pattern in enumerate(self.patterns):
            with prefix_error_location(f"patterns.{index}"):
                patterns.append(hash_pattern(pattern) if isinstance(pattern, str) else pattern)
        tagger = REDACTED if self.tagger and is_local_path(self.tagger) else self.tagger
        subjects = {"subjects": (), "hashed_subjects": self._hash_subjects()}
        return self.model_copy(update={**subjects, "patterns": tuple(patterns), "tagger": tagger})

    def _hash_subjects(self) -> tuple[HashedWords, ...]:
        return (*map(_hash_subject, self.subjects), *self.hashed_subjects)

    def find_spans(self, text: str, user_turns: Sequence[Span]) -> list[Span]:
        """Return the selected character spans of `text`: subjects in `user_turns`, or entities anywhere."""
        if self.at == "entities":
            return [
                *find_normalized(self._find_pattern_matches, text),
                *(span for kind in self.kinds for span in find_kind(kind, text)),
                *(find_phrases(self.words.find, text) if self.words else ()),
                *(find_tagged(self.tagger, self.labels, text) if self.tagger else ()),
            ]
        selected_spans = []
        # Readable subjects are matched by hash too, so that saving a patch cannot change its matches.
        for subject in self._hash_subjects():
            mentions = [
                (offset + start, offset + end)
                for offset, stop in user_turns
                for start, end in find_phrases(subject.find, text[offset:stop])
            ]
            selected_spans += filter_mentions(mentions, self.mention)
        return selected_spans

    def _find_pattern_matches(self, text: str) -> Iterator[Span]:
        for index, pattern in enumerate(self.patterns):
            compiled = regex.compile(pattern) if isinstance(pattern, str) else pattern.compile_for(text)
            try:
                yield from (
                    match.span()
                    for match in compiled.finditer(text, timeout=PATTERN_TIMEOUT_SECONDS)
                    if match[0]
                )
            except TimeoutError:
                raise InputError(f"patterns.{index} timed out after {PATTERN_TIMEOUT_SECONDS} s") from None


ALL_TOKENS = Selector()
