"""Build the edit for `method: instruction`, which has no parameters to fit."""

from surgery.edits.edit import Edit
from surgery.edits.plan import EditPlan
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.instruction.config import InstructionConfig
from surgery.models.info import ModelInfo


def plan_edit(config: InstructionConfig, info: ModelInfo) -> EditPlan:
    return EditPlan(config.method, changes_chat_template=True)


def fit_edit(config: InstructionConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    return FitResult(Edit(config.method, instruction=config.text))
