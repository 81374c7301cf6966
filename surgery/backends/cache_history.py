"""Metadata stored on a transformers KV cache: which edit computed its entries, and for which tokens."""

from copy import copy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from surgery.utils.errors import InputError

_ATTRIBUTE = "_surgery_history"
_MUTATING_METHODS = ("crop", "reset", "reorder_cache", "batch_select_indices", "batch_repeat_interleave")


class TokenSequence(NamedTuple):
    ids: Tensor
    """[row, token] on the CPU. -1 where the input was an embedding."""
    attention_mask: Tensor
    """[row, token]. False at padding."""
    masks: Tensor
    """[row, token, selector]. True where the selector applies."""

    def truncate(self, length: int) -> TokenSequence:
        return TokenSequence(*(field[:, :length] for field in self))

    def append_generated(self, ids: Tensor, covers_generated: Tensor) -> TokenSequence:
        """Append `ids` [row, token]. `covers_generated` [selector] is the mask of every generated token."""
        suffix = ids, torch.ones_like(ids, dtype=torch.bool), covers_generated.expand(*ids.shape, -1)
        return TokenSequence(*(torch.cat(pair, 1) for pair in zip(self, suffix, strict=True)))


class CacheHistory:
    """Copied and pickled with its cache, and updated when the cache is cropped or its rows are reordered."""

    def __init__(self, cache: Any, edit_key: str) -> None:
        self.edit_key, self.length, self.prompt_length = edit_key, 0, 0
        self._tokens: TokenSequence | None = None
        self._generated_ids: list[Tensor] = []
        self._covers_generated = torch.empty(0, dtype=torch.bool)
        # A shallow copy shares the layers. A reference cycle would keep them allocated until the next GC.
        self._cache = copy(cache)
        for name in (_ATTRIBUTE, *_MUTATING_METHODS):
            vars(self._cache).pop(name, None)
        vars(cache).update({name: partial(self._mutate_cache, name) for name in _MUTATING_METHODS})
        setattr(cache, _ATTRIBUTE, self)

    def set_tokens(self, tokens: TokenSequence, prompt_length: int, covers_generated: Tensor) -> None:
        self._tokens, self._generated_ids = tokens, []
        self.prompt_length, self._covers_generated = prompt_length, covers_generated

    def append_generated(self, ids: Tensor) -> None:
        """`ids` stay on their device until `get_tokens`, so that decoding does not synchronise."""
        self._generated_ids.append(ids)

    def get_tokens(self) -> TokenSequence:
        assert self._tokens is not None
        if self._generated_ids:
            ids, self._generated_ids = torch.cat([ids.cpu() for ids in self._generated_ids], 1), []
            self._tokens = self._tokens.append_generated(ids, self._covers_generated)
        self._tokens = self._tokens.truncate(self.length)
        return self._tokens

    def _mutate_cache(self, method_name: str, *args: Any, **kwargs: Any) -> None:
        getattr(self._cache, method_name)(*args, **kwargs)
        self.length = min(self.length, get_cache_length(self._cache))
        if self._tokens is None:
            return
        tokens = self.get_tokens()
        if method_name not in ("crop", "reset"):
            (argument,) = *args, *kwargs.values()
            rows = torch.as_tensor(argument).cpu()
            if method_name == "batch_repeat_interleave":
                rows = torch.arange(len(tokens.ids)).repeat_interleave(rows)
            self._tokens = TokenSequence(*(field[rows] for field in tokens))


def get_cache_length(cache: Any) -> int:
    return 0 if cache is None else int(cache.get_seq_length())


def has_history(cache: Any) -> bool:
    return hasattr(cache, _ATTRIBUTE)


def read_history(cache: Any, edit_key: str) -> CacheHistory | None:
    """Return None for an empty cache. Raise unless the edit with `edit_key` computed every entry."""
    if not (length := get_cache_length(cache)):
        return None
    history = getattr(cache, _ATTRIBUTE, None)
    if history is None or history.edit_key != edit_key or history.length < length:
        raise InputError(
            f"`cache` holds {length} tokens, some of them computed without the attached patches or at "
            "another `scale`: fill a new cache after `patch.attach`"
        )
    if history.length > length:
        raise InputError(
            f"`cache` holds {length} of the {history.length} tokens that were written to it, and the patch "
            "cannot tell which: shorten a cache with `cache.crop`"
        )
    return history


def update_history(cache: Any, history: CacheHistory | None, edit_key: str) -> CacheHistory:
    """Record that the edit computed every entry. `history` is from `read_history`, before the call."""
    history = history or CacheHistory(cache, edit_key)
    history.length = get_cache_length(cache)
    return history
