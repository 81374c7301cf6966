"""The location of an intervention in a model."""

from dataclasses import dataclass
from typing import Literal

Point = Literal["values", "ffn", "block"]
"""The output of the attention's value projection, of the FFN, or of the whole block."""


@dataclass(frozen=True)
class Site:
    layer: int
    point: Point = "ffn"
