"""`method: ffn_mask`: multiply the FFN's output elementwise."""

from typing import Literal, Self

from pydantic import Field, model_validator

from surgery.methods.intervention_config import InterventionConfig
from surgery.methods.tensor_source import TensorSource


class FfnMaskConfig(InterventionConfig):
    method: Literal["ffn_mask"] = "ffn_mask"
    mask: TensorSource | None = None
    """A safetensors file with one tensor, [hidden] or [layers, hidden]. In Python, also a tensor."""
    lr: float = Field(0.2, gt=0)
    """The peak learning rate of a learnt mask, which starts at 1 and stays within [−1, 1]."""
    beta: float = Field(0.001, ge=0)
    """The weight of mean|M − 1|."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        self._validate_tensor_or_data("mask")
        return self
