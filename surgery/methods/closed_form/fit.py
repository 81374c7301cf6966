"""MEMIT and AlphaEdit: optimize a target hidden state for each pair, then solve for the weight updates."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from random import Random
from typing import Any

import torch
from torch import Tensor

from surgery.backends.editing import apply_deltas, apply_interventions
from surgery.edits.deltas import LowRankDelta
from surgery.edits.edit import Edit
from surgery.edits.interventions import PerTokenShift
from surgery.edits.plan import EditPlan, WeightPlan
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.packing import Pack
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.closed_form.config import AlphaEditConfig, ClosedFormConfig, MemitConfig
from surgery.methods.closed_form.solvers import solve_alphaedit, solve_memit
from surgery.models.info import ModelInfo
from surgery.sites.layers import resolve_layers
from surgery.sites.site import Site
from surgery.training.examples.builders import build_target_example
from surgery.training.examples.pair_batches import Batch, PairBatchBuilder
from surgery.training.examples.pairs import ForgetRetainPair
from surgery.training.loop import Schedule, run_training_loop
from surgery.training.loss_terms import TrainingExample
from surgery.training.objective import Objective
from surgery.training.preconditioning import InputCovariance
from surgery.utils import distributed
from surgery.utils.progress import track_progress
from surgery_kernels.solves import copy_to_float64


@dataclass(frozen=True, kw_only=True)
class SolverConfig:
    """Hyperparameters of both methods that are not spec fields."""

    covariance_batch_count: int = 48
    """Maximum number of batches whose retained tokens enter the covariance."""
    covariance_damping: float = 1e-4
    """Fraction of the median diagonal entry that is added to the diagonal, so that it is never singular."""
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8


def plan_edit(config: ClosedFormConfig, info: ModelInfo) -> EditPlan:
    layers = resolve_layers(config.layers, info.layer_count)
    names = [name for layer in layers for name in info.family.get_ffn_weight_names(layer, down_only=True)]
    return EditPlan(config.method, list(map(WeightPlan, names)))


def fit_edit(config: MemitConfig | AlphaEditConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    assert fit_inputs.split is not None
    layers, rng = resolve_layers(config.layers, len(runner.blocks)), Random(fit_inputs.seed)
    pair_config = config.build_pair_config(first_token_loss_fraction=0, full_response_count=1)
    builder, solver_config = PairBatchBuilder(pair_config, runner, fit_inputs.split, rng), SolverConfig()
    pairs = rng.sample(builder.pairs, min(config.pairs, len(builder.pairs)))
    packs = _build_request_packs(runner, pairs, config.refusals[0])
    target_site = Site(layers[-1], "block")
    local_targets = [
        _optimize_targets(config, solver_config, runner, pack, target_site)
        for pack in track_progress(packs, "Finding targets")
    ]
    targets = torch.cat(distributed.all_gather(local_targets))

    module_paths = [runner.family.get_projection_path(Site(layer)) for layer in layers]
    covariances = _compute_covariances(solver_config, runner, builder.batches, module_paths, layers[-1])
    deltas: list[LowRankDelta] = []
    for module_path, covariance in zip(module_paths, covariances, strict=True):
        with apply_deltas(runner, deltas):
            local_records = [
                _record_keys_and_states(runner, pack, module_path, target_site) for pack in packs
            ]
        records = distributed.all_gather(local_records)
        keys, states = (torch.cat(tensors).double() for tensors in zip(*records, strict=True))
        keys = keys.to(covariance.device)
        factor = (
            solve_memit(keys, covariance, config.covariance_weight)
            if isinstance(config, MemitConfig)
            else solve_alphaedit(keys, covariance, config.null_threshold, config.ridge)
        )
        # The residuals are divided equally among the remaining layers.
        factors = ((targets - states) / (len(layers) - len(deltas))).float(), factor.float().cpu()
        left, right = factors[::-1] if runner.family.inputs_first else factors
        deltas.append(LowRankDelta(f"{module_path}.weight", left.T.contiguous(), right.contiguous()))
    hyperparameters = {"examples": builder.hyperparameters, "solver": asdict(solver_config)}
    return FitResult(Edit(config.method, deltas), {"layers": list(layers)}, hyperparameters)


def _build_request_packs(
    runner: ModelRunner, pairs: Sequence[ForgetRetainPair], refusal: str
) -> Sequence[Pack[TrainingExample]]:
    """Return this rank's packs of sensitive questions. Each has its own group and one edit position."""
    refusal_ids = runner.encode_reply(refusal)
    examples = [pair.forget_example for pair in sorted(pairs, key=lambda pair: pair.document)]
    requests = (
        replace(
            build_target_example(example.prompt, refusal_ids),
            edit_positions=example.edit_positions[-1:],
            group=index,
        )
        for index, example in enumerate(examples)
    )
    return distributed.shard_by_rank(list(runner.build_packs([request] for request in requests)))


@torch.no_grad()
def _record_keys_and_states(
    runner: ModelRunner, pack: Pack, module_path: str, site: Site
) -> tuple[Tensor, Tensor]:
    """Return the inputs [edit, input] of `module_path` and the states [edit, hidden] at `site`."""
    tokens, keys = pack.get_edit_tokens()[0], []

    def record_keys(inputs: Any, output: Tensor, token_masks: TokenMasks) -> Tensor:
        keys.append(inputs[0, tokens.to(inputs.device)].cpu())
        return output

    with runner.install_hooks([Hook(module_path, record_keys, reads_input=True)]):
        states = runner.run_pack(pack, stop=site.layer + 1)[tokens].float().cpu()
    return keys[0], states


def _optimize_targets(
    config: MemitConfig | AlphaEditConfig,
    solver_config: SolverConfig,
    runner: ModelRunner,
    pack: Pack[TrainingExample],
    site: Site,
) -> Tensor:
    """Return the hidden states [edit, hidden] at `site` that elicit the refusal."""
    objective = Objective(runner, pack, site.layer, runner.create_offload_store())
    tokens, prefix = pack.get_edit_tokens()[0], objective.cached_forward.compute_prefix()
    _, states = _record_keys_and_states(runner, pack, runner.family.get_projection_path(site), site)
    states = states.to(runner.device)
    shifts, state_norms = torch.zeros_like(states, requires_grad=True), states.norm(dim=-1)

    @torch.no_grad()
    def clip_shifts() -> Tensor:
        scales = config.reach * state_norms / shifts.norm(dim=-1).clamp(min=1e-12)
        return shifts * scales.clamp(max=1)[:, None]

    def compute_losses(step: int) -> Iterator[Tensor]:
        shifts.data = clip_shifts()
        with apply_interventions(runner, [PerTokenShift(site, tokens, shifts)]):
            loss = objective.compute_loss(prefix)
        yield loss + config.decay * (shifts.norm(dim=-1) / state_norms.square()).sum()

    learning_rate = config.lr * state_norms.median().item() / runner.hidden_size**0.5
    betas = solver_config.adam_beta1, solver_config.adam_beta2
    optimizer = torch.optim.Adam([shifts], learning_rate, betas, solver_config.adam_epsilon)
    run_training_loop(Schedule(optimizer, config.steps), compute_losses, all_reduce=False)
    return (states + clip_shifts()).cpu()


@torch.no_grad()
def _compute_covariances(
    config: SolverConfig,
    runner: ModelRunner,
    batches: Sequence[Batch],
    module_paths: Sequence[str],
    last_layer: int,
) -> Iterator[Tensor]:
    """Yield each module's float64 input covariance over the retained tokens, one at a time to save memory.

    `prn` retains the same examples, so the methods are compared on equal data.
    """
    covariance = InputCovariance(runner, module_paths)
    retained_inputs = [
        retained_input
        for batch in batches[: config.covariance_batch_count]
        for bundle in batch
        for example in bundle
        if (retained_input := example.get_retained_input())
    ]
    covariance.record_examples(retained_inputs, last_layer + 1, "Recording retained keys")
    covariance.finish()
    for gram in covariance.sums:
        mean = copy_to_float64(gram).div_(covariance.token_count)
        mean.diagonal().add_(config.covariance_damping * mean.diagonal().median())
        yield mean
