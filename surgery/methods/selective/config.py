"""The fields of `method: selective_finetune`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from surgery.methods.base import Data, MethodConfig
from surgery.sites.entities import Entities
from surgery.sites.layers import LayerGroups
from surgery.utils.fields import Auto

if TYPE_CHECKING:
    from surgery.data.splits import Split
    from surgery.models.chat import Chat


class SelectiveFinetuneConfig(MethodConfig):
    method: Literal["selective_finetune"] = "selective_finetune"
    data: Data
    """The text that the model memorised: a directory of text files, or a table with a `text` column."""
    entities: Entities
    """The entities to suppress."""
    layers: LayerGroups = ("all",)
    """Layers, `all` of them, or the groups `embedding`, `lower`, `middle`, `upper` and `head`."""
    fraction: float = Field(0.001, gt=0, le=1)
    """The fraction of those layers' weights that may change."""
    score: Literal["relative", "gradient"] = "relative"
    """The gradient's magnitude on the entities: relative to that on general text, or absolute."""
    selection: Literal["top", "sample"] = "top"
    """The highest scores, or a sample from softmax(λ × score)."""
    sharpness: float = Field(10.0, ge=0)
    """λ, for `selection: sample`. Scores are in units of the lowest score that `top` selects."""
    epsilon: float = Field(0.4, ge=0)
    """Training stops once the loss on entity tokens is this low, with every window trained and checked."""
    keep: float = Field(16.0, ge=0)
    """The weight of KL from the unedited model, on other tokens and on general text."""
    penalty: float = Field(0.01, ge=0)
    """The weight of the delta's mean square, relative to the weights' variance."""
    lr: Auto[Annotated[float, Field(gt=0)]] = "auto"
    """The peak learning rate. `auto` scales it to the weights' standard deviation and to `fraction`."""
    steps: Auto[Annotated[int, Field(ge=1, le=10**6)]] = "auto"
    """The maximum. `auto` is 60, or three epochs if that is more. Less than one epoch fails a gate."""
    batch_size: int = Field(6, ge=1)
    """Windows with an entity per step."""

    @property
    def data_source(self) -> Data:
        return self.data

    @property
    def target_entities(self) -> Entities:
        return self.entities

    def validate_inputs(self, chat: Chat, split: Split | None, source_location: str) -> Iterator[str]:
        return self._validate_texts(split, source_location)
