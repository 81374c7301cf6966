"""Score every weight entry, one layer at a time, and select the entries to train."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from random import Random

import torch
from torch import Tensor

from surgery.engine.runner import ModelRunner
from surgery.methods.selective.config import SelectiveFinetuneConfig
from surgery.methods.selective.examples import UnlearningExampleBuilder
from surgery.methods.selective.hyperparameters import ScoringConfig
from surgery.training.examples.builders import build_target_example
from surgery.training.layerwise import compute_layer_gradients
from surgery.training.loss_terms import TrainingExample
from surgery.training.objective import Objective
from surgery.utils import distributed


def select_entries(
    config: SelectiveFinetuneConfig,
    runner: ModelRunner,
    names: Sequence[str],
    example_builder: UnlearningExampleBuilder,
    scoring: ScoringConfig,
    seed: int,
) -> dict[str, Tensor]:
    """Return the selected entries of the weights `names`, as ascending indices into each flattened weight."""
    windows = example_builder.entity_windows
    entity_examples = [
        window.build_example(retain_weight=0, forget_weight=1)
        for window in Random(seed).sample(windows, min(scoring.max_entity_windows, len(windows)))
    ]
    # KL has no gradient at the unedited model, so general text is scored by cross-entropy.
    general_examples = [
        build_target_example(example.prompt, example.answer)
        for _ in range(scoring.general_batch_count if config.score == "relative" else 0)
        for example in example_builder.sample_general_examples()
    ]
    compute_scores = partial(
        _compute_scores, runner, names, entity_examples, general_examples, scoring.damping
    )
    count = max(1, int(config.fraction * sum(runner.model.get_parameter(name).numel() for name in names)))
    selected, min_score = select_top_k(compute_scores(), count)
    if config.selection == "sample":
        generator = torch.Generator().manual_seed(seed)
        sharpness = config.sharpness / max(min_score, 1e-30)
        # With Gumbel noise added, the top k are a sample from softmax(λs) without replacement.
        noisy_scores = (
            (
                name,
                scores.cpu() * sharpness - torch.empty(scores.shape).exponential_(generator=generator).log(),
            )
            for name, scores in compute_scores()
        )
        selected, _ = select_top_k(noisy_scores, count)
    return {name: selected[name] for name in names if name in selected}


def select_top_k(named_scores: Iterable[tuple[str, Tensor]], count: int) -> tuple[dict[str, Tensor], float]:
    """Return the flat indices of the `count` highest scores by name, and the lowest of those scores.

    Only `count` scores are held in memory between items of `named_scores`.
    """
    names: list[str] = []
    # Each column of `locations` is an index into `names` and a flat index.
    top_scores, locations = torch.empty(0), torch.empty(2, 0, dtype=torch.int64)
    for name, scores in named_scores:
        flat_scores = scores.flatten()
        top_scores, locations = top_scores.to(scores.device), locations.to(scores.device)
        if len(top_scores) == count:
            candidates = (flat_scores > top_scores.min()).nonzero()[:, 0]
        else:
            candidates = flat_scores.topk(min(count, len(flat_scores))).indices
        top_scores = torch.cat([top_scores, flat_scores[candidates]])
        locations = torch.cat(
            [locations, torch.stack([torch.full_like(candidates, len(names)), candidates])], 1
        )
        top_scores, top_indices = top_scores.topk(min(count, len(top_scores)), sorted=False)
        locations = locations[:, top_indices]
        names.append(name)
    selected = {
        name: locations[1, locations[0] == index].sort().values.cpu() for index, name in enumerate(names)
    }
    return {name: indices for name, indices in selected.items() if len(indices)}, top_scores.min().item()


def _compute_scores(
    runner: ModelRunner,
    names: Sequence[str],
    entity_examples: Sequence[TrainingExample],
    general_examples: Sequence[TrainingExample],
    damping: float,
) -> Iterator[tuple[str, Tensor]]:
    """Yield each weight's absolute entity gradient, divided by its norm on any `general_examples`."""
    offload_store = runner.create_offload_store()
    entity_objectives, general_objectives = (
        [
            Objective(runner, pack, -1, offload_store)
            for pack in distributed.shard_by_rank(list(runner.build_packs([example] for example in examples)))
        ]
        for examples in (entity_examples, general_examples)
    )
    objectives = entity_objectives + general_objectives
    for layer_gradients in compute_layer_gradients(runner, objectives, names, "Scoring the weights"):
        sums: dict[str, Tensor] = {}
        for index, gradients in enumerate(layer_gradients):
            for name, gradient in gradients.items():
                if name not in sums:
                    sums[name] = gradient.new_zeros(2, *gradient.shape, dtype=torch.float32)
                if index < len(entity_objectives):
                    sums[name][0] += gradient
                else:
                    sums[name][1].addcmul_(gradient, gradient)
        distributed.all_reduce_sum(sums.values())
        for name, (entity_gradient, general_squares) in sums.items():
            scores = entity_gradient.abs_()
            if general_examples:
                general_norms = general_squares.sqrt_()
                scores.div_(general_norms.add_(damping * general_norms.mean() + 1e-30))
            yield name, scores
