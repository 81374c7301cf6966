"""Load or learn an FFN mask."""

from surgery.edits.edit import Edit
from surgery.edits.interventions import Mask
from surgery.edits.plan import EditPlan
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.ffn_mask.config import FfnMaskConfig
from surgery.methods.intervention_fit import fit_interventions
from surgery.methods.tensor_files import load_layer_vectors
from surgery.models.info import ModelInfo
from surgery.sites.site import Site
from surgery.training.interventions import InterventionTrainingConfig


def plan_edit(config: FfnMaskConfig, info: ModelInfo) -> EditPlan:
    return _build_initial_edit(config, info).plan


def fit_edit(config: FfnMaskConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    edit = _build_initial_edit(config, runner.info)
    if config.mask:
        return FitResult(edit)
    training = InterventionTrainingConfig(
        step_count=config.steps, learning_rate=config.lr, l1_weight=config.beta, max_magnitude=1.0
    )
    return fit_interventions(training, runner, edit, "factors", fit_inputs, config.refusals)


def _build_initial_edit(config: FfnMaskConfig, info: ModelInfo) -> Edit:
    vectors, selector = load_layer_vectors(config.mask, config.layers, info, fill_value=1), config.selector
    masks = [Mask(Site(layer), selector, factors) for layer, factors in vectors.items()]
    return Edit(config.method, interventions=masks)
