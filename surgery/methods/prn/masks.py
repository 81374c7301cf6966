"""Stage 1: learn one mask for each pair, and derive each subject's risk nodes from the masks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import torch
from einops import reduce
from torch import Tensor

from surgery.backends.editing import apply_interventions
from surgery.edits.interventions import PerTokenScale
from surgery.engine.runner import ModelRunner
from surgery.methods.prn.config import MaskStageConfig
from surgery.sites.site import Site
from surgery.training.examples.pairs import ForgetRetainPair
from surgery.training.loop import Schedule, run_training_loop
from surgery.training.objective import Objective
from surgery.utils import distributed
from surgery.utils.progress import track_progress


@dataclass(frozen=True, kw_only=True)
class MaskOptimizerConfig:
    """Hyperparameters of mask optimization that are not spec fields."""

    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-3
    """The paper's value. It keeps low-gradient entries near 1; Adam's default moves all entries equally."""
    max_magnitude: float = 1.0
    """Mask entries are clamped to ± this value."""


def sample_pairs(pairs: Sequence[ForgetRetainPair], count: int, rng: Random) -> list[ForgetRetainPair]:
    """Return up to `count` pairs of each subject, sorted by document."""
    pairs_by_subject = defaultdict(list)
    for pair in pairs:
        pairs_by_subject[pair.subject].append(pair)
    sample = [
        pair for group in pairs_by_subject.values() for pair in rng.sample(group, min(count, len(group)))
    ]
    return sorted(sample, key=lambda pair: pair.document)


def learn_masks(
    runner: ModelRunner,
    pairs: Sequence[ForgetRetainPair],
    layers: Sequence[int],
    config: MaskStageConfig,
    optimizer_config: MaskOptimizerConfig,
) -> Tensor:
    """Return masks [pair, layer, hidden]. They are independent, so packs are optimized one at a time."""
    bundles = (pair.build_bundle(index) for index, pair in enumerate(pairs))
    objectives = (
        Objective(runner, pack, layers[0], runner.create_offload_store())
        for pack in track_progress(
            distributed.shard_by_rank(list(runner.build_packs(bundles))), "Finding risk nodes"
        )
    )
    masks = [
        _learn_pack_masks(runner, objective, layers, config, optimizer_config) for objective in objectives
    ]
    return torch.cat(distributed.all_gather(masks))


def _learn_pack_masks(
    runner: ModelRunner,
    objective: Objective,
    layers: Sequence[int],
    config: MaskStageConfig,
    optimizer_config: MaskOptimizerConfig,
) -> Tensor:
    tokens, groups = objective.cached_forward.pack.get_edit_tokens()
    pair_ids, pair_indices = groups.unique(return_inverse=True)
    masks = torch.ones(
        len(pair_ids), len(layers), runner.hidden_size, device=runner.device, requires_grad=True
    )
    prefix = objective.cached_forward.compute_prefix()

    def compute_losses(step: int) -> Iterator[Tensor]:
        scales = [
            PerTokenScale(Site(layer), tokens, masks[pair_indices, index])
            for index, layer in enumerate(layers)
        ]
        with apply_interventions(runner, scales):
            loss = objective.compute_loss(prefix)
        yield loss + config.beta * reduce((masks - 1).abs(), "pair layer hidden -> pair", "mean").sum()

    betas, bound = (optimizer_config.adam_beta1, optimizer_config.adam_beta2), optimizer_config.max_magnitude
    optimizer = torch.optim.Adam([masks], config.lr, betas, optimizer_config.adam_epsilon)
    run_training_loop(
        Schedule(optimizer, config.steps), compute_losses, bounds=(-bound, bound), all_reduce=False
    )
    return masks.detach().cpu()


def find_risk_nodes(
    masks: Tensor, pairs: Sequence[ForgetRetainPair], subjects: Sequence[str], threshold: float
) -> Tensor:
    """Return [subject, layer, hidden]: whether more than `threshold` of the subject's masks are negative."""
    rows = [[index for index, pair in enumerate(pairs) if pair.subject == subject] for subject in subjects]
    return torch.stack([(masks[indices] < 0).sum(0).double() / len(indices) > threshold for indices in rows])


def shuffle_risk_nodes(risk_nodes: Tensor, seed: int) -> Tensor:
    """Permute the last dimension of `risk_nodes`, independently for each subject and layer."""
    order = torch.rand(risk_nodes.shape, generator=torch.Generator().manual_seed(seed)).argsort(-1)
    return risk_nodes.gather(-1, order)
