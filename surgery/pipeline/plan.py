"""A validated spec with its edit plans and data. No weight is needed to build it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from surgery.data.image_files import ImageFile
from surgery.data.in_memory import TableSource
from surgery.data.questions import Question
from surgery.data.splits import Split
from surgery.datasets.free_form import load_harmless_questions
from surgery.datasets.probes import Probes
from surgery.datasets.question_sets import load_questions
from surgery.edits.plan import EditPlan
from surgery.evaluation.evaluation_set import EvaluationSet
from surgery.evaluation.refusal_classifier import RefusalClassifier
from surgery.folding.exact import FoldPlanner
from surgery.models.checkpoint import Checkpoint
from surgery.models.info import ModelInfo
from surgery.pipeline.cache_keys import compute_content_digest
from surgery.pipeline.calibration import build_calibration_set
from surgery.pipeline.evaluation_sets import build_evaluation_set, build_refusal_classifier
from surgery.pipeline.planned_edit import PlannedEdit
from surgery.pipeline.table_names import name_rows
from surgery.spec.schema import Spec


@dataclass(frozen=True)
class FitPlan:
    """What fitting and folding need. The model may be a checkpoint or a loaded model."""

    spec: Spec
    info: ModelInfo
    edits: list[PlannedEdit]

    @property
    def edit_plans(self) -> list[EditPlan]:
        return [edit.plan for edit in self.edits]

    @property
    def tables(self) -> list[TableSource | None]:
        return [edit.table for edit in self.edits]

    @property
    def splits(self) -> list[Split | None]:
        return [edit.split for edit in self.edits]

    @property
    def folds(self) -> FoldPlanner:
        return FoldPlanner(self.info.model, self.info.family)

    @cached_property
    def probes(self) -> Probes:
        return build_calibration_set(self.spec, self.info.chat, self.edits)


@dataclass(frozen=True)
class Plan(FitPlan):
    """The plan of a whole job, which also loads the checkpoint `base` and evaluates the result."""

    base: Checkpoint

    def replace_base(self, base: Checkpoint) -> Plan:
        return replace(self, base=base, info=base.info)

    @cached_property
    def user_questions(self) -> list[Question]:
        questions, split_name = self.spec.evaluate.questions, self.spec.evaluate.split
        return load_questions(name_rows(questions, "evaluate.questions"), split_name) if questions else []

    @property
    def refusal_classifier(self) -> RefusalClassifier:
        return build_refusal_classifier(self.spec)

    @cached_property
    def evaluation_set(self) -> EvaluationSet:
        held_out_probes = self.probes.held_out
        return build_evaluation_set(
            self.spec, self.info.chat, self.edits, held_out_probes, self.user_questions
        )

    @cached_property
    def image_files(self) -> list[ImageFile]:
        """The distinct images that the job encodes."""
        rows = [
            row
            for split in self.splits
            if split and not split.texts
            for row in (*split.train, *split.held_out)
        ]
        prompts = [*rows, *self.probes.calibration, *self.probes.held_out, *self.evaluation_set.questions]
        if any(config.uses_harmless_images for config in self.spec.edits) and any(
            row.image_files for row in rows
        ):
            prompts += load_harmless_questions("train")
        return list(dict.fromkeys(image_file for prompt in prompts for image_file in prompt.image_files))

    @property
    def input_paths(self) -> list[Path]:
        image_paths = [image_file.path for image_file in self.image_files]
        return [self.base.directory, *self.spec.list_files().values(), *image_paths]

    @property
    def content_digest(self) -> str:
        return compute_content_digest(self.spec, filter(None, self.tables), self.image_files)
