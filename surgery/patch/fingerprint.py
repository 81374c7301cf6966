"""Identifying the model that a patch was fitted on, independently of its dtype."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from surgery.edits.deltas import Delta, SparseDelta, group_by_weight, to_dense_delta
from surgery.utils.errors import InputError

SAMPLE_COUNT = 64
# Allows one bfloat16 rounding of each value, and float16's smallest subnormal.
_RELATIVE_TOLERANCE = 2**-7
_ABSOLUTE_TOLERANCE = 2**-23


@dataclass(frozen=True)
class Fingerprint:
    """Sampled values of every parameter. Unlike a hash, they can be compared across dtypes."""

    model_type: str
    shapes: dict[str, list[int]]
    indices: Tensor
    """[parameter, sample]: indices into each flattened parameter."""
    values: Tensor
    """[parameter, sample], in float32."""

    @classmethod
    def from_model(cls, model: Any, deltas: Sequence[Delta]) -> Fingerprint:
        """Sample `model` at the largest entries of `deltas`, where a patched model differs most."""
        parameters, deltas_by_weight = (
            dict(model.named_parameters(remove_duplicate=False)),
            group_by_weight(deltas),
        )
        indices = [
            _select_sample_indices(parameter, deltas_by_weight.get(name))
            for name, parameter in parameters.items()
        ]
        values = [
            _gather_values(parameter, sample_indices)
            for parameter, sample_indices in zip(parameters.values(), indices, strict=True)
        ]
        shapes = {name: list(parameter.shape) for name, parameter in parameters.items()}
        return cls(model.config.model_type, shapes, torch.stack(indices), torch.stack(values))

    def check_shapes(self, model: Any) -> None:
        if (model_type := model.config.model_type) != self.model_type:
            raise InputError(f"it is for a model of type {self.model_type}, and this one is {model_type}")
        parameters = dict(model.named_parameters(remove_duplicate=False))
        for name, shape in self.shapes.items():
            parameter = parameters.get(name)
            if parameter is None or list(parameter.shape) != shape or not parameter.is_floating_point():
                raise InputError(f"this model has no unquantised {name} of shape {shape}")
        if extra_biases := [
            name for name in parameters if name not in self.shapes and name.endswith(".bias")
        ]:
            raise InputError(
                f"this model has {extra_biases[0]}, which its base lacks: it may already have the patch"
            )

    def check(self, model: Any, deltas: Sequence[Delta]) -> None:
        """Raise `InputError` if `model` is not the base model or already includes `deltas`."""
        self.check_shapes(model)
        parameters, deltas_by_weight = (
            dict(model.named_parameters(remove_duplicate=False)),
            group_by_weight(deltas),
        )
        for name, sample_indices, expected in zip(self.shapes, self.indices, self.values, strict=True):
            parameter = parameters[name]
            if parameter.is_meta:
                if name in deltas_by_weight:
                    raise InputError(f"{name} is offloaded: load the edited checkpoint instead")
                continue
            actual = _gather_values(parameter, sample_indices)
            if name in deltas_by_weight:
                patched = expected + _compute_sampled_change(
                    parameter, deltas_by_weight[name], sample_indices
                )
                if (actual - patched).norm() < (actual - expected).norm() / 2:
                    raise InputError("this model already has it")
            if not torch.allclose(actual, expected, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE):
                raise InputError(
                    f"this model's {name} differs from that of the model it was fitted on: "
                    "it is another model, or already has the patch"
                )


def _select_sample_indices(parameter: Tensor, deltas: Sequence[Delta] | None) -> Tensor:
    match deltas:
        case [SparseDelta(_, indices, values)] if len(values) >= SAMPLE_COUNT:
            return indices[values.abs().topk(SAMPLE_COUNT).indices].cpu()
        case [_, *_] if parameter.numel() >= SAMPLE_COUNT:
            return to_dense_delta(parameter, deltas).change.flatten().abs_().topk(SAMPLE_COUNT).indices.cpu()
    return torch.arange(SAMPLE_COUNT) * (parameter.numel() - 1) // (SAMPLE_COUNT - 1)


def _compute_sampled_change(parameter: Tensor, deltas: Sequence[Delta], sample_indices: Tensor) -> Tensor:
    match deltas:  # A sparse edit can change too many weights to densify each delta.
        case [SparseDelta(_, indices, values)] if len(values):
            nearest = torch.searchsorted(indices.cpu(), sample_indices).clamp(max=len(values) - 1)
            return _gather_values(values, nearest) * (indices.cpu()[nearest] == sample_indices)
    return _gather_values(to_dense_delta(parameter, deltas).change, sample_indices)


def _gather_values(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor.detach().flatten()[indices.to(tensor.device)].float().cpu()
