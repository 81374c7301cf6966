"""The `eval` command: measure a finished result again, on its held-out data or on other questions."""

import gc
from pathlib import Path
from typing import Any

from surgery.backends.editing import apply_edits
from surgery.data.in_memory import SERIALIZED_VALUE
from surgery.datasets.question_sets import load_questions
from surgery.engine.runner import ModelRunner
from surgery.evaluation.evaluation_set import EvaluationResult, EvaluationSet
from surgery.evaluation.evaluators import UtilityEvaluator
from surgery.evaluation.refusal_classifier import RefusalClassifier
from surgery.methods.base import REFUSALS
from surgery.methods.registry import is_method_available
from surgery.models.source import ModelSource, read_json_object
from surgery.patch.patch import Patch
from surgery.pipeline.faults import label_plan_rows, label_questions, relabel_faults
from surgery.pipeline.loading import (
    encode_images,
    load_base_runner,
    load_patch,
    reload_checkpoint,
    resolve_base_checkpoint,
)
from surgery.pipeline.plan import Plan
from surgery.pipeline.preflight import build_plan
from surgery.pipeline.resume_cache import compute_unedited_metrics
from surgery.spec.loading import load_spec, validate_spec
from surgery.spec.schema import Evaluation, Spec
from surgery.utils.errors import InputError, prefix_error_location
from surgery.utils.fields import REDACTED

_FORMAT_1_PLACEHOLDER = "MASKED"


def evaluate_result(
    target: str | Path,
    questions: str | Path | None = None,
    *,
    spec: Spec | str | Path | None = None,
    count: int | None = None,
    split: str | None = None,
    model: str | None = None,
) -> dict[str, Any]:
    """Return the metrics before and after, and the faults, as in `report.json`."""
    target = Path(target).expanduser()
    given_spec = load_spec(spec) if spec else None
    patch = load_patch(target, model, given_spec)
    base, result_spec = (
        resolve_base_checkpoint(patch, model, given_spec),
        given_spec or _find_spec(target, patch, bool(questions)),
    )
    changes = {name: value for name, value in (("count", count), ("split", split)) if value is not None}
    settings = (result_spec.evaluate if result_spec else Evaluation()).model_copy(update=changes)
    if questions:
        refusals = (
            [text for edit in result_spec.edits for text in edit.refusal_texts] if result_spec else REFUSALS
        )
        user_questions = load_questions(str(questions), settings.split)
        labels = label_questions("questions", str(questions), user_questions)
        evaluation_set = EvaluationSet(
            [], user_questions[:count], RefusalClassifier(refusals), settings.max_new_tokens
        )
        if not evaluation_set.metric_names:
            raise InputError(
                f"{questions}: nothing can be scored. Add a column: expect, answer, secret or entity"
            )
    else:
        plan = _build_plan(target, result_spec, base.source, settings)
        evaluation_set, labels = plan.evaluation_set, label_plan_rows(plan)
    runner = load_base_runner(patch, base)
    encode_images(runner, evaluation_set.image_files)
    utility = UtilityEvaluator(
        runner, evaluation_set.refusal_classifier, coherence=evaluation_set.has_entities
    )
    before = compute_unedited_metrics(base, runner, evaluation_set) | utility.before

    def compute_metrics(edited_runner: ModelRunner) -> EvaluationResult:
        evaluation = evaluation_set.compute_metrics(edited_runner, "Asking the edited model")
        evaluation.metrics.update(utility.compute_metrics(edited_runner))
        return evaluation

    if is_folded := (target / "model").is_dir():
        del runner
        gc.collect()
        after = compute_metrics(reload_checkpoint(target / "model", base.source))
    else:
        with apply_edits(runner, patch.edits):
            after = compute_metrics(runner)
    return {
        "measured_on": "reloaded checkpoint" if is_folded else "hooked model",
        "metrics": {"before": before, "after": after.metrics},
        "faults": relabel_faults(after.faults, labels),
    }


def _find_spec(target: Path, patch: Patch, has_questions: bool) -> Spec | None:
    """Return the spec of the local record, or else that of the report, which may have redacted values.

    If `has_questions`, only the spec's settings are needed, so edits of uninstalled methods are omitted.
    """
    content: Any = patch.recorded_spec
    location = f"the local record of {target}"
    if not content:
        if not (report_path := target / "report.json").is_file():
            return None
        content, location = read_json_object(report_path).get("spec"), str(report_path)
    missing_methods = [edit.method for edit in patch.edits if not is_method_available(edit.method)]
    if missing_methods and not has_questions:
        raise InputError(
            f"{target}: method '{missing_methods[0]}' is not installed: "
            "install it, or give --questions or --spec"
        )
    if missing_methods and isinstance(content, dict):
        edits = [edit for edit in content.get("edits", ()) if edit.get("method") not in missing_methods]
        if not edits:
            return None
        content = content | {"edits": edits}
    with prefix_error_location(location):
        return validate_spec(content)


def _build_plan(target: Path, spec: Spec | None, source: ModelSource, evaluation: Evaluation) -> Plan:
    if spec is None:
        raise InputError(f"{target} is a patch, which holds no data: give --questions or --spec")
    spec = spec.model_copy(update={"model": source, "evaluate": evaluation, "require": {}, "fold": "none"})
    content = spec.model_dump_json()
    if any(f'"{placeholder}"' in content for placeholder in (REDACTED, _FORMAT_1_PLACEHOLDER)):
        raise InputError(
            f"{target}: its report omits the spec's private values, and this machine has no record of them: "
            "give --questions or --spec"
        )
    if any(path.name == SERIALIZED_VALUE for path in spec.list_files().values()):
        raise InputError(
            f"{target}: its inputs were passed in memory, and are not stored: give --questions or --spec"
        )
    return build_plan(spec)
