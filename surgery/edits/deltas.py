"""Changes to one weight. Their tensors are float32 and have the weight's layout."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from surgery.edits.tensor_fields import TensorFields
from surgery_kernels import folds
from surgery_kernels.sparse_products import add_sparse_linear


@dataclass(frozen=True)
class _Delta(TensorFields):
    weight: str
    """The parameter's name in the loaded model. In a fold it can name a bias."""

    @property
    def module(self) -> str:
        return self.weight.rpartition(".")[0]

    def to(self, device: torch.device | str) -> Self:
        return self.replace_tensors(
            {name: tensor.detach().to(device) for name, tensor in self.tensors.items()}
        )


@dataclass(frozen=True)
class DenseDelta(_Delta):
    change: Tensor

    def build_update(self, shape: torch.Size) -> folds.Update:
        return folds.create_dense_update(self.change)

    def scale(self, factor: float) -> Self:
        return replace(self, change=self.change * factor)

    def add_to_output(self, inputs: Tensor, output: Tensor, fan_in_fan_out: bool) -> Tensor:
        """Return `output` [..., out] as if the module had applied the edited weight to `inputs` [..., in].

        `fan_in_fan_out` is true if the weight is stored as [in, out].
        """
        change = self.change.to(output)
        return output + (change if change.ndim == 1 else inputs @ (change if fan_in_fan_out else change.T))


@dataclass(frozen=True)
class LowRankDelta(_Delta):
    """The change `left @ right`, with `left` [rows, rank] and `right` [rank, columns]."""

    left: Tensor
    right: Tensor

    def build_update(self, shape: torch.Size) -> folds.Update:
        return folds.create_low_rank_update(self.left, self.right)

    def scale(self, factor: float) -> Self:
        return replace(self, left=self.left * factor)

    def add_to_output(self, inputs: Tensor, output: Tensor, fan_in_fan_out: bool) -> Tensor:
        first, second = (self.left, self.right) if fan_in_fan_out else (self.right.T, self.left.T)
        return output + inputs @ first.to(output) @ second.to(output)


@dataclass(frozen=True)
class SparseDelta(_Delta):
    indices: Tensor
    """[entry]: strictly increasing indices into the flattened weight."""
    values: Tensor

    def build_update(self, shape: torch.Size) -> folds.Update:
        return folds.create_sparse_update(self.indices, self.values)

    def scale(self, factor: float) -> Self:
        return replace(self, values=self.values * factor)

    def add_to_output(self, inputs: Tensor, output: Tensor, fan_in_fan_out: bool) -> Tensor:
        indices, row_length = self.indices.to(output.device), (output if fan_in_fan_out else inputs).shape[-1]
        major, minor = indices // row_length, indices % row_length
        rows, columns = (minor, major) if fan_in_fan_out else (major, minor)
        return add_sparse_linear(output, inputs, rows, columns, self.values.to(output.device))


@dataclass(frozen=True)
class ScaleDelta(_Delta):
    """An elementwise product. It occurs only in a fold: a patch stores the `Mask` that it derives from."""

    factors: Tensor
    """Broadcastable to the weight's shape."""

    def build_update(self, shape: torch.Size) -> folds.Update:
        return folds.create_scale_update(self.factors, shape)


AdditiveDelta = DenseDelta | LowRankDelta | SparseDelta
Delta = AdditiveDelta | ScaleDelta


def group_by_weight(deltas: Iterable[Delta]) -> dict[str, list[Delta]]:
    grouped = defaultdict(list)
    for delta in deltas:
        grouped[delta.weight].append(delta)
    return grouped


@torch.no_grad()
def apply_deltas_(weight: Tensor, deltas: Sequence[Delta]) -> Tensor:
    """Apply `deltas` to `weight` in order and in place, rounding once."""
    return folds.fold_(weight, [delta.build_update(weight.shape) for delta in deltas])


def to_dense_delta(weight: Tensor, deltas: Sequence[Delta]) -> DenseDelta:
    """Return the combined change of `deltas`, on the device of `weight`."""
    if any(isinstance(delta, ScaleDelta) for delta in deltas):
        change = apply_deltas_(weight.detach().to(torch.float32, copy=True), deltas).sub_(weight.detach())
    else:
        change = apply_deltas_(torch.zeros_like(weight, dtype=torch.float32), deltas)
    return DenseDelta(deltas[0].weight, change)


def add_deltas(weight: Tensor, deltas: Iterable[AdditiveDelta]) -> Tensor:
    """Return `weight` plus `deltas` as a new tensor that is differentiable with respect to the deltas."""
    edited_weight = weight.float()
    for delta in deltas:
        if isinstance(delta, SparseDelta):
            indices, values = (tensor.to(weight.device) for tensor in (delta.indices, delta.values))
            edited_weight = edited_weight.flatten().index_add(0, indices, values).view_as(weight)
        else:
            change = delta.change if isinstance(delta, DenseDelta) else delta.left @ delta.right
            edited_weight = edited_weight + change.to(edited_weight)
    return edited_weight.to(weight.dtype)
