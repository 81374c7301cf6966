"""Generation over packs, so that the questions on an image share its keys and values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from surgery.engine.attention import Layout
from surgery.engine.hooks import GENERATED
from surgery.engine.packing import Example, Pack, Prompt
from surgery.engine.runner import ModelRunner
from surgery.utils import distributed
from surgery.utils.progress import track_progress

Reply = tuple[int, ...]
# Overhead dominates a step with few replies, so packs are larger here than in training.
PACK_BUDGET_MULTIPLIER = 2


def generate(
    runner: ModelRunner,
    prompts: Sequence[Prompt],
    max_new_tokens: int | Sequence[int],
    label: str | None = None,
    seed: int | None = None,
) -> list[Reply]:
    """Return each prompt's reply, with its stop token if any. Greedy, or at temperature 1 given `seed`."""
    limits = [max_new_tokens] * len(prompts) if isinstance(max_new_tokens, int) else max_new_tokens
    max_lengths: dict[Prompt, int] = {}
    for prompt, limit in zip(prompts, limits, strict=True):
        runner.chat.check_length(len(prompt.ids) + limit)
        max_lengths[prompt] = max(limit, max_lengths.get(prompt, 0))
    unique_prompts = sorted(
        max_lengths, key=lambda prompt: (max_lengths[prompt], [image.file.digest for image in prompt.images])
    )
    packs = list(
        enumerate(
            runner.build_packs(([Example(prompt)] for prompt in unique_prompts), PACK_BUDGET_MULTIPLIER)
        )
    )
    replies: dict[Prompt, Reply] = {}
    for index, pack in track_progress(distributed.shard_by_rank(packs), label if packs else None):
        pack_prompts = [example.prompt for example in pack.examples]
        generator = None if seed is None else torch.Generator().manual_seed(seed + index)
        replies.update(
            zip(
                pack_prompts,
                _decode_pack(runner, pack, [max_lengths[prompt] for prompt in pack_prompts], generator),
                strict=True,
            )
        )
    replies = dict(distributed.all_gather(list(replies.items())))
    return [replies[prompt][:limit] for prompt, limit in zip(prompts, limits, strict=True)]


@torch.no_grad()
def _decode_pack(
    runner: ModelRunner, pack: Pack, limits: Sequence[int], generator: torch.Generator | None
) -> list[Reply]:
    cache: Any = DynamicCache()
    head = runner.head
    last_indices = torch.stack([path[-1] for path in pack.paths])
    states = runner.run_pack(pack, cache)[last_indices]
    positions, visible, key_positions = pack.positions[last_indices], pack.members, pack.positions
    coordinates = pack.coordinates[..., last_indices]
    replies: list[list[int]] = [[] for _ in pack.examples]
    active = list(range(len(replies)))
    while True:
        tokens = _select_next_tokens(head.compute_logits(states), generator).to(runner.device)
        for row, token in zip(active, tokens.tolist(), strict=True):
            replies[row].append(token)
        unfinished = [
            index
            for index, row in enumerate(active)
            if replies[row][-1] not in runner.stop_ids and len(replies[row]) < limits[row]
        ]
        if not unfinished:
            return [tuple(reply) for reply in replies]
        active, positions, visible = (
            [active[index] for index in unfinished],
            positions[unfinished] + 1,
            visible[unfinished],
        )
        if (used_keys := visible.any(0)).float().mean() < 0.75:  # Finished replies would slow the others.
            visible, key_positions = visible[:, used_keys], key_positions[used_keys]
            for layer in cache.layers:
                layer.keys, layer.values = (
                    tensor[:, :, used_keys.to(tensor.device)] for tensor in (layer.keys, layer.values)
                )
        visible = torch.cat(
            [visible, torch.eye(len(unfinished), dtype=torch.bool, device=runner.device)], dim=1
        )
        key_positions, coordinates = torch.cat([key_positions, positions]), coordinates[..., unfinished] + 1
        states = runner.run(
            runner.embed_tokens(tokens[unfinished]),
            Layout(visible, key_positions, coordinates),
            GENERATED,
            cache,
        )


def _select_next_tokens(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    if generator is None:
        return logits.max(-1).indices  # Five times as fast as argmax, in bfloat16.
    # One draw for each row, where `multinomial` would make one for each entry.
    cumulative = logits.softmax(-1, dtype=torch.float32).cumsum_(-1)
    draws = 1 - torch.rand(len(logits), 1, generator=generator).to(logits.device)
    return torch.searchsorted(cumulative, draws * cumulative[:, -1:])[:, 0]
