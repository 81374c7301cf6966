"""Token layouts, attention masks and the attention implementations for packs and vision towers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from surgery_kernels.attention import find_attention_blocks, full_attention, masked_attention


@dataclass(frozen=True)
class Layout:
    visible: Tensor
    """[query, key]: which keys each token attends to. Cached keys come first."""
    positions: Tensor
    """[key]: each key's position within its example."""
    coordinates: Tensor
    """The position ids of the pass's tokens: [token], or [axis, token] where images have a grid."""

    def select_tokens(self, tokens: Tensor) -> Layout:
        """Restrict a layout without a cache to the mask `tokens`, which must attend to no other token."""
        return Layout(self.visible[tokens][:, tokens], self.positions[tokens], self.coordinates[..., tokens])


def build_attention_masks(layout: Layout, config: Any, dtype: torch.dtype) -> Tensor | dict[str, Tensor]:
    """Return one additive mask, or one for each layer type if only some layers have a sliding window."""

    def build_additive_mask(visible: Tensor) -> Tensor:
        return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[
            None, None
        ]

    window, layer_types = getattr(config, "sliding_window", None), getattr(config, "layer_types", None)
    if not window or (layer_types and "sliding_attention" not in layer_types):
        return build_additive_mask(layout.visible)
    positions = layout.positions
    window_mask = build_additive_mask(
        layout.visible & (positions[-len(layout.visible) :, None] - positions < window)
    )
    return (
        {"full_attention": build_additive_mask(layout.visible), "sliding_attention": window_mask}
        if layer_types
        else window_mask
    )


def use_pack_attention(config: Any, device: torch.device) -> AbstractContextManager[None]:
    """Select the attention kernels for a pack.

    On a CPU, dense attention would take a third of a training step.
    On CUDA, cuDNN would build a plan for each new shape, and nearly every pack and decoding step has one.
    """
    if device.type == "cuda":
        return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    return _replace_sdpa(config, "surgery_packs", device.type == "cpu")


def use_vision_attention(
    config: Any, device: torch.device, dtype: torch.dtype
) -> AbstractContextManager[None]:
    """Replace SDPA in a bfloat16 vision tower on a CPU, where it would take half of the tower's time."""
    return _replace_sdpa(config, "surgery_vision", (device.type, dtype) == ("cpu", torch.bfloat16))


@contextmanager
def _replace_sdpa(config: Any, name: str, enabled: bool) -> Iterator[None]:
    original = config._attn_implementation
    # A family that does not use SDPA modifies its attention scores, as Gemma 2 does.
    config._attn_implementation = name if enabled and original == "sdpa" else original
    try:
        yield
    finally:
        config._attn_implementation = original


def _compute_pack_attention(
    module: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention_mask: Any,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if not hasattr(attention_mask, "blocks"):  # Every layer is given the same mask.
        attention_mask.blocks = find_attention_blocks(attention_mask[0, 0])
    scale = scaling or queries.shape[-1] ** -0.5
    return masked_attention(queries[0], keys[0], values[0], attention_mask.blocks, scale).transpose(0, 1)[
        None
    ], None


def _compute_vision_attention(
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:  # The image is padded.
        return sdpa_attention_forward(module, queries, keys, values, attention_mask, **options)
    scale = options.get("scaling") or queries.shape[-1] ** -0.5
    outputs = full_attention(queries.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), scale)
    return outputs.view(queries.shape).transpose(1, 2).contiguous(), None


AttentionInterface.register("surgery_packs", _compute_pack_attention)
AttentionInterface.register("surgery_vision", _compute_vision_attention)
AttentionMaskInterface.register("surgery_vision", sdpa_mask)
