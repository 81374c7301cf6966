"""The edited weights and the hooks for one combination of attached patches."""

import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from surgery.backends.editing import build_intervention_hooks
from surgery.backends.token_tracker import TokenTracker
from surgery.backends.torch_hooks import register_hooks
from surgery.edits.deltas import AdditiveDelta, Delta, apply_deltas_, group_by_weight
from surgery.edits.interventions import StoredIntervention, merge_interventions
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.tokens import TokenFinder
from surgery.models.families import Family
from surgery.patch.base_model import locate_parameter
from surgery.patch.contents import PatchContents
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class AttachedPatch:
    unscaled: PatchContents
    scaled: PatchContents
    finders: Mapping[Selector, TokenFinder]

    @cached_property
    def checksum(self) -> str:
        """Identifies the edit in a cache's history. Empty if the patch changes no activation."""
        components: list[AdditiveDelta | StoredIntervention] = [
            *self.scaled.deltas,
            *self.scaled.interventions,
        ]
        crc = 0
        for component in components:
            target = (
                (component.site, component.selector.model_dump_json())
                if isinstance(component, StoredIntervention)
                else component.weight
            )
            crc = zlib.crc32(repr(target).encode(), crc)
            for tensor in component.tensors.values():
                crc = zlib.crc32(
                    tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, crc
                )
        return f"{crc:08x}" if components else ""


class Installation:
    """The constructor allocates and leaves the model unchanged. `install` and `uninstall` change it."""

    def __init__(
        self, model: Any, patches: Sequence[AttachedPatch] = (), previous: Installation | None = None
    ) -> None:
        self._model, self.patches, self._stack = model, tuple(patches), ExitStack()
        self.edit_key = "".join(patch.checksum for patch in patches)
        self.base_parameters: dict[str, nn.Parameter] = {}
        self._edited_parameters: dict[str, tuple[list[int], nn.Parameter]] = {}
        for name, deltas in group_by_weight(
            delta for patch in patches for delta in patch.scaled.deltas
        ).items():
            self._add_parameter(name, deltas, previous)
        interventions = [intervention for patch in patches for intervention in patch.scaled.interventions]
        self._hooks = build_hooks(model, patches[0].scaled.family, interventions) if patches else []
        self._hooked_modules = {hook.path: model.get_submodule(hook.path) for hook in self._hooks}
        finders = {selector: finder for patch in patches for selector, finder in patch.finders.items()}
        media_ids = [getattr(model.config, name, None) for name in ("image_token_id", "video_token_id")]
        self.tracker = TokenTracker(finders, [i for i in media_ids if i is not None]) if finders else None

    def install(self, get_token_masks: Callable[[], TokenMasks]) -> None:
        with ExitStack() as stack:
            for name, (_, edited) in self._edited_parameters.items():
                module, attribute = locate_parameter(self._model, name)
                stack.callback(_restore_parameter, module, attribute, self.base_parameters[name])
                setattr(module, attribute, edited)
            if self._hooks:
                stack.callback(reset_compiled_code)
                reset_compiled_code()
                stack.enter_context(register_hooks(self._model, self._hooks, get_token_masks))
            self._stack = stack.pop_all()

    def uninstall(self) -> None:
        self._stack.close()

    def check_hooked_modules(self) -> None:
        """Raise if a hooked module was replaced, for example by a LoRA layer, which would bypass its hook."""
        for path, module in self._hooked_modules.items():
            if self._model.get_submodule(path) is not module:
                raise InputError(
                    f"{path} was replaced after `patch.attach`, for example by peft: attach the patch last"
                )

    def _add_parameter(self, name: str, deltas: Sequence[Delta], previous: Installation | None) -> None:
        delta_ids = list(map(id, deltas))
        if previous and name in previous.base_parameters:
            base, (previous_ids, edited) = previous.base_parameters[name], previous._edited_parameters[name]
            _match_placement(base, edited)
        else:
            base, previous_ids = getattr(*locate_parameter(self._model, name)), []
        if previous_ids != delta_ids:
            edited = nn.Parameter(apply_deltas_(base.detach().clone(), deltas), base.requires_grad)
        self.base_parameters[name], self._edited_parameters[name] = base, (delta_ids, edited)


def build_hooks(model: Any, family: Family, interventions: Sequence[StoredIntervention]) -> list[Hook]:
    """Merge in float32, then convert to each layer's device and dtype, so that no pass has to convert."""
    converted = []
    for site, merged in merge_interventions(interventions).items():
        weight = model.get_submodule(family.get_projection_path(site)).weight
        device = "cpu" if weight.is_meta else weight.device
        converted += [
            intervention.to(device, weight.dtype)
            for intervention in merged
            if isinstance(intervention, StoredIntervention)
        ]
    is_offloaded = any(parameter.is_meta for parameter in model.parameters())
    return build_intervention_hooks(family, converted, is_converted=not is_offloaded)


def reset_compiled_code() -> None:
    """Discard compiled code, which silently ignores hooks that were registered after it was traced."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo and dynamo.utils.counters:
        torch.compiler.reset()


def _restore_parameter(module: nn.Module, attribute: str, base: nn.Parameter) -> None:
    _match_placement(base, getattr(module, attribute))
    setattr(module, attribute, base)


def _match_placement(base: nn.Parameter, edited: nn.Parameter) -> None:
    """Give `base` the device and dtype of `edited`, because `model.to` skips a replaced parameter."""
    base.data = base.data.to(edited)
