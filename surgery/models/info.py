"""A model's architecture and prompt format, which planning needs and which need no weights."""

from dataclasses import dataclass
from typing import Any

from surgery.models.chat import Chat
from surgery.models.families import Family
from surgery.models.source import ModelSource


@dataclass(frozen=True)
class ModelInfo:
    model: Any
    """For module paths and parameter shapes only: it may be on the meta device."""
    family: Family
    chat: Chat
    source: ModelSource

    @property
    def text_config(self) -> Any:
        return self.model.config.get_text_config()

    @property
    def layer_count(self) -> int:
        return self.text_config.num_hidden_layers

    @property
    def hidden_size(self) -> int:
        return self.text_config.hidden_size
