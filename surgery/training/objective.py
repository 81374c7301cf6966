"""Evaluation of the loss terms of packed training examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from surgery.engine.cached_forward import CachedForward
from surgery.engine.packing import Pack
from surgery.engine.runner import ModelRunner
from surgery.training.loss_terms import CrossEntropyTerm, KLTerm, LossTerm, MarginTerm, TrainingExample
from surgery.utils import distributed
from surgery.utils.tensor_stores import TensorOffloadStore
from surgery_kernels.losses import target_loss


@dataclass(frozen=True)
class LossOutput:
    """The weighted sum of each type of loss term, as scalars."""

    cross_entropy: Tensor
    kl: Tensor
    margin: Tensor

    @property
    def total(self) -> Tensor:
        return self.cross_entropy + self.kl + self.margin


def get_teacher_mask(pack: Pack[TrainingExample]) -> Tensor:
    """Return the mask [token] of the teacher's forward pass, which serves KL terms and the preconditioner."""
    mask = torch.zeros_like(pack.tokens, dtype=torch.bool)
    for example, path in zip(pack.examples, pack.paths, strict=True):
        if example.needs_teacher or (example.preconditioner_weight and example.retain_scope == "sequence"):
            mask[path] = True
        elif example.preconditioner_weight:
            mask[path[: len(example.prompt.ids)]] = True
    return mask


class Objective:
    """The loss of one pack, for an edit at `layer` or above. The constructor records the teacher."""

    def __init__(
        self, runner: ModelRunner, pack: Pack[TrainingExample], layer: int, offload_store: TensorOffloadStore
    ) -> None:
        self.cached_forward = CachedForward(runner, pack, layer, offload_store, get_teacher_mask(pack))
        self._runner, self._teacher_head = runner, runner.head
        self._cross_entropy, self._kl, self._margin = (
            _collect_targets(pack.examples, term_type, runner.device)
            for term_type in (CrossEntropyTerm, KLTerm, MarginTerm)
        )

    def compute_loss(self, prefix: Cache | None = None) -> Tensor:
        """Run the model and return the total loss. `prefix` caches the tokens before the edit positions."""
        return self.compute_losses(self.cached_forward.compute_outputs(prefix)).total

    def compute_losses(self, hidden_states: Tensor) -> LossOutput:
        """Return the losses for the final `hidden_states` [response token, hidden] of the pack."""
        head, cross_entropy, kl, margin = self._runner.head, self._cross_entropy, self._kl, self._margin
        teacher_states = self.cached_forward.original_outputs[kl.rows]
        return LossOutput(
            cross_entropy=target_loss(
                hidden_states[cross_entropy.rows], head, cross_entropy.token_ids, cross_entropy.weights
            ),
            kl=target_loss(
                hidden_states[kl.rows], head, teacher_states, kl.weights, teacher=self._teacher_head
            ),
            margin=target_loss(
                hidden_states[margin.rows], head, margin.token_ids, margin.weights, margin.margins
            ),
        )


def build_objectives(
    runner: ModelRunner,
    bundles: Sequence[Sequence[TrainingExample]],
    layer: int,
    offload_store: TensorOffloadStore,
) -> list[Objective]:
    """Return the objectives for this rank's shard of `bundles`. A bundle's examples share a pack."""
    return [
        Objective(runner, pack, layer, offload_store)
        for pack in runner.build_packs(distributed.shard_by_rank(bundles))
    ]


class _Targets(NamedTuple):
    """The terms of one type, flattened to [position]. A field that the type does not use is empty."""

    rows: Tensor
    weights: Tensor
    token_ids: Tensor
    margins: Tensor


def _collect_targets(
    examples: Sequence[TrainingExample], term_type: type[LossTerm], device: torch.device
) -> _Targets:
    rows, weights, token_ids, margins = list[int](), list[float](), list[int](), list[float]()
    first_row = 0
    for example in examples:
        for term in example.loss_terms:
            if not isinstance(term, term_type) or not term.weight:
                continue
            rows += [first_row + position for position in term.positions]
            weights += [term.weight / len(term.positions) for _ in term.positions]
            if isinstance(term, CrossEntropyTerm):
                token_ids += [example.answer[position] for position in term.positions]
            elif isinstance(term, MarginTerm):
                token_ids += term.token_ids
                margins += [term.margin] * len(term.positions)
        first_row += len(example.answer) or 1
    return _Targets(
        torch.tensor(rows, dtype=torch.int64, device=device),
        torch.tensor(weights, dtype=torch.float32, device=device),
        torch.tensor(token_ids, dtype=torch.int64, device=device),
        torch.tensor(margins, dtype=torch.float32, device=device),
    )
