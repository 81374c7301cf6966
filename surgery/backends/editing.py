"""Deltas and interventions as hooks for either backend. No weight is modified."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from torch import Tensor

from surgery.edits.deltas import AdditiveDelta, add_deltas
from surgery.edits.edit import Edit, get_deltas, get_instruction, get_interventions
from surgery.edits.interventions import Intervention, Mask, SoftMask, Steer, merge_interventions
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.runner import ModelRunner
from surgery.models.families import Family
from surgery.sites.selector import Selector
from surgery_kernels.steering import scale_add


def apply_interventions(
    runner: ModelRunner, interventions: Iterable[Intervention]
) -> AbstractContextManager[None]:
    return runner.install_hooks(build_intervention_hooks(runner.family, interventions))


def apply_deltas(runner: ModelRunner, deltas: Sequence[AdditiveDelta]) -> AbstractContextManager[None]:
    """Add each delta's effect to its module's output, so that it is differentiable and not rounded away."""
    deltas = move_to_weight_devices(runner, deltas)
    vocabulary = {
        name: add_deltas(weight, weight_deltas)
        for name, weight in runner.vocabulary.items()
        if (weight_deltas := [delta for delta in deltas if delta.weight == name])
    }
    block_deltas = [delta for delta in deltas if delta.weight not in vocabulary]
    return runner.install_hooks(build_delta_hooks(runner.family, block_deltas), vocabulary)


def move_to_weight_devices(runner: ModelRunner, deltas: Iterable[AdditiveDelta]) -> list[AdditiveDelta]:
    """Move each delta to its weight's device, so that forward passes do not copy it. Gradients still flow."""
    return [
        delta.replace_tensors({name: tensor.to(device) for name, tensor in delta.tensors.items()})
        for delta in deltas
        for device in [runner.get_device(delta.module)]
    ]


def build_intervention_hooks(
    family: Family, interventions: Iterable[Intervention], is_converted: bool = False
) -> list[Hook]:
    """Return one hook per site. `is_converted` means the tensors have the activations' device and dtype."""
    hooks = []
    for site, merged in merge_interventions(interventions).items():
        steps = [
            (intervention, None if intervention.selector.at == "all" else intervention.selector)
            for intervention in merged
        ]
        selectors = tuple(selector for _, selector in steps if selector)
        single = merged[0] if is_converted and len(merged) == 1 and not selectors else None
        hook = Hook(
            family.get_site_path(site),
            partial(_run_interventions, steps),
            reads_input=any(isinstance(intervention, SoftMask) for intervention in merged),
            selectors=selectors,
            shift=single.shift if isinstance(single, Steer) and not single.has_projection else None,
            prompt_only=not any(intervention.selector.covers_generated for intervention in merged),
        )
        hooks.append(hook)
    return hooks


def build_delta_hooks(family: Family, deltas: Iterable[AdditiveDelta]) -> list[Hook]:
    return [
        Hook(
            delta.module,
            partial(_add_delta_output, delta, family.inputs_first),
            reads_input=True,
            is_weight=True,
        )
        for delta in deltas
    ]


def _run_interventions(
    steps: Sequence[tuple[Intervention, Selector | None]],
    inputs: Tensor | None,
    output: Tensor,
    token_masks: TokenMasks,
) -> Tensor:
    for intervention, selector in steps:
        token_mask = True if selector is None else token_masks[selector]
        if token_mask is True:
            output = intervention(output, inputs)
        elif token_mask is not False:
            output = _apply_at_tokens(intervention, inputs, output, token_mask)
    return output


def _apply_at_tokens(
    intervention: Intervention, inputs: Tensor | None, output: Tensor, token_mask: Tensor
) -> Tensor:
    if isinstance(intervention, Mask):
        return scale_add(output, intervention.factors.to(output), None, token_mask)
    if isinstance(intervention, Steer) and not intervention.has_projection:
        return scale_add(output, None, intervention.shift.to(output), token_mask)
    return intervention(output, inputs).where(token_mask.to(output.device), output)


def _add_delta_output(
    delta: AdditiveDelta, fan_in_fan_out: bool, inputs: Tensor | None, output: Tensor, token_masks: TokenMasks
) -> Tensor:
    assert inputs is not None
    return delta.add_to_output(inputs, output, fan_in_fan_out)


@contextmanager
def apply_edits(runner: ModelRunner, edits: Sequence[Edit]) -> Iterator[None]:
    """Install `edits` as hooks on the backend of `runner`."""
    # Moved to each site's device, so that forward passes do not copy them.
    interventions = [
        intervention.to(runner.get_device(runner.family.get_projection_path(intervention.site)))
        for intervention in get_interventions(edits)
    ]
    with (
        apply_deltas(runner, get_deltas(edits)),
        apply_interventions(runner, interventions),
        runner.chat.apply_instruction(get_instruction(edits)),
    ):
        yield
