"""CPU attention kernels: block-sparse for masks that exclude most keys, and blocked for unmasked inputs."""

import torch
from einops import einsum, repeat
from torch import Tensor

QUERY_BLOCK_SIZE = 64
# In decoding, each query continues a different sequence, so neighbouring queries share few keys.
DECODING_QUERY_BLOCK_SIZE = 8
UNMASKED_QUERY_BLOCK_SIZE = 256
AttentionBlock = tuple[Tensor, Tensor]
"""For consecutive queries: the indices of the keys that any attends to, and the additive mask over those."""


def masked_attention_reference(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float
) -> Tensor:
    """`queries`, `keys` and `values` are [head, token, dim]. `mask` is additive, [query, key]."""
    keys, values = (
        repeat(tensor, "head key dim -> (head group) key dim", group=len(queries) // len(keys))
        for tensor in (keys, values)
    )
    scores = einsum(queries, keys, "head query dim, head key dim -> head query key") * scale + mask
    return einsum(scores.softmax(-1), values, "head query key, head key dim -> head query dim")


def find_attention_blocks(mask: Tensor) -> list[AttentionBlock]:
    """Split an additive [query, key] mask by queries, and drop each block's fully masked keys."""
    query_count, key_count = mask.shape
    block_size = QUERY_BLOCK_SIZE if 8 * query_count > key_count else DECODING_QUERY_BLOCK_SIZE
    blocks = []
    for block_mask in mask.split(block_size):
        key_indices = (block_mask == 0).any(0).nonzero()[:, 0]
        blocks.append((key_indices, block_mask[:, key_indices].float()))
    return blocks


def masked_attention(
    queries: Tensor, keys: Tensor, values: Tensor, blocks: list[AttentionBlock], scale: float
) -> Tensor:
    """Compute in float32, the fastest dtype for CPU attention. Grouped heads share keys without a copy."""
    group_size, outputs = len(queries) // len(keys), []
    grouped_queries = queries.unflatten(0, (len(keys), group_size)).float()
    query_blocks = grouped_queries.split([len(mask) for _, mask in blocks], 2)
    for block_queries, (key_indices, mask) in zip(query_blocks, blocks, strict=True):
        block_keys, block_values = (tensor.index_select(1, key_indices).float() for tensor in (keys, values))
        output = torch.nn.functional.scaled_dot_product_attention(
            block_queries.flatten(1, 2)[None],
            block_keys[None],
            block_values[None],
            mask.repeat(group_size, 1),
            scale=scale,
        )
        outputs.append(output[0].unflatten(1, (group_size, -1)))
    return torch.cat(outputs, 2).flatten(0, 1).to(queries.dtype)


def full_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Unmasked attention with one key head per query head, in the inputs' dtype.

    Queries are processed in blocks, so that the scores fit in the CPU cache.
    """
    outputs = []
    for head_queries, head_keys, head_values in zip(queries * scale, keys, values, strict=True):
        blocks = head_queries.split(UNMASKED_QUERY_BLOCK_SIZE)
        outputs.append(torch.cat([(block @ head_keys.T).softmax(-1) @ head_values for block in blocks]))
    return torch.stack(outputs)
