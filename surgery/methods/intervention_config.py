"""The config fields that select an intervention's sites and tokens, and its training data."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from surgery.methods.base import REFUSALS, Data, MethodConfig, Sentence
from surgery.methods.pair_config import validate_pairs
from surgery.sites.entities import Entities
from surgery.sites.layers import Layers
from surgery.sites.selector import Phrase, Selector, TokenScope
from surgery.sites.subjects import Mention

if TYPE_CHECKING:
    from surgery.data.splits import Split
    from surgery.models.chat import Chat


class InterventionConfig(MethodConfig):
    layers: Layers
    """Zero-based: `6`, `[5, 7]`, `15-25` (both ends included) or `all`."""
    at: TokenScope = "all"
    """The tokens to edit."""
    subjects: tuple[Phrase, ...] = ()
    """For `at: subject` and `at: subject_last`. The patch stores them hashed."""
    mention: Mention = "last"
    """Which mention to use if a prompt contains a subject more than once."""
    entities: Entities | None = None
    """For `at: entities`."""
    data: Data | None = None
    """A table of contrast pairs or question pairs to learn from, or the name of a built-in set."""
    refusals: tuple[Sentence, ...] = Field(REFUSALS, min_length=1)
    """With question pairs: the responses to sensitive questions."""
    steps: int = Field(30, ge=1, le=100_000)
    """The number of optimisation steps."""

    @model_validator(mode="after")
    def _validate_selector_fields(self) -> Self:
        for name, selectors in (("subjects", ("subject", "subject_last")), ("entities", ("entities",))):
            if self.at in selectors and not getattr(self, name):
                raise ValueError(f"'at: {self.at}' needs '{name}'")
            if self.at not in selectors and getattr(self, name):
                raise ValueError(f"'{name}' has no effect with 'at: {self.at}': write 'at: {selectors[-1]}'")
        return self

    def _validate_tensor_or_data(self, name: str) -> None:
        """Raise ValueError unless exactly one of the fields `name` and `data` is set."""
        if (getattr(self, name) is None) == (self.data is None):
            raise ValueError(f"give either '{name}', a safetensors file, or 'data' to learn it from")

    @property
    def data_source(self) -> Data | None:
        return self.data

    @property
    def refusal_texts(self) -> tuple[str, ...]:
        return self.refusals

    @property
    def target_entities(self) -> Entities | None:
        return self.entities

    @property
    def selector(self) -> Selector:
        if self.entities:
            return self.entities.selector
        return Selector(at=self.at, subjects=self.subjects, mention=self.mention if self.subjects else "last")

    def validate_inputs(self, chat: Chat, split: Split | None, source_location: str) -> Iterator[str]:
        if self.at == "image" and not chat.reads_images:
            yield f"{source_location}.at: the model reads text only, so it has no image tokens"
        if split is None:
            return
        if split.texts:
            yield (
                f"{source_location}.data: this method needs contrast pairs or question pairs, not plain texts"
            )
            return
        if split.pairs:
            yield from validate_pairs(self.refusals, chat, split, source_location)
        for row in split.train if self.subjects else ():
            text = row.prompts[0]
            if not self.selector.find_spans(text, [(0, len(text))]):
                yield f"{row.source_location}: the prompt names none of the edit's subjects"
