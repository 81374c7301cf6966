"""Building a plan, with every check that needs no weights."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from surgery.data.in_memory import TableSource
from surgery.data.pairs import Pair
from surgery.data.questions import Question
from surgery.data.splits import Split, get_questions, read_rows, split_rows
from surgery.datasets.builtin import BUILT_IN, locate_table
from surgery.edits.plan import EditPlan
from surgery.engine.tokens import TokenFinder
from surgery.methods.registry import plan_edit
from surgery.models.chat import Chat
from surgery.models.checkpoint import Checkpoint
from surgery.models.info import ModelInfo
from surgery.models.minigpt4 import DOWNLOAD_HINTS
from surgery.pipeline.default_gates import build_default_gates, list_included_patches
from surgery.pipeline.plan import FitPlan, Plan
from surgery.pipeline.planned_edit import PlannedEdit
from surgery.pipeline.table_names import name_rows
from surgery.sites.layers import LayerError
from surgery.spec.schema import DEFAULTS, Spec
from surgery.utils.errors import InputError, prefix_error_location, raise_input_errors, suggest_choice


def build_plan(spec: Spec) -> Plan:
    """Plan a job on the checkpoint that `spec.model` names."""
    raise_input_errors([*_find_missing_model(spec), *_find_missing_files(spec)])
    with prefix_error_location(spec.locate_field("model")):
        base = Checkpoint(spec.model)
        info = base.info
    plan = Plan(spec, info, _plan_edits(spec, info), base)
    raise_input_errors(_find_data_errors(plan))
    raise_input_errors(find_question_errors(info.chat, plan.user_questions, spec.evaluate.max_new_tokens))
    raise_input_errors([*_find_fold_errors(plan), *_find_unmeasured_requirements(plan)])
    return plan


def build_fit_plan(spec: Spec, info: ModelInfo) -> FitPlan:
    """Plan the edits of `spec` on the loaded model that `info` describes."""
    raise_input_errors(_find_missing_files(spec))
    plan = FitPlan(spec, info, _plan_edits(spec, info))
    raise_input_errors(_find_data_errors(plan))
    raise_input_errors(_find_fold_errors(plan))
    return plan


def load_split(table: TableSource, field: str, split_name: str, seed: int) -> Split:
    """Read and split the table that the spec field or argument `field` names."""
    rows = read_rows(name_rows(table, field))
    with prefix_error_location(table if isinstance(table, Path) else field):
        return split_rows(rows, split_name, seed)


def find_question_errors(chat: Chat, questions: Iterable[Question], max_new_tokens: int) -> Iterator[str]:
    for question in questions:
        try:
            chat.check_length(len(chat.encode_question(question).ids) + max_new_tokens)
        except InputError as error:
            yield f"{question.source_location}: {error}"


def _plan_edits(spec: Spec, info: ModelInfo) -> list[PlannedEdit]:
    edit_plans = [_plan_edit(spec, index, info) for index in range(len(spec.edits))]
    raise_input_errors(_find_unhashable_patterns(spec, edit_plans))
    edits = []
    splits: dict[TableSource | None, Split | None] = {None: None}  # Edits with one table share its split.
    for index, (config, edit_plan) in enumerate(zip(spec.edits, edit_plans, strict=True)):
        table = locate_table(config.data_source) if config.data_source else None
        if table and table not in splits:
            splits[table] = load_split(table, f"edits.{index}.data", spec.evaluate.split, spec.seed)
        edits.append(PlannedEdit(config, edit_plan, table, splits[table]))
    return edits


def _plan_edit(spec: Spec, index: int, info: ModelInfo) -> EditPlan:
    config = spec.edits[index]
    try:
        return plan_edit(config, info)
    except InputError as error:
        file_fields = [name for name in config.list_files() if name != "data"]
        fields = ["layers"] if isinstance(error, LayerError) else file_fields
        raise InputError(f"{spec.locate_field('edits', index, *fields)}: {error}") from None


def _find_missing_model(spec: Spec) -> Iterator[str]:
    source, location = spec.model, spec.locate_field("model")
    if source.is_local and not Path(source.id).is_dir():
        hint = DOWNLOAD_HINTS["id"] if source.parts else ""
        yield f"{location}: the model directory {source.id} does not exist{hint}"
    elif source.parts:
        try:
            source.fetch()
        except InputError as error:
            yield f"{location}: {str(error).rstrip('.')}{DOWNLOAD_HINTS['id']}"


def _find_missing_files(spec: Spec) -> Iterator[str]:
    hints = {"data": f", and the built-in sets are {', '.join(BUILT_IN)}", **DOWNLOAD_HINTS}
    for key, path in spec.list_files().items():
        if not path.exists():
            yield f"{spec.locate_field(*key)}: {path} does not exist{hints.get(str(key[-1]), '')}"


def _find_unhashable_patterns(spec: Spec, edit_plans: list[EditPlan]) -> Iterator[str]:
    """Only an intervention's selector is stored in the patch, so other edits may have any pattern."""
    for index, edit_plan in enumerate(edit_plans):
        field = "entities" if spec.edits[index].target_entities else "path"
        for selector in edit_plan.selectors:
            try:
                selector.redact()
            except InputError as error:
                yield f"{spec.locate_field('edits', index, field)}: {error}"


def _find_data_errors(plan: FitPlan) -> Iterator[str]:
    spec, chat = plan.spec, plan.info.chat
    for index, edit in enumerate(plan.edits):
        if not chat.reads_images and any(pair.image_files for pair in edit.pairs):
            location = spec.locate_field("edits", index, "data")
            yield f"{location}: its rows have images, and the model reads text only"
            return
        yield from edit.config.validate_inputs(chat, edit.split, spec.locate_field("edits", index))
    splits = [split for split in plan.splits if split and not split.texts]
    for row in dict.fromkeys(row for split in splits for row in (*split.train, *split.held_out)):
        try:
            reply_length = spec.evaluate.max_new_tokens
            for reply in [] if isinstance(row, Pair) else [row.positive, row.negative]:
                chat.reject_control_tokens(reply)
                reply_length = max(reply_length, len(chat.tokenizer.encode(reply)))
            for question in get_questions(row):
                chat.check_length(len(chat.encode_question(question).ids) + reply_length)
        except InputError as error:
            yield f"{row.source_location}: {error}"


def _find_fold_errors(plan: FitPlan) -> Iterator[str]:
    spec, chat, folds = plan.spec, plan.info.chat, plan.folds
    finder = TokenFinder(chat, chat.image_token_id)
    with prefix_error_location(spec.locate_field("calibration")):
        probe_sets = [
            [chat.encode_question(question).ids for question in questions]
            for questions in (plan.probes.calibration, plan.probes.held_out)
            if spec.calibration or folds.select_approximate(plan.edit_plans)
        ]
    for index, edit_plan in enumerate(plan.edit_plans if spec.fold != "none" else ()):
        location = spec.locate_field("edits", index)
        selectors = {intervention.selector for intervention in folds.select_approximate([edit_plan])}
        if selectors and spec.fold == "exact":
            fold = folds.describe(edit_plan)
            yield f"{location}: 'fold: exact' is set, and the fold of this {edit_plan.method} is {fold}"
        for selector in selectors:
            has_match = (
                any(any(finder.find_tokens(selector, ids)) for ids in prompts) for prompts in probe_sets
            )
            if not selector.covers_generated and not all(has_match):
                yield (
                    f"{location}: its fold needs prompts that it acts on. List eight or more in a table "
                    "with a 'prompt' column and name it in 'calibration', or set 'fold: none'"
                )


def _find_unmeasured_requirements(plan: Plan) -> Iterator[str]:
    metric_names = [
        *plan.evaluation_set.metric_names,
        "utility",
        *["coherence"] * plan.evaluation_set.has_entities,
        *["effect_kept"] * (plan.spec.fold != "none"),
        *(gate.name for gate in build_default_gates(plan)),
        *list_included_patches(plan),
        DEFAULTS,
    ]
    for name in plan.spec.require:
        if name not in metric_names:
            location = plan.spec.locate_field("require", name)
            yield f"{location}: this spec does not measure it: {suggest_choice(name, metric_names)}"
