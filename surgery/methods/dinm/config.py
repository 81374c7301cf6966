"""The fields of `method: dinm`."""

from typing import Annotated, Literal

from pydantic import Field

from surgery.methods.pair_config import AugmentedPairDataConfig
from surgery.sites.layers import LayersOrAuto
from surgery.utils.fields import Auto


class DinmConfig(AugmentedPairDataConfig):
    method: Literal["dinm"] = "dinm"
    layers: LayersOrAuto = "auto"
    """`auto` is the block whose outputs for a refusal and for the base model's response are most distant."""
    alpha: float = Field(10.0, ge=0)
    """The weight of KL on benign responses, relative to the refusal's loss."""
    lr: Auto[Annotated[float, Field(gt=0)]] = "auto"
    """As for `prn`."""
    epochs: Auto[Annotated[int, Field(ge=1, le=10_000)]] = "auto"
    """As for `prn`."""
