"""`surgery.fit` and `surgery.evaluate`, which take a loaded model and write no output."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, Literal

import torch
from pydantic import BaseModel, ValidationError

from surgery.backends import create_backend
from surgery.backends.editing import apply_interventions
from surgery.data.in_memory import InMemoryTable
from surgery.datasets.builtin import locate_table
from surgery.datasets.question_sets import load_questions
from surgery.edits.edit import get_interventions
from surgery.engine.loading import create_runner
from surgery.engine.runner import ModelRunner
from surgery.evaluation.estimates import Estimate
from surgery.evaluation.evaluation_set import EvaluationSet
from surgery.evaluation.evaluators import EffectEvaluator
from surgery.evaluation.refusal_classifier import RefusalClassifier
from surgery.methods.base import REFUSALS, MethodConfig
from surgery.models.families import Family
from surgery.models.source import ModelSource
from surgery.patch.model_editor import get_editor
from surgery.patch.patch import Patch
from surgery.patch.processors import edit_attributes, get_attributes, is_patched, set_attributes
from surgery.pipeline.fitting import fit_edits, fold_edits, validate_edit_weights
from surgery.pipeline.loaded_model import copy_model_info, get_base_model, get_model_id
from surgery.pipeline.plan import FitPlan
from surgery.pipeline.preflight import build_fit_plan, find_question_errors, load_split
from surgery.pipeline.table_names import name_rows
from surgery.spec.loading import validate_spec
from surgery.spec.schema import MIN_EFFECT_KEPT, Evaluation
from surgery.utils import distributed
from surgery.utils.errors import InputError, prefix_error_location, raise_input_errors

type EditConfig = Mapping[str, Any] | MethodConfig
type Table = str | PathLike[str] | Sequence[Mapping[str, Any]] | Any
"""A path, the name of a built-in set, a list of dicts or a `datasets.Dataset`."""


def fit(
    model: Any,
    processor: Any,
    edits: Sequence[EditConfig] | EditConfig,
    *,
    seed: int = 0,
    fold: Literal["auto", "exact", "none"] = "auto",
    calibration: Table | None = None,
    min_effect_kept: float = MIN_EFFECT_KEPT,
    split: Literal["test", "validation"] = "test",
    family: Family | Mapping[str, Any] | None = None,
    backend: Literal["torch", "nnsight"] = "torch",
) -> Patch:
    """Fit `edits` on a loaded model. `model` and `processor` are not changed, and no gate runs.

    Args:
        model: A transformers model with a language modeling head.
        processor: Its processor, or its tokenizer if it reads text only.
        edits: Dicts as in a spec's `edits`, or config objects. Each is fitted with the earlier ones applied.
        seed: The same model, edits and seed give the patch that `apply` gives.
        fold: "auto" also fits and verifies the fold of edits that fold only approximately, for
            `Patch.merge_into`. "none" skips that, and "exact" rejects such edits.
        calibration: Prompts to fit and verify an approximate fold on.
        min_effect_kept: An approximate fold that keeps less of the edit's effect is dropped, with a warning.
        split: The held-out rows of a table with a `split` column.
        family: Module paths, for a model type that is not built in.
        backend: What runs the hooks during the fit.

    Raises:
        InputError: The model, the processor, an edit or its data cannot be used.
    """
    model = get_base_model(model)
    with _isolate_call(model):
        spec = validate_spec(
            {
                "model": {"id": get_model_id(model), "family": family},
                "edits": [edits] if isinstance(edits, Mapping | MethodConfig) else edits,
                "seed": seed,
                "fold": fold,
                "calibration": None if calibration is None else _convert_table(calibration, "calibration"),
                "min_effect_kept": min_effect_kept,
                "evaluate": {"split": split},
                "backend": backend,
            }
        )
        with get_editor(model).hold_patches() as installation:
            if installation.patches or is_patched(processor):
                raise InputError(
                    "the model or the processor has an attached patch: detach it. To fit on top of it, "
                    "save it and list {'method': 'patch', 'path': ...} first in edits"
                )
            info = copy_model_info(model, processor, spec.model)
        plan, runner = build_fit_plan(spec, info), create_runner(info, create_backend(spec.backend))
        validate_edit_weights(runner, plan)
        result = fold_edits(runner, plan, [fit_result.edit for fit_result in fit_edits(runner, plan)])
        if result.approximate_fold and not _verify_fold(runner, plan, result.patch):
            return replace(result.patch, approximate_deltas=())
        return result.patch


def evaluate(
    model: Any,
    processor: Any,
    questions: Table | None = None,
    *,
    data: Table | None = None,
    seed: int = 0,
    split: Literal["test", "validation"] = "test",
    max_new_tokens: int = Evaluation().max_new_tokens,
    refusals: Sequence[str] = REFUSALS,
    family: Family | Mapping[str, Any] | None = None,
) -> dict[str, Estimate]:
    """Return the metrics of a loaded model with its attached patches, keyed as in a report.

    Args:
        model: A transformers model with a language modeling head. It is not changed.
        processor: Its processor, or its tokenizer if it reads text only.
        questions: A question table, as in a spec's `evaluate.questions`.
        data: An edit's question pairs or contrast pairs. Only its held-out rows are evaluated.
        seed: That of the fit, which selects the held-out rows of `data` if it has no `split` column.
        split: The rows to evaluate in a table with a `split` column.
        max_new_tokens: The length limit of a reply.
        refusals: Replies that count as refusals, besides those that the classifier recognizes.
        family: Module paths, for a model type that is not built in. An attached patch supplies its own.

    Raises:
        InputError: The model, the processor or a table cannot be used.
    """
    model = get_base_model(model)
    with _isolate_call(model):
        with get_editor(model).hold_patches() as installation:
            patches = [attached.scaled for attached in installation.patches]
            fields: dict[str, Any] = {"id": get_model_id(model), "family": family}
            if patches:
                fields |= {"family": family or patches[0].source.family, "parts": patches[0].source.parts}
            source = _validate_arguments(ModelSource, fields)
            # The copy has the attached patches' weights. Their interventions are applied to the runner.
            info = copy_model_info(model, processor, source)
        if not is_patched(processor):
            processor_copy = info.chat.processor
            set_attributes(processor_copy, edit_attributes(get_attributes(processor_copy), patches))
        settings = _validate_arguments(Evaluation, {"split": split, "max_new_tokens": max_new_tokens})
        evaluation_set = _load_evaluation_set(questions, data, seed, settings, refusals)
        raise_input_errors(find_question_errors(info.chat, evaluation_set.questions, settings.max_new_tokens))
        runner = create_runner(info, create_backend("torch"))
        with apply_interventions(
            runner, get_interventions([edit for patch in patches for edit in patch.edits])
        ):
            return evaluation_set.compute_metrics(runner).metrics


def _validate_arguments[Model: BaseModel](section_class: type[Model], fields: Mapping[str, Any]) -> Model:
    try:
        return section_class.model_validate(fields)
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise InputError("\n".join(messages)) from None


@contextmanager
def _isolate_call(model: Any) -> Iterator[None]:
    """Ignore the caller's gradient mode, autocast state and process group."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(model.device.type, enabled=False),
        distributed.disable_distribution(),
    ):
        yield


def _convert_table(table: Table, argument: str) -> str | InMemoryTable:
    if isinstance(table, str | PathLike):
        return fspath(table)
    with prefix_error_location(argument):
        return name_rows(InMemoryTable.from_object(table), argument)


def _load_evaluation_set(
    questions: Table | None, data: Table | None, seed: int, settings: Evaluation, refusals: Sequence[str]
) -> EvaluationSet:
    splits, loaded_questions = [], []
    if data is not None:
        splits.append(load_split(locate_table(_convert_table(data, "data")), "data", settings.split, seed))
    if questions is not None:
        loaded_questions = load_questions(_convert_table(questions, "questions"), settings.split)
    classifier = RefusalClassifier([refusals] if isinstance(refusals, str) else refusals)
    evaluation_set = EvaluationSet(splits, loaded_questions, classifier, settings.max_new_tokens)
    if not evaluation_set.metric_names:
        raise InputError(
            "nothing can be scored: pass questions with a column expect, answer, secret or entity, "
            "or data with question pairs or contrast pairs"
        )
    return evaluation_set


def _verify_fold(runner: ModelRunner, plan: FitPlan, patch: Patch) -> bool:
    """Merge `patch` into a copy of the model, and compare it with the hooks as the fidelity gates do."""
    effect = EffectEvaluator(runner, patch.edits, plan.probes.held_out)
    merged = copy_model_info(runner.model, runner.chat.processor, plan.info.source)
    patch.merge_into(merged.model, merged.chat.processor)
    total, by_edit = effect.measure_fold(create_runner(merged, create_backend("torch")))
    effect_kept = min(estimate["value"] for estimate in (total, *by_edit))
    if not (is_verified := effect_kept >= plan.spec.min_effect_kept):
        logging.getLogger(__name__).warning(
            "warning: the approximate fold keeps %.3f of the edit's effect, below min_effect_kept=%s. "
            "The patch can be attached, but not merged. Pass calibration prompts or a lower min_effect_kept.",
            effect_kept,
            plan.spec.min_effect_kept,
        )
    return is_verified
