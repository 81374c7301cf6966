"""`method: attention_mask`: hide entities in the context, by scaling their attention values."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from surgery.methods.base import Data, MethodConfig
from surgery.sites.entities import Entities
from surgery.sites.layers import Layers

if TYPE_CHECKING:
    from surgery.data.splits import Split
    from surgery.models.chat import Chat


class AttentionMaskConfig(MethodConfig):
    method: Literal["attention_mask"] = "attention_mask"
    layers: Layers = "all"
    """Counted from 0: `6`, `[5, 7]`, `15-25` (both ends included) or `all`."""
    entities: Entities
    """The entities to mask."""
    strength: float = Field(1.0, gt=0, le=1)
    """The fraction of an entity token's value vector that is removed."""
    data: Data | None = None
    """Texts on which to train a scorer, which then detects the entities in prompts and responses."""
    consistency: float = Field(0.5, ge=0)
    """For a scorer: the weight of KL from the unmasked model on non-entity tokens."""
    steps: int = Field(20, ge=1, le=100_000)
    """For a scorer: the number of training steps with the mask active."""

    @property
    def data_source(self) -> Data | None:
        return self.data

    @property
    def target_entities(self) -> Entities:
        return self.entities

    def validate_inputs(self, chat: Chat, split: Split | None, source_location: str) -> Iterator[str]:
        yield from self._validate_texts(split, source_location) if self.data else ()
