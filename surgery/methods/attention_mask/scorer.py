"""Train the scorers: for each layer, a small MLP that predicts whether a token is an entity."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from surgery.backends.editing import apply_interventions
from surgery.edits.interventions import SoftMask
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.runner import ModelRunner
from surgery.methods.attention_mask.examples import LabeledExample, build_label_tensor
from surgery.methods.attention_mask.hyperparameters import ScorerHyperparameters
from surgery.sites.selector import ALL_TOKENS
from surgery.sites.site import Site
from surgery.training.loop import create_warmup_decay_schedule, run_training_loop, shuffle_batch_order
from surgery.training.objective import Objective
from surgery.utils import distributed
from surgery.utils.progress import track_progress


def create_soft_mask(
    site: Site,
    strengths: Tensor,
    input_size: int,
    hyperparameters: ScorerHyperparameters,
    generator: torch.Generator,
) -> SoftMask:
    """Return a mask with a randomly initialized scorer. `strengths` has one value per output feature."""
    hidden_size = hyperparameters.hidden_size
    fc1_weight = torch.randn(hidden_size, input_size, generator=generator) / input_size**0.5
    fc2_weight = torch.randn(1, hidden_size, generator=generator) / hidden_size**0.5
    fc1_bias, fc2_bias = torch.zeros(hidden_size), torch.full((1,), hyperparameters.initial_bias)
    return SoftMask(site, ALL_TOKENS, strengths, fc1_weight, fc1_bias, fc2_weight, fc2_bias)


class ScorerTrainer:
    """Trains the scorers of `masks`. The constructor records the unedited model on `examples`."""

    def __init__(
        self,
        runner: ModelRunner,
        masks: Sequence[SoftMask],
        examples: Sequence[LabeledExample],
        hyperparameters: ScorerHyperparameters,
    ) -> None:
        self._runner, self._hyperparameters = runner, hyperparameters
        self.masks = [mask.to(runner.device) for mask in masks]
        self._parameters = [
            tensor.requires_grad_()
            for mask in self.masks
            for tensor in (mask.fc1_weight, mask.fc1_bias, mask.fc2_weight, mask.fc2_bias)
        ]
        self._recorder = _InputRecorder(runner, self.masks)
        self._batches: list[list[tuple[Objective, Tensor]]] = []
        self._pack_loaders = []
        offload_store = runner.create_offload_store()
        batches = list(batched(examples, hyperparameters.batch_size, strict=False))
        for batch in track_progress(batches, "Recording the unedited model"):
            self._batches.append([])
            for pack in runner.build_packs(distributed.shard_by_rank([[example] for example in batch])):
                with runner.install_hooks(self._recorder.hooks):
                    objective = Objective(runner, pack, masks[0].site.layer, offload_store)
                labels = build_label_tensor(pack)
                self._batches[-1].append((objective, labels))
                tensors = {"inputs": self._recorder.stack_inputs(), "labels": labels}
                self._pack_loaders.append(offload_store.put(tensors))

    def pretrain(self, rng: Random) -> None:
        """Train on the labels alone, with the recorded inputs of one random pack per step."""

        def compute_losses(step: int) -> Iterator[Tensor]:
            # A rank's shard may be empty.
            for load_pack in rng.sample(self._pack_loaders, min(1, len(self._pack_loaders))):
                yield self._compute_label_loss(**load_pack())

        hyperparameters = self._hyperparameters
        optimizer = torch.optim.Adam(self._parameters, hyperparameters.pretraining_learning_rate, fused=True)
        schedule = create_warmup_decay_schedule(optimizer, hyperparameters.pretraining_steps)
        run_training_loop(schedule, compute_losses, label="Pretraining the scorers")

    def train_jointly(self, step_count: int, kl_weight: float, rng: Random) -> list[float]:
        """Train on the labels and on KL with the masks active, and return each step's loss."""
        runner, hyperparameters = self._runner, self._hyperparameters
        batch_order = shuffle_batch_order(len(self._batches), step_count, rng)

        def compute_losses(step: int) -> Iterator[Tensor]:
            for objective, labels in self._batches[batch_order[step]]:
                with runner.install_hooks(self._recorder.hooks), apply_interventions(runner, self.masks):
                    kl = objective.compute_loss() / hyperparameters.batch_size
                yield kl_weight * kl + self._compute_label_loss(self._recorder.stack_inputs(), labels)

        optimizer = torch.optim.Adam(self._parameters, hyperparameters.joint_learning_rate, fused=True)
        schedule = create_warmup_decay_schedule(optimizer, step_count)
        return run_training_loop(schedule, compute_losses, label="Learning the mask")

    def _compute_label_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return this rank's part of the loss for `inputs` [mask, token, hidden] and `labels` [token]."""
        logits = torch.stack(
            [
                mask.compute_logits(states.float())[:, 0]
                for mask, states in zip(self.masks, inputs, strict=True)
            ]
        )
        entity_weight = logits.new_tensor(self._hyperparameters.entity_weight)
        loss = binary_cross_entropy_with_logits(logits, labels.expand_as(logits), pos_weight=entity_weight)
        return loss / distributed.get_world_size()


class _InputRecorder:
    """Records the input of each mask's site in the latest forward pass."""

    def __init__(self, runner: ModelRunner, masks: Sequence[SoftMask]) -> None:
        self._device, self._inputs = runner.device, dict[int, Tensor]()
        self.hooks = [
            Hook(runner.family.get_site_path(mask.site), partial(self._record_input, index), reads_input=True)
            for index, mask in enumerate(masks)
        ]

    def _record_input(self, index: int, inputs: Any, output: Tensor, token_masks: TokenMasks) -> Tensor:
        self._inputs[index] = inputs[0].detach().to(self._device)
        return output

    def stack_inputs(self) -> Tensor:
        return torch.stack([self._inputs[index] for index in range(len(self.hooks))])
