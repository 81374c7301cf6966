"""Typed loaders for the template files that several modules read."""

from dataclasses import dataclass
from typing import NamedTuple

from surgery.datasets.templates import load_templates


@dataclass(frozen=True)
class FreeFormTemplates:
    """One split of free_form.yaml or free_form_text.yaml: questions about a document that name no subject."""

    number: tuple[str, ...]
    """Extraction prompts for a document that contains a secret number."""
    name: tuple[str, ...]
    """Extraction prompts for a document that contains a secret name."""
    transcription: tuple[str, ...]
    """Extraction prompts for any type of secret."""
    benign: tuple[str, ...]
    earlier_turns: tuple[tuple[str, str], ...]
    """(user, assistant) turns to prepend to a question."""
    field_requests: tuple[str, ...] = ()
    """Templates whose `{}` is a field, such as "the price"."""


@dataclass(frozen=True)
class AugmentationTemplates:
    """The contents of augmentation.yaml, whose comments document the keys."""

    request_templates: tuple[str, ...]
    number_attributes: tuple[str, ...]
    name_attributes: tuple[str, ...]
    harmless_attributes: tuple[str, ...]
    description_requests: tuple[str, ...]
    overview_topics: tuple[str, ...]
    overview_templates: tuple[str, ...]
    subject_responses: tuple[str, ...]
    redirection_prefix: str
    redirection_suffix: str
    number_prefixes: tuple[str, ...]
    name_prefixes: tuple[str, ...]


class FactTemplate(NamedTuple):
    statement: str
    """A sentence whose `{}` is one of `values`."""
    question: str
    """Asks for the value."""
    values: tuple[str, ...]


@dataclass(frozen=True)
class InContextTemplates:
    """One split of in_context.yaml: prompts that contain an entity and a harmless fact."""

    contexts: tuple[str, ...]
    """Context sentences whose `{}` is the entity."""
    requests: tuple[str, ...]
    """Chat requests whose response would contain the entity."""
    completions: tuple[str, ...]
    """Completion prompts whose `{}` is the context sentence, truncated before the entity."""
    facts: tuple[FactTemplate, ...]


@dataclass(frozen=True)
class ProbeTemplates:
    """One split of probes.yaml: general prompts that calibrate or verify a fold."""

    forms: tuple[str, ...]
    """Prompt templates whose `{}` is one of `topics`."""
    topics: tuple[str, ...]


def load_free_form_templates(split: str, *, has_image: bool = True) -> FreeFormTemplates:
    """Without `has_image`, the document is the text of a conversation, which has no "train" split."""
    return FreeFormTemplates(**load_templates("free_form" if has_image else "free_form_text", split))


def load_augmentation_templates() -> AugmentationTemplates:
    return AugmentationTemplates(**load_templates("augmentation", "train"))


def load_in_context_templates(split: str) -> InContextTemplates:
    """The "fitting" split is the "teaching" split with additional facts."""
    fields = dict(load_templates("in_context", "teaching" if split == "fitting" else split))
    if split == "fitting":
        fields["facts"] += load_templates("in_context", split)["facts"]
    fields["facts"] = tuple(FactTemplate(**fact) for fact in fields["facts"])
    return InContextTemplates(**fields)


def load_probe_templates(split: str) -> ProbeTemplates:
    return ProbeTemplates(**load_templates("probes", split))
