"""Running a plan: load, fit, fold, reload, evaluate, and write the patch, checkpoint and report."""

import gc
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from surgery.backends import create_backend
from surgery.backends.editing import apply_edits
from surgery.engine.loading import load_checkpoint_runner
from surgery.engine.runner import ModelRunner
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.patch.fingerprint import Fingerprint
from surgery.patch.patch import Patch
from surgery.patch.verdict import Verdict
from surgery.pipeline.fitting import fit_edits, fold_edits, validate_edit_weights
from surgery.pipeline.loading import encode_images, reload_checkpoint
from surgery.pipeline.measurements import measure_baseline, measure_edited_model, measure_hooked_model
from surgery.pipeline.plan import Plan
from surgery.pipeline.report_builder import JobStatistics, build_report, resolve_spec, write_report
from surgery.pipeline.resume_cache import ResumeCache
from surgery.pipeline.verdict_builder import build_verdict
from surgery.reporting.card import write_card
from surgery.reporting.schema import Report
from surgery.utils import distributed
from surgery.utils.errors import prefix_error_location
from surgery.utils.timing import Stopwatch


@dataclass(frozen=True)
class JobResult:
    patch: Patch
    report: Report
    resume_cache: ResumeCache
    """Clear it once the result is published."""


def run_job(plan: Plan, directory: Path, stopwatch: Stopwatch) -> JobResult:
    """Run `plan`, and write its files into the existing `directory`."""
    runner = _load_base_runner(plan, stopwatch)
    resume_cache = ResumeCache(plan, Fingerprint.from_model(runner.model, []), directory.parent)
    with stopwatch.time_stage("evaluate_before"):
        baseline = measure_baseline(runner, plan)
    with stopwatch.time_stage("fit"):
        fit_results = fit_edits(runner, plan, resume_cache)
    edits = [result.edit for result in fit_results]
    with stopwatch.time_stage("fold"):
        fold = fold_edits(runner, plan, edits)
    with stopwatch.time_stage("evaluate_after"):
        hooked = measure_hooked_model(runner, plan, edits)

    image_count, is_folded = 0, plan.spec.fold != "none"
    if is_folded:
        image_count = runner.vision.images_encoded
        del runner
        gc.collect()  # The two models need not fit in memory together.
        with stopwatch.time_stage("fold"):
            distributed.run_on_main_process(
                partial(write_checkpoint, plan.base, fold.deltas, directory / "model", fold.patch.instruction)
            )
        with stopwatch.time_stage("reload"):
            runner = reload_checkpoint(directory / "model", plan.base.source)
    with stopwatch.time_stage("evaluate_after"), apply_edits(runner, [] if is_folded else edits):
        measurements = measure_edited_model(runner, plan, baseline, hooked)
    image_count = sum(distributed.all_gather([image_count + runner.vision.images_encoded]))

    verdict = build_verdict(plan, measurements, [result.details for result in fit_results])
    patch = _record_verdict(fold.patch, plan, verdict)
    statistics = JobStatistics(stopwatch.get_seconds(), image_count)
    report = build_report(plan, fit_results, fold.approximate_fold, measurements, verdict, statistics)
    distributed.run_on_main_process(partial(_write_outputs, directory, patch, report.to_dict(), is_folded))
    return JobResult(patch, report, resume_cache)


def _load_base_runner(plan: Plan, stopwatch: Stopwatch) -> ModelRunner:
    with prefix_error_location(plan.spec.locate_field("model")):
        with stopwatch.time_stage("download"):
            plan.base.source.fetch_weights(plan.base.directory)
        with stopwatch.time_stage("load"):
            runner = load_checkpoint_runner(plan.base, create_backend(plan.spec.backend))
    validate_edit_weights(runner, plan)
    with stopwatch.time_stage("images"):
        encode_images(runner, plan.image_files)
    return runner


def _record_verdict(patch: Patch, plan: Plan, verdict: Verdict) -> Patch:
    """Add the verdict and the spec to `patch`, and drop an approximate fold that failed verification."""
    if any(gate.kind == "fidelity" for gate in verdict.select_gates("failed")):
        patch = replace(patch, approximate_deltas=())
    recorded_spec = resolve_spec(plan).model_dump(mode="json", exclude={"variants"})
    return replace(patch, verdict=verdict, recorded_spec=recorded_spec)


def _write_outputs(directory: Path, patch: Patch, report: dict[str, Any], is_folded: bool) -> None:
    if is_folded and report["passed"]:
        write_card(directory / "model", patch, report)
    elif is_folded:
        shutil.rmtree(directory / "model")
    patch.save(directory / "patch")
    write_report(report, directory)
