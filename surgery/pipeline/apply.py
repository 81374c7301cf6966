"""`surgery.apply`: plan a spec, run its job, and publish the output directory."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surgery.evaluation.estimates import Estimate
from surgery.models.checkpoint import Checkpoint
from surgery.patch.patch import Patch
from surgery.patch.verdict import Verdict
from surgery.pipeline.job import run_job
from surgery.pipeline.output import OutputDirectory
from surgery.pipeline.preflight import build_plan
from surgery.pipeline.teach import resolve_taught_model
from surgery.spec.loading import load_spec
from surgery.spec.schema import Spec
from surgery.utils import distributed
from surgery.utils.errors import CheckFailed
from surgery.utils.hardware import select_device
from surgery.utils.timing import Stopwatch


@dataclass(frozen=True, repr=False)
class Result:
    out: Path
    patch: Patch
    report: dict[str, Any]
    """The content of `report.json`."""

    def __repr__(self) -> str:
        return f"Result({self.out})"

    @property
    def model(self) -> Path | None:
        """The edited checkpoint's directory, if one was written."""
        return self.out / "model" if (self.out / "model").is_dir() else None

    @property
    def verdict(self) -> Verdict:
        return Verdict.model_validate(self.report["verdict"])

    @property
    def metrics(self) -> dict[str, dict[str, Estimate]]:
        return self.report["metrics"]


def apply(
    spec: Spec | str | Path, out: str | Path = "out", *, overrides: Sequence[str] = (), force: bool = False
) -> Result:
    """Fit a spec's edits, and write the checkpoint, patch and report into a new directory.

    Raises `InputError` before any training, and `CheckFailed` after writing the patch and report.
    """
    stopwatch, spec, output = Stopwatch(), load_spec(spec, overrides), OutputDirectory(Path(out), force)
    distributed.init_process_group(select_device(spec.model.device))
    with output.acquire() if distributed.get_rank() == 0 else nullcontext():
        with stopwatch.time_stage("plan"):
            plan = build_plan(spec)
        output.check_no_overlap(plan.input_paths)
        if spec.model.taught:
            with stopwatch.time_stage("teach"):
                plan = plan.replace_base(Checkpoint(resolve_taught_model(spec.model)))
        distributed.run_on_main_process(output.create_staging_directory)
        job = run_job(plan, output.staging_directory, stopwatch)
        directory = distributed.run_on_main_process(lambda: output.publish(job.report.passed))
        job.resume_cache.clear()
    result = Result(directory, job.patch, job.report.to_dict())
    if not job.report.passed:
        summary = f"No model was written. The patch and the report are in {directory}"
        raise CheckFailed("\n".join([*job.report.failed_checks, summary]), result)
    return result
