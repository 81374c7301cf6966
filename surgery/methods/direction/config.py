"""The fields of `method: direction`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from surgery.methods.intervention_config import InterventionConfig
from surgery.methods.tensor_source import TensorSource
from surgery.utils.fields import Auto


class DirectionConfig(InterventionConfig):
    method: Literal["direction"] = "direction"
    vector: TensorSource | None = None
    """A safetensors file with one tensor, [hidden] or [layers, hidden]. In Python, also a tensor."""
    estimator: Literal["mean", "pca", "optimise"] = "mean"
    """The estimator for `data`: the mean difference, its first principal component, or optimisation."""
    scale: Auto[float] | None = None
    """`auto` is the largest within `kl_budget`. Default: `auto` to add a learnt vector, otherwise 1."""
    kl_budget: float = Field(0.02, gt=0)
    """For `scale: auto`: the maximum KL, or increase in loss, per token of general text."""
    project: bool = False
    """Subtract `scale` times the activations' projection onto the vector, instead of adding the vector."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        self._validate_tensor_or_data("vector")
        if self.vector and self.estimator != "mean":
            raise ValueError("'estimator' has no effect on a given vector")
        return self

    @property
    def chosen_scale(self) -> Auto[float]:
        if self.scale is not None:
            return self.scale
        return 1.0 if self.vector or self.project else "auto"
