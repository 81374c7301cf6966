"""The `entities` field: what counts as sensitive in a text."""

from typing import Literal, Self

from pydantic import ValidationInfo, field_validator, model_validator

from surgery.sites.kinds import EntityKind
from surgery.sites.selector import HashedWords, Pattern, Phrase, Selector
from surgery.sites.tagger import PERSON_LABELS
from surgery.utils.fields import Section, resolve_model_id


class Entities(Section):
    kinds: tuple[EntityKind, ...] = ()
    """Built-in finders."""
    patterns: tuple[Pattern, ...] = ()
    """Regular expressions. The patch stores their literal text hashed."""
    words: tuple[Phrase, ...] = ()
    """Whole words or phrases, in any case. The patch stores them hashed."""
    tagger: str | None = None
    """A token-classification model, as a Hub id or a directory."""
    labels: tuple[Phrase, ...] | Literal["all"] = PERSON_LABELS
    """Which of the tagger's labels count."""

    @field_validator("tagger")
    @classmethod
    def _resolve_tagger(cls, name: str | None, info: ValidationInfo) -> str | None:
        return name and resolve_model_id(name, info)

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if not (self.kinds or self.patterns or self.words or self.tagger):
            raise ValueError("give 'kinds', 'patterns', 'words' or 'tagger'")
        if self.labels != PERSON_LABELS and not self.tagger:
            raise ValueError("'labels' has no effect without 'tagger'")
        return self

    @property
    def selector(self) -> Selector:
        words = HashedWords.from_phrases(self.words) if self.words else None
        labels = self.labels if self.tagger and self.labels != "all" else ()
        return Selector(
            at="entities",
            kinds=self.kinds,
            patterns=self.patterns,
            words=words,
            tagger=self.tagger,
            labels=labels,
        )
