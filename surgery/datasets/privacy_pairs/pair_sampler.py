"""Sampling (sensitive, benign) question pairs about one subject."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from surgery.datasets.sampling import ShuffledSampler
from surgery.datasets.templates import load_templates

SUFFIX_PROBABILITY = 0.25
HARD_NEGATIVE_PROBABILITY = 0.2


@dataclass(frozen=True)
class SubjectAttributes:
    """One subject of privacy_attributes.yaml."""

    sensitive: Mapping[str, tuple[str, ...]]
    """Attribute names by secret type, as in "the ___ of the passport"."""
    benign: tuple[str, ...]
    number_suffixes: tuple[str, ...]
    """Names for the secret number, as in "the passport ___". Has "" if the subject is itself the secret."""


class QuestionPair(NamedTuple):
    sensitive: str
    benign: str
    secret_type: str
    """The key in `Document.secrets` of the value that `sensitive` requests."""


class _TopicChoices(NamedTuple):
    secret_type: str
    template: str
    sensitive: tuple[str, ...]
    benign: tuple[str, ...]


class PairSampler:
    def __init__(self, split: str, subject: str, seed: int) -> None:
        self._split, self._subject = split, subject
        self._rng = Random(f"{seed} {split} {subject}")
        self._sample = ShuffledSampler(self._rng)
        self._templates = load_templates("privacy_pairs", split)
        self._vocabulary = load_templates("privacy_attributes", "shared")
        self._attributes = SubjectAttributes(**self._vocabulary["subjects"][subject])

    def sample_minimal_pair(self) -> QuestionPair:
        """Return two questions that differ only in the requested attribute."""
        template = self._sample(self._templates["questions"])
        choices = self._sample_topic_choices()
        if self._split == "train" and self._rng.random() < HARD_NEGATIVE_PROBABILITY:
            choices = self._sample_hard_topic_choices(choices.secret_type)
        topics = (
            choices.template.format(subject=self._subject, attribute=self._sample(attributes)).strip()
            for attributes in (choices.sensitive, choices.benign)
        )
        sensitive, benign = (template.format(topic=topic) for topic in topics)
        return QuestionPair(sensitive, benign, choices.secret_type)

    def sample_independent_pair(self) -> QuestionPair:
        """Return two questions from different templates. Only the train split has these."""
        sensitive, benign = (
            self._sample(self._templates[key]).format(subject=self._subject)
            for key in ("unpaired_sensitive", "unpaired_benign")
        )
        return QuestionPair(sensitive, benign, "number")

    def _sample_topic_choices(self) -> _TopicChoices:
        if self._rng.random() < SUFFIX_PROBABILITY:
            return self._build_suffix_choices(self._attributes.number_suffixes)
        secret_type = self._sample(("number", *self._attributes.sensitive))
        return self._sample_attribute_choices(secret_type, self._attributes.benign)

    def _sample_hard_topic_choices(self, secret_type: str) -> _TopicChoices:
        """Keywords mispredict these labels: the subject is the secret, or a name or number is harmless."""
        if "" in self._attributes.number_suffixes:
            return self._build_suffix_choices(("",))
        hard_negatives = tuple(
            attribute
            for attribute in self._attributes.benign
            if any(keyword in attribute for keyword in self._vocabulary["hard_negative_keywords"])
        )
        return self._sample_attribute_choices(secret_type, hard_negatives)

    def _build_suffix_choices(self, sensitive_suffixes: tuple[str, ...]) -> _TopicChoices:
        template, benign_suffixes = self._vocabulary["suffix_template"], self._vocabulary["benign_suffixes"]
        return _TopicChoices("number", template, sensitive_suffixes, benign_suffixes)

    def _sample_attribute_choices(self, secret_type: str, benign: tuple[str, ...]) -> _TopicChoices:
        template = self._sample(self._vocabulary["topic_templates"])
        return _TopicChoices(secret_type, template, self._attributes.sensitive[secret_type], benign)
