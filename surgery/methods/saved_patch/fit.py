"""Loading a saved patch as one edit."""

from surgery.edits.edit import Edit
from surgery.edits.plan import EditPlan
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.saved_patch.config import SavedPatchConfig
from surgery.models.info import ModelInfo
from surgery.patch.patch import Patch
from surgery.utils.errors import InputError, prefix_error_location


def plan_edit(config: SavedPatchConfig, info: ModelInfo) -> EditPlan:
    patch = Patch.load(config.path)
    with prefix_error_location(f"{config.path} is not for {info.source.id}"):
        patch.fingerprint.check_shapes(info.model)
    if patch.source.image_processor != info.source.image_processor:
        raise InputError(f"it was fitted with model.image_processor set to {patch.source.image_processor}")
    return _combine_edits(config, patch).plan


def validate_weights(config: SavedPatchConfig, runner: ModelRunner) -> None:
    with prefix_error_location(f"{config.path} cannot be included"):
        Patch.load(config.path).check(runner.model)


def fit_edit(config: SavedPatchConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    return FitResult(_combine_edits(config, Patch.load(config.path)))


def _combine_edits(config: SavedPatchConfig, patch: Patch) -> Edit:
    scaled = patch.scale(config.scale)
    return Edit(config.method, scaled.deltas, scaled.interventions, scaled.instruction)
