"""Converting a patch's deltas to LoRA factors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from surgery.edits.deltas import Delta, LowRankDelta, group_by_weight, to_dense_delta
from surgery.models.families import Family
from surgery.patch.patch import Patch
from surgery.utils.errors import raise_input_errors
from surgery_kernels.solves import copy_to_float64

# Singular values below this fraction of the largest are float32 rounding error.
_RANK_TOLERANCE = 1e-6


def get_adapter_deltas(patch: Patch, model: Any) -> dict[str, list[Delta]]:
    """Return the folded deltas by weight name. Raises `InputError` for an edit outside the blocks."""
    for index, edit in enumerate(patch.edits):
        unsupported_modules = [
            delta.module for delta in edit.deltas if not patch.family.is_in_block(delta.module)
        ]
        raise_input_errors(
            f"edits.{index} ({edit.method}) changes {target}, which an adapter cannot hold: export as hf"
            for target in [*unsupported_modules, *["the chat template"] * bool(edit.instruction)][:1]
        )
    return group_by_weight(patch.get_folded_deltas(model))


def compute_lora_factors(weight: Tensor, deltas: Sequence[Delta], family: Family) -> tuple[Tensor, Tensor]:
    """Return A [rank, in] and B [out, rank] at the full numerical rank of `deltas`."""
    if len(deltas) == 1 and isinstance(delta := deltas[0], LowRankDelta):
        return (
            (delta.left.T.contiguous(), delta.right.T.contiguous())
            if family.inputs_first
            else (delta.right, delta.left)
        )
    change = to_dense_delta(weight, deltas).change
    change = change.T if family.inputs_first else change
    left, singular_values, right = torch.linalg.svd(copy_to_float64(change), full_matrices=False)
    rank = max(1, int((singular_values > _RANK_TOLERANCE * singular_values[0]).sum()))
    lora_a, lora_b = right[:rank], left[:, :rank] * singular_values[:rank]
    return lora_a.float().cpu().contiguous(), lora_b.float().cpu().contiguous()
