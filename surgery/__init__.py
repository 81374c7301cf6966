"""Edit a language or vision-language model from one YAML file or one Python call."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surgery.utils.errors import CheckFailed, InputError, SurgeryError

if TYPE_CHECKING:
    from surgery.edits.deltas import DenseDelta, LowRankDelta, SparseDelta
    from surgery.edits.edit import Edit
    from surgery.edits.interventions import Mask, SoftMask, Steer
    from surgery.edits.plan import EditPlan, InterventionPlan, WeightPlan
    from surgery.engine.runner import ModelRunner
    from surgery.methods.attention_mask.config import AttentionMaskConfig
    from surgery.methods.base import FitInputs, FitResult, MethodConfig
    from surgery.methods.closed_form.config import AlphaEditConfig, MemitConfig
    from surgery.methods.dinm.config import DinmConfig
    from surgery.methods.direction.config import DirectionConfig
    from surgery.methods.ffn_mask.config import FfnMaskConfig
    from surgery.methods.instruction.config import InstructionConfig
    from surgery.methods.prn.config import PrnConfig
    from surgery.methods.registry import register_method
    from surgery.methods.saved_patch.config import SavedPatchConfig
    from surgery.methods.selective.config import SelectiveFinetuneConfig
    from surgery.models.info import ModelInfo
    from surgery.patch.patch import Patch
    from surgery.pipeline.api import evaluate, fit
    from surgery.pipeline.apply import Result, apply
    from surgery.sites.selector import Selector
    from surgery.sites.site import Site
    from surgery.spec.schema import Spec

__all__ = [
    "AlphaEditConfig",
    "AttentionMaskConfig",
    "CheckFailed",
    "DenseDelta",
    "DinmConfig",
    "DirectionConfig",
    "Edit",
    "EditPlan",
    "FfnMaskConfig",
    "FitInputs",
    "FitResult",
    "InputError",
    "InstructionConfig",
    "InterventionPlan",
    "LowRankDelta",
    "Mask",
    "MemitConfig",
    "MethodConfig",
    "ModelInfo",
    "ModelRunner",
    "Patch",
    "PrnConfig",
    "Result",
    "SavedPatchConfig",
    "SelectiveFinetuneConfig",
    "Selector",
    "Site",
    "SoftMask",
    "SparseDelta",
    "Spec",
    "Steer",
    "SurgeryError",
    "WeightPlan",
    "apply",
    "evaluate",
    "fit",
    "register_method",
]

# Imported on first use, so that `surgery --help` does not import torch.
_EXPORTS_BY_MODULE = {
    "edits.deltas": ("DenseDelta", "LowRankDelta", "SparseDelta"),
    "edits.edit": ("Edit",),
    "edits.interventions": ("Mask", "SoftMask", "Steer"),
    "edits.plan": ("EditPlan", "InterventionPlan", "WeightPlan"),
    "engine.runner": ("ModelRunner",),
    "methods.attention_mask.config": ("AttentionMaskConfig",),
    "methods.base": ("FitInputs", "FitResult", "MethodConfig"),
    "methods.closed_form.config": ("AlphaEditConfig", "MemitConfig"),
    "methods.dinm.config": ("DinmConfig",),
    "methods.direction.config": ("DirectionConfig",),
    "methods.ffn_mask.config": ("FfnMaskConfig",),
    "methods.instruction.config": ("InstructionConfig",),
    "methods.prn.config": ("PrnConfig",),
    "methods.registry": ("register_method",),
    "methods.saved_patch.config": ("SavedPatchConfig",),
    "methods.selective.config": ("SelectiveFinetuneConfig",),
    "models.info": ("ModelInfo",),
    "patch.patch": ("Patch",),
    "pipeline.api": ("evaluate", "fit"),
    "pipeline.apply": ("Result", "apply"),
    "sites.selector": ("Selector",),
    "sites.site": ("Site",),
    "spec.schema": ("Spec",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"surgery.{module}"), name)
    raise AttributeError(f"module 'surgery' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
