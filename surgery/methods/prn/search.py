"""`layers: auto`: compare the layers near the maximum risk-node count by their validation loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from surgery.backends.editing import apply_deltas
from surgery.data.splits import Split, split_for_validation
from surgery.engine.runner import ModelRunner
from surgery.training.examples.pairs import ForgetRetainPair
from surgery.training.objective import build_objectives
from surgery.training.weight_trainer import Gates, WeightTrainer
from surgery.utils import distributed


@dataclass(frozen=True, kw_only=True)
class LayerSearchConfig:
    """Hyperparameters of the layer search. The default depths are the paper's layers 3-19 of 32."""

    start_depth: float = 3 / 32
    """Start of the searched range, as a fraction of the layer count."""
    stop_depth: float = 20 / 32
    """Exclusive end of that range."""
    candidate_radius: int = 3
    """Maximum distance of a candidate from the layer with the most risk nodes."""
    trial_step_fraction: float = 1 / 7
    """Fraction of the steps for which each candidate is trained."""
    max_validation_pairs: int = 48

    def get_layer_range(self, layer_count: int) -> range:
        return range(int(layer_count * self.start_depth), max(1, int(layer_count * self.stop_depth)))

    def split_rows(self, split: Split, seed: int) -> Split:
        """Return a split whose held-out rows are validation rows. The test rows are not used."""
        inner_split = split_for_validation(split, seed)
        return Split(
            inner_split.train, inner_split.held_out[: self.max_validation_pairs], inner_split.all_rows
        )

    def select_candidates(self, layers: Sequence[int], risk_nodes: Tensor) -> list[int]:
        """Return the candidates among `layers`, given the mask `risk_nodes` [subject, layer, hidden]."""
        peak_layer = layers[int(risk_nodes.sum((0, 2)).argmax())]
        return [layer for layer in layers if abs(layer - peak_layer) <= self.candidate_radius]


def search_layers(
    config: LayerSearchConfig,
    runner: ModelRunner,
    trainer: WeightTrainer,
    validation_pairs: Sequence[ForgetRetainPair],
    layers: Sequence[int],
    batch_order: Sequence[int],
    gates: Gates,
) -> dict[int, float]:
    """Train each of `layers` alone on a prefix of `batch_order`, and return its validation loss."""
    bundles = [pair.build_bundle(0, 1 / len(validation_pairs)) for pair in validation_pairs]
    objectives = build_objectives(runner, bundles, layers[0], runner.create_offload_store())
    trial_order, losses = batch_order[: ceil(len(batch_order) * config.trial_step_fraction)], {}
    for layer in layers:
        output = trainer.train_layers([layer], trial_order, gates, f"Trying layer {layer}")
        with apply_deltas(runner, output.deltas), torch.no_grad():
            pack_losses = [objective.compute_loss().item() for objective in objectives]
            losses[layer] = sum(distributed.all_gather(pack_losses))
    return losses
