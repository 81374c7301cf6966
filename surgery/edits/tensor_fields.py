"""The base class of deltas and stored interventions."""

from dataclasses import dataclass, fields, replace
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class TensorFields:
    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensor fields by Python name. `patch.tensor_keys` defines their stored keys."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def replace_tensors(self, tensors: dict[str, Tensor]) -> Self:
        return replace(self, **tensors)
