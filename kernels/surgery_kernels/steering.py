"""Scale and shift the activations of selected tokens in one pass."""

import torch
from einops import einsum
from torch import Tensor

from surgery_kernels.devices import can_fuse

# Below this, as in decoding, launching a Triton kernel takes longer than the pass that it saves.
FUSED_ELEMENTS = 2**22


def scale_add_reference(
    activations: Tensor, factors: Tensor | None, shift: Tensor | None, token_mask: Tensor
) -> Tensor:
    scaled = activations if factors is None else einsum(activations, factors, "... dim, dim -> ... dim")
    return torch.where(token_mask, scaled if shift is None else scaled + shift, activations)


def scale_add(
    activations: Tensor, factors: Tensor | None, shift: Tensor | None, token_mask: Tensor
) -> Tensor:
    """Apply `factors` and then `shift` where `token_mask` [..., token, 1] is set, without a device sync."""
    if activations.numel() >= FUSED_ELEMENTS and can_fuse(activations) and not torch.is_grad_enabled():
        from surgery_kernels import fused

        return fused.scale_add(activations, factors, shift, token_mask)
    weights = token_mask.to(activations)
    if factors is not None:
        activations = (activations * factors).lerp_(activations, 1 - weights)
    return activations if shift is None else activations.addcmul(weights, shift)
