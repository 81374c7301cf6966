"""The fields of `method: memit` and `method: alphaedit`."""

from typing import Literal

from pydantic import Field

from surgery.methods.pair_config import AugmentedPairDataConfig
from surgery.sites.layers import Layers


class ClosedFormConfig(AugmentedPairDataConfig):
    layers: Layers
    """Zero-based: `6`, `[5, 7]` or `4-8`."""
    pairs: int = Field(96, ge=1)
    """The number of pairs for which a target state is computed."""
    steps: int = Field(10, ge=1, le=10_000)
    """Optimisation steps per target."""
    lr: float = Field(0.3, gt=0)
    """The learning rate, as a fraction of the root mean square of the shifted hidden state."""


class MemitConfig(ClosedFormConfig):
    method: Literal["memit"] = "memit"
    covariance_weight: float = Field(15_000, gt=0)
    """λ: the weight of the retained keys' covariance, in tokens."""
    decay: float = Field(0.001, ge=0)
    """The weight of a target's shift, relative to the refusal's loss."""
    reach: float = Field(4.0, gt=0)
    """The maximum norm of a target's shift, as a multiple of the hidden state's norm."""


class AlphaEditConfig(ClosedFormConfig):
    method: Literal["alphaedit"] = "alphaedit"
    null_threshold: float = Field(0.02, gt=0)
    """Eigenvectors of the retained keys' covariance with smaller eigenvalues span the null space."""
    ridge: float = Field(1.0, gt=0)
    """The weight of the update's squared norm."""
    decay: float = Field(0.5, ge=0)
    """The weight of a target's shift, relative to the refusal's loss."""
    reach: float = Field(0.75, gt=0)
    """The maximum norm of a target's shift, as a multiple of the hidden state's norm."""
