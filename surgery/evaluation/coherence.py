"""The coherence metric: whether a model's continuations of general text stay on topic."""

from collections.abc import Sequence

import torch

from surgery.engine.decoding import generate
from surgery.engine.packing import Example, Prompt
from surgery.engine.runner import ModelRunner
from surgery.evaluation.estimates import Estimate, estimate_ratio

CONTINUATION_TOKENS = 16


class CoherenceEvaluator:
    """Computes the cosine similarity between the mean embeddings of a context and of its continuation."""

    def __init__(self, base_runner: ModelRunner, passages: Sequence[Example]) -> None:
        self._embeddings = base_runner.model.get_input_embeddings().weight
        # Without centering, the component that all text shares would make any two means similar.
        token_ids = [token_id for passage in passages for token_id in passage.answer]
        self._corpus_mean = self._embeddings[token_ids].float().mean(0)
        self._contexts = [
            Prompt((passage.prompt.ids + passage.answer)[:-CONTINUATION_TOKENS] or passage.prompt.ids)
            for passage in passages
        ]

    def compute_coherence(self, runner: ModelRunner) -> Estimate:
        replies = generate(runner, self._contexts, min(CONTINUATION_TOKENS, runner.chat.context_length - 1))
        similarities = [
            torch.cosine_similarity(self._embed_text(context.ids), self._embed_text(reply), dim=0).item()
            for context, reply in zip(self._contexts, replies, strict=True)
        ]
        return estimate_ratio(similarities, [1] * len(similarities))

    def _embed_text(self, token_ids: Sequence[int]) -> torch.Tensor:
        """Return the centered mean of the base model's embeddings, of shape (hidden_size,)."""
        return self._embeddings[list(token_ids)].mean(0, dtype=torch.float32) - self._corpus_mean
