"""Fit the interventions of a `direction` or `ffn_mask` edit by gradient descent."""

from dataclasses import asdict, replace

from surgery.edits.edit import Edit
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.training.config import PairConfig
from surgery.training.interventions import InterventionTrainingConfig, build_row_bundles, train_interventions


def fit_interventions(
    training: InterventionTrainingConfig,
    runner: ModelRunner,
    initial_edit: Edit,
    tensor_name: str,
    fit_inputs: FitInputs,
    refusals: tuple[str, ...],
) -> FitResult:
    """Train the tensor `tensor_name` of each intervention of `initial_edit`, which must be the identity."""
    split, pair_config = fit_inputs.split, PairConfig(refusals=refusals)
    assert split is not None
    interventions, loss_history = train_interventions(
        training,
        runner,
        initial_edit.interventions,
        tensor_name,
        build_row_bundles(runner, split, pair_config),
        fit_inputs.calibration_questions,
        seed=fit_inputs.seed,
        label=f"Learning the {initial_edit.method}",
    )
    hyperparameters = {"training": asdict(training)}
    if split.pairs:
        hyperparameters["pairs"] = pair_config.get_hyperparameters()
    edit = replace(initial_edit, interventions=interventions)
    return FitResult(edit, {"losses": loss_history}, hyperparameters)
