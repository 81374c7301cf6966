"""Repeated forward passes over a pack, recomputing only what an edit at a given layer can change."""

from copy import copy
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache

from surgery.engine.packing import Pack
from surgery.engine.runner import ModelRunner
from surgery.utils.tensor_stores import TensorOffloadStore


class CachedForward:
    """Records the current model's input to block `layer`, and its outputs for the tokens in `retain_mask`.

    `retain_mask` [token] covers whole examples, and defaults to all. `layer` is -1 for an edit of the
    embeddings, which leaves no input to record.
    """

    @torch.no_grad()
    def __init__(
        self,
        runner: ModelRunner,
        pack: Pack,
        layer: int,
        offload_store: TensorOffloadStore,
        retain_mask: Tensor | None = None,
    ) -> None:
        self.pack, self._runner, self._layer = pack, runner, min(max(layer, 0), len(runner.blocks) - 1)
        self.output_indices = torch.cat(
            [pack.get_output_indices(index) for index in range(len(pack.examples))]
        )
        states = runner.compute_layer_input(pack, self._layer)
        outputs = torch.zeros_like(states)
        retain_mask = pack.members.any(0) if retain_mask is None else retain_mask
        if retain_mask.any():
            layout = pack.get_layout(slice(len(pack))).select_tokens(retain_mask)
            final = runner.run(
                states[retain_mask], layout, pack.get_token_masks(retain_mask), start=self._layer
            )
            outputs = outputs.to(final).index_put_((retain_mask,), final)
        recorded = {"outputs": outputs[self.output_indices]} | ({"states": states} if layer >= 0 else {})
        self._recorded, self._offload_store = offload_store.put(recorded), offload_store
        self._cached_prefix: Cache | None = None

    @property
    def original_outputs(self) -> Tensor:
        """The final hidden states that predicted the answers before the edit; 0 outside `retain_mask`."""
        return self._recorded()["outputs"]

    @torch.no_grad()
    def compute_prefix(self) -> Cache:
        """Return the KV cache of the tokens before the edit positions, which need no gradient."""
        cache = DynamicCache()
        if self.pack.prefix_length:
            self._run_span(slice(self.pack.prefix_length), cache)
        return cache

    def get_cached_prefix(self) -> Cache | None:
        """Like `compute_prefix`, for an edit that leaves it unchanged. Cached if there is room."""
        if self._cached_prefix is not None or not self.pack.prefix_length:
            return self._cached_prefix
        cache: Any = self.compute_prefix()
        if self._offload_store.reserve(
            sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers[self._layer :])
        ):
            self._cached_prefix = cache
        return cache

    def compute_outputs(self, prefix: Cache | None = None) -> Tensor:
        """Return the current final hidden states. Only the tokens after `prefix` run; it is not modified."""
        if prefix is None:
            return self._run_span(slice(len(self.pack)), None)[self.output_indices]
        cache = copy(prefix)
        cache.layers = [copy(layer) for layer in prefix.layers]
        return self._run_span(slice(self.pack.prefix_length, len(self.pack)), cache)[
            self.output_indices - self.pack.prefix_length
        ]

    def _run_span(self, span: slice, cache: Cache | None) -> Tensor:
        runner, pack, states = self._runner, self.pack, self._recorded().get("states")
        states = runner.embed(pack) if states is None else states
        return runner.run(states[span], pack.get_layout(span), pack.get_token_masks(span), cache, self._layer)
