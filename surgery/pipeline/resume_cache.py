"""Caches for reruns: the unedited model's metrics, and the fitted edits of an interrupted job."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from surgery.engine.runner import ModelRunner
from surgery.evaluation.estimates import Estimate
from surgery.evaluation.evaluation_set import EvaluationSet
from surgery.methods.base import FitResult
from surgery.models.checkpoint import Checkpoint
from surgery.patch.fingerprint import Fingerprint
from surgery.patch.patch import Patch
from surgery.pipeline.cache_keys import compute_model_key, compute_resume_key
from surgery.pipeline.plan import Plan
from surgery.utils import distributed
from surgery.utils.errors import InputError
from surgery.utils.progress import console
from surgery.utils.storage import (
    compute_digest,
    find_cache_directory,
    get_cache_directory,
    write_atomically,
    write_json,
)


def _write_with_checksum(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"content": content, "sha256": compute_digest(content)})


def _read_with_checksum(path: Path) -> dict[str, Any] | None:
    """Return None if `path` is absent or fails its checksum."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        entry = json.loads(path.read_text(encoding="utf-8"))
        if entry["sha256"] == compute_digest(entry["content"]):
            return entry["content"]
    return None


def compute_unedited_metrics(
    base: Checkpoint, runner: ModelRunner, evaluation_set: EvaluationSet
) -> dict[str, Estimate]:
    name = f"{compute_digest(compute_model_key(base), evaluation_set.identity)}.json"
    directory = find_cache_directory("metrics")
    if (
        cached := distributed.broadcast(_read_with_checksum(directory / name) if directory else None)
    ) is not None:
        return cached
    metrics = evaluation_set.compute_metrics(runner, "Asking the unedited model").metrics
    with (
        suppress(OSError),
        write_atomically(get_cache_directory("metrics") / name, private=True) as temporary_path,
    ):
        _write_with_checksum(temporary_path, metrics)
    return metrics


class ResumeCache:
    """Stores each fitted edit until the job ends: in the cache, or if that fails in `fallback_directory`."""

    def __init__(self, plan: Plan, fingerprint: Fingerprint, fallback_directory: Path | None = None) -> None:
        self._plan, self._fingerprint, self._fallback_directory = plan, fingerprint, fallback_directory
        self._key = compute_resume_key(plan.base, plan.spec, plan.content_digest)

    def load_or_fit(self, index: int, fit: Callable[[], FitResult]) -> FitResult:
        if (resumed := distributed.broadcast(self._load_edit(index))) is not None:
            return resumed
        result = fit()
        if distributed.get_rank() == 0:
            self._save_edit(index, result)
        return result

    def clear(self) -> None:
        for directory in self._list_directories():
            shutil.rmtree(directory, ignore_errors=True)

    def _list_directories(self) -> list[Path]:
        cache_directory = find_cache_directory("resume")
        directories = [cache_directory / self._key] if cache_directory else []
        if self._fallback_directory:
            directories.append(self._fallback_directory / f".surgery-resume-{self._key[:16]}")
        return [directory for directory in directories if not directory.is_symlink()]

    def _load_edit(self, index: int) -> FitResult | None:
        for directory in self._list_directories():
            entry = directory / str(index)
            if (content := _read_with_checksum(entry / "details.json")) is not None:
                with suppress(InputError, OSError):
                    details = content["details"] | {"resumed": True}
                    return FitResult(Patch.load(entry).edits[0], details, content["hyperparameters"])
        return None

    def _save_edit(self, index: int, result: FitResult) -> None:
        with suppress(OSError):
            get_cache_directory("resume")
        for directory in self._list_directories():
            entry = directory / str(index)
            shutil.rmtree(entry, ignore_errors=True)
            # Besides a full disk, a concurrent run of the same spec may create `entry` or remove its parent.
            with suppress(OSError):
                directory.mkdir(mode=0o700, exist_ok=True)
                with write_atomically(entry, private=True) as temporary_path:
                    Patch(self._plan.base.source, self._fingerprint, [result.edit]).save(temporary_path)
                    content = {"details": result.details, "hyperparameters": result.hyperparameters}
                    _write_with_checksum(temporary_path / "details.json", content)
                return
            with suppress(OSError):
                directory.rmdir()  # Only if it holds no earlier edit.
        console.print(
            f"warning: edits.{index} could not be saved for resuming, so a rerun would fit it again"
        )
