"""A config field that takes a safetensors path or an in-memory tensor. Torch is not imported."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from surgery.utils.fields import File, resolve_spec_path


@dataclass(frozen=True)
class InMemoryTensor:
    """An immutable float32 copy of a tensor, so later changes to the original do not affect a config."""

    shape: tuple[int, ...]
    content: bytes = field(repr=False)
    """The float32 values in row-major order."""

    @classmethod
    def from_object(cls, value: Any) -> Self:
        """Copy a torch tensor, on any device, or a numpy array."""
        if hasattr(value, "detach"):
            if value.is_meta:
                raise ValueError("the tensor is on the meta device and has no values")
            value = value.detach().cpu().to_dense()
            # numpy has no bfloat16.
            value = (value.float() if value.is_floating_point() else value).numpy()
        if not hasattr(value, "astype"):
            raise ValueError(f"expected a path, a tensor or a numpy array, not {type(value).__name__}")
        if value.dtype.kind not in "biuf":
            raise ValueError(f"expected real numbers, not dtype {value.dtype}")
        return cls(tuple(value.shape), value.astype("float32").tobytes())

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.shape).encode() + self.content).hexdigest()

    def __str__(self) -> str:
        return "<in memory>"


def _validate_tensor_source(value: Any, info: ValidationInfo) -> str | InMemoryTensor:
    if isinstance(value, str | os.PathLike):
        if not value:
            raise ValueError("the path is empty")
        return str(resolve_spec_path(os.fspath(value), info))
    return value if isinstance(value, InMemoryTensor) else InMemoryTensor.from_object(value)


TensorSource = Annotated[
    str | InMemoryTensor,
    PlainValidator(_validate_tensor_source, json_schema_input_type=File),
    PlainSerializer(str, return_type=str),
]
