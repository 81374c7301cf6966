"""Selector masks for the forward passes of a user's model, equal with and without a KV cache."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from surgery.backends.cache_history import CacheHistory, TokenSequence, get_cache_length
from surgery.backends.call_inputs import UNKNOWN_ID, CallInputs
from surgery.engine.hooks import GENERATED, TokenMasks
from surgery.engine.tokens import TokenFinder
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError

RunForward = Callable[[TokenMasks, dict[str, Any]], object]
"""Runs the model with these masks and keyword arguments."""
RecordTokens = Callable[[CacheHistory], None]


@dataclass
class GenerationPrompt:
    """The prompt of a running `generate` call. A single forward pass does not show where the prompt ends."""

    cached_length: int
    uncached_ids: Tensor
    attention_mask: Tensor
    """[row, token], for the cached and the uncached tokens."""
    tokens: TokenSequence | None = None
    history: CacheHistory | None = None
    """The history of the cache that holds this prompt. Classifier-free guidance uses a second cache."""

    @classmethod
    def from_inputs(cls, inputs: CallInputs) -> GenerationPrompt | None:
        if not inputs.has_tokens:
            return None
        ids, mask, cached_length = (
            inputs.get_ids().cpu(),
            inputs.attention_mask,
            get_cache_length(inputs.cache),
        )
        attention_mask = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask.bool().cpu()
        # `generate` takes the whole sequence, or only the uncached ids with the whole sequence's mask.
        uncached_ids = ids[:, cached_length:] if attention_mask.shape[1] == ids.shape[1] else ids
        prompt = cls(cached_length, uncached_ids, attention_mask)
        return prompt if prompt.length == cached_length + uncached_ids.shape[1] > cached_length else None

    @property
    def length(self) -> int:
        return self.attention_mask.shape[1]

    def matches(self, ids: Tensor) -> bool:
        """Whether the sequence `ids` is a prefix or a continuation of this prompt."""
        overlap = ids[:, self.cached_length : self.length]
        expected = _repeat_rows(self.uncached_ids, len(ids))[:, : overlap.shape[1]]
        return overlap.numel() > 0 and torch.equal(overlap, expected)


class TokenTracker:
    def __init__(self, finders: Mapping[Selector, TokenFinder], media_ids: Collection[int] = ()) -> None:
        """`media_ids` are the placeholder ids whose embeddings come from an image or a video."""
        self._finders = finders
        self._irreproducible_ids = torch.tensor([UNKNOWN_ID, *media_ids])
        self._covers_generated = torch.tensor([selector.covers_generated for selector in finders])
        self._reads_ids = any(map(_reads_ids, finders))

    def resolve_without_history(self, inputs: CallInputs) -> TokenMasks:
        """Return the masks for a pass in an nnsight trace, which cannot recompute cache entries."""
        ids = inputs.get_ids()
        if get_cache_length(inputs.cache):
            if ids.shape[1] == 1:
                return GENERATED
            raise InputError(
                "a trace cannot continue the prompt in `cache`: pass the whole prompt, or use `patch.attach`"
            )
        attention_mask = _read_padding(inputs, torch.ones(ids.shape, dtype=torch.bool))
        return self._build_token_masks(
            self._find_tokens(ids.cpu(), attention_mask, ids.shape[1]).masks, ids.device
        )

    def resolve(
        self,
        inputs: CallInputs,
        history: CacheHistory | None,
        prompt: GenerationPrompt | None,
        run_forward: RunForward,
    ) -> tuple[TokenMasks, RecordTokens]:
        """Return a pass's masks, and a callback that records its tokens in the cache's history afterwards.

        Cache entries whose masks differ in the longer sequence are recomputed first, with `run_forward`.
        """
        new_ids = inputs.get_ids()
        if history and self._is_generated(new_ids, history, prompt):
            return GENERATED, lambda updated: updated.append_generated(new_ids)
        cached_length, cached = (history.length, history.get_tokens()) if history else (0, None)
        ids, attention_mask = new_ids.cpu(), torch.ones(new_ids.shape, dtype=torch.bool)
        if cached:
            if len(cached.ids) != len(ids):
                raise InputError(
                    f"`cache` was filled with {len(cached.ids)} rows, and input_ids has {len(ids)}"
                )
            ids, attention_mask = (
                torch.cat([cached.ids, ids], 1),
                torch.cat([cached.attention_mask, attention_mask], 1),
            )
        matched_prompt = prompt if prompt and prompt.matches(ids) else None
        if matched_prompt:
            tokens, prompt_length = self._find_generation_tokens(ids, matched_prompt), matched_prompt.length
        else:
            prompt_length = ids.shape[1]
            if history and new_ids.shape[1] == 1:
                prompt_length = min(history.prompt_length, prompt_length)
            tokens = self._find_tokens(ids, _read_padding(inputs, attention_mask), prompt_length)
        if cached:
            self._recompute_stale_entries(inputs, cached, tokens, run_forward)

        def record_tokens(updated: CacheHistory) -> None:
            updated.set_tokens(tokens, prompt_length, self._covers_generated)
            if matched_prompt:
                matched_prompt.history = updated

        return self._build_token_masks(tokens.masks[:, cached_length:], new_ids.device), record_tokens

    def _is_generated(self, new_ids: Tensor, history: CacheHistory, prompt: GenerationPrompt | None) -> bool:
        """Whether a pass holds only generated tokens, and so needs no search."""
        if prompt:
            return prompt.history is history and history.length >= prompt.length
        if new_ids.shape[1] > 1:
            return False
        if history.prompt_length == 1 and not all(map(_reads_ids, self._finders)):
            raise InputError(
                "the patch needs the end of the prompt (`at: last`, `prompt` or `generated`), which a "
                "token-by-token prefill does not show: pass the prompt in one call, or use `generate`"
            )
        # A single token can be the next token of a prompt, so selectors that read ids must search again.
        return not self._reads_ids and history.length >= history.prompt_length

    def _find_generation_tokens(self, ids: Tensor, prompt: GenerationPrompt) -> TokenSequence:
        if prompt.tokens is None or len(prompt.tokens.ids) != len(ids):
            prompt_ids = [ids[:, : prompt.cached_length], _repeat_rows(prompt.uncached_ids, len(ids))]
            attention_mask = _repeat_rows(prompt.attention_mask, len(ids))
            prompt.tokens = self._find_tokens(torch.cat(prompt_ids, 1), attention_mask, prompt.length)
        tokens = prompt.tokens.append_generated(ids[:, prompt.length :], self._covers_generated)
        return tokens.truncate(ids.shape[1])

    def _find_tokens(self, ids: Tensor, attention_mask: Tensor, prompt_length: int) -> TokenSequence:
        """Compute the masks for `ids`. Selectors that do not read ids stop at `prompt_length`."""
        if self._reads_ids and (ids == UNKNOWN_ID).any():
            raise InputError("the patch selects tokens from input_ids, and was given inputs_embeds")
        masks = self._covers_generated & attention_mask[..., None]
        for index, (selector, finder) in enumerate(self._finders.items()):
            find = cache(finder.find_tokens)  # Beams repeat each row.
            stop = ids.shape[1] if _reads_ids(selector) else prompt_length
            for row, row_mask in enumerate(attention_mask[:, :stop]):
                flags = find(selector, tuple(ids[row, :stop][row_mask].tolist()))
                masks[row, :stop, index][row_mask] = torch.tensor(flags, dtype=torch.bool)
        # On a CPU, `ids` and `attention_mask` can alias the caller's tensors.
        return TokenSequence(ids.clone(), attention_mask.clone(), masks)

    def _recompute_stale_entries(
        self, inputs: CallInputs, cached: TokenSequence, tokens: TokenSequence, run_forward: RunForward
    ) -> None:
        """Recompute the cache entries whose masks differ between `cached` and `tokens`.

        Examples are the first half of an entity, and an earlier reply that is now part of the prompt.
        """
        stop, device = cached.ids.shape[1], inputs.get_ids().device
        is_stale = ((cached.masks != tokens.masks[:, :stop]).any(-1) & tokens.attention_mask[:, :stop]).any(0)
        if not is_stale.any():
            return
        # A sliding-window layer has discarded the entries that precede the stale ones.
        can_crop = inputs.cache.is_croppable and not any(inputs.cache.is_sliding)
        start = int(is_stale.nonzero()[0]) if can_crop else 0
        ids = tokens.ids[:, start:stop]
        if torch.isin(ids, self._irreproducible_ids).any():
            raise InputError(
                f"the new tokens change where the patch acts in `cache`, and tokens {start} to {stop - 1} "
                "cannot be recomputed since they include an image or inputs_embeds: "
                "pass the whole prompt with a new cache"
            )
        arguments = {"input_ids": ids.to(device)}
        if not (attention_mask := tokens.attention_mask[:, :stop]).all():
            arguments["attention_mask"] = attention_mask.long().to(device)
        if inputs.position_ids is not None:
            positions = _extend_positions(inputs.position_ids.cpu(), tokens.attention_mask)
            arguments["position_ids"] = positions[..., start:stop].to(device)
        if start:
            inputs.cache.crop(start - stop)
        else:
            inputs.cache.reset()
        token_masks = self._build_token_masks(tokens.masks[:, start:stop], device)
        run_forward(token_masks, {**arguments, "cache": inputs.cache, "use_cache": True})

    def _build_token_masks(self, masks: Tensor, device: torch.device) -> TokenMasks:
        if masks.shape[1] == 1 and (masks == self._covers_generated).all():
            return GENERATED
        return {
            selector: masks[..., index, None].contiguous().to(device)
            for index, selector in enumerate(self._finders)
        }


def _reads_ids(selector: Selector) -> bool:
    return selector.reads_text or selector.at == "image"


def _repeat_rows(tensor: Tensor, row_count: int) -> Tensor:
    """Expand `tensor` to `row_count` rows, as `generate` does for `num_beams` and `num_return_sequences`."""
    return tensor.repeat_interleave(row_count // len(tensor), 0)


def _read_padding(inputs: CallInputs, default: Tensor) -> Tensor:
    """Return the call's mask, completed from `default` [row, token]. A static cache's mask is truncated."""
    if inputs.attention_mask is None:
        return default
    mask = inputs.attention_mask[:, : default.shape[1]].bool().cpu().expand(len(default), -1)
    return torch.cat([default[:, : default.shape[1] - mask.shape[1]], mask], 1)


def _extend_positions(position_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Positions for the whole sequence, counted back from the `position_ids` of its last tokens."""
    counts, new_length = attention_mask.cumsum(1) - 1, position_ids.shape[-1]
    new_mask = attention_mask[:, -new_length:]
    is_first = new_mask & (new_mask.cumsum(1) == 1)
    offsets = ((position_ids - counts[:, -new_length:]) * is_first).sum(-1, keepdim=True)
    return (counts + offsets).clamp(min=0)
