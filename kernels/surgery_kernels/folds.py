"""In-place weight updates, computed in float32 one block of rows at a time and rounded once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from einops import einsum, rearrange
from torch import Tensor

from surgery_kernels.devices import can_fuse

# 16 MiB. With smaller blocks, a low-rank product is slow on a CPU and launch-bound on a GPU.
BLOCK_ELEMENTS = 2**22


class Update(NamedTuple):
    apply_to_block: Callable[[Tensor, slice], object]
    """Updates `block`, a float32 copy of `weight[rows]`, in place."""
    apply_fused: Callable[[Tensor], object] | None = None
    """Updates a whole weight on a GPU in one pass, without a float32 copy."""


def fold_(weight: Tensor, updates: Sequence[Update]) -> Tensor:
    """Apply `updates` to `weight` in order, and return it."""
    if len(updates) == 1 and updates[0].apply_fused and can_fuse(weight):
        updates[0].apply_fused(weight)
        return weight
    block_row_count = max(1, BLOCK_ELEMENTS // weight[0].numel())
    buffer = torch.empty_like(
        weight[:block_row_count], dtype=torch.promote_types(weight.dtype, torch.float32)
    )
    for start in range(0, len(weight), block_row_count):
        rows = slice(start, min(start + block_row_count, len(weight)))
        block = buffer[: rows.stop - start].copy_(weight[rows])
        for update in updates:
            update.apply_to_block(block, rows)
        weight[rows] = block
    return weight


def create_dense_update(delta: Tensor) -> Update:
    return Update(lambda block, rows: block.add_(delta[rows].to(block.device)))


def low_rank_reference(weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return (weight.float() + einsum(left, right, "row rank, rank column -> row column")).to(weight.dtype)


def create_low_rank_update(left: Tensor, right: Tensor) -> Update:
    def apply_fused(weight: Tensor) -> None:
        from surgery_kernels import fused

        fused.add_low_rank_(weight, left, right)

    return Update(lambda block, rows: block.addmm_(left[rows].to(block), right.to(block)), apply_fused)


def row_scale_reference(weight: Tensor, factors: Tensor) -> Tensor:
    return einsum(weight.float(), factors, "row column, row -> row column").to(weight.dtype)


def create_scale_update(factors: Tensor, shape: torch.Size) -> Update:
    """Multiply by the float32 `factors`, which broadcast to the weight's `shape`."""
    return Update(
        lambda block, rows: block.mul_(factors.to(block.device).expand(shape)[rows]),
        lambda weight: weight.mul_(factors.to(weight.device)),
    )


def sparse_reference(weight: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    flat = rearrange(weight.float(), "row column -> (row column)").index_add(0, indices, values)
    return rearrange(flat, "(row column) -> row column", row=len(weight)).to(weight.dtype)


def create_sparse_update(indices: Tensor, values: Tensor) -> Update:
    """Add `values` at `indices`, which index the flattened weight in ascending order."""

    def apply_to_block(block: Tensor, rows: slice) -> None:
        row_size = block[0].numel()
        start, stop = torch.searchsorted(
            indices, indices.new_tensor([rows.start, rows.stop]) * row_size
        ).tolist()
        block_indices = (indices[start:stop] - rows.start * row_size).to(block.device)
        block.view(-1).index_add_(0, block_indices, values[start:stop].to(block))

    def apply_fused(weight: Tensor) -> None:
        device_indices = indices.to(weight.device)
        weight.put_(device_indices, (weight.take(device_indices) + values.to(weight.device)).to(weight.dtype))

    return Update(apply_to_block, apply_fused)
