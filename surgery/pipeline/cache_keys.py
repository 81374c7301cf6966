"""Digests of everything that a cached metric or fit depends on."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import surgery
import surgery_kernels
from surgery.data.image_files import ImageFile
from surgery.data.in_memory import InMemoryTable, TableSource
from surgery.methods.registry import find_plugin_source
from surgery.models.checkpoint import Checkpoint
from surgery.spec.schema import Spec
from surgery.utils import distributed
from surgery.utils.storage import compute_digest, compute_file_digest, compute_tree_digest


def compute_table_digest(table: TableSource) -> str:
    return table.digest if isinstance(table, InMemoryTable) else compute_tree_digest(table)


def compute_content_digest(
    spec: Spec, tables: Iterable[TableSource], image_files: Iterable[ImageFile]
) -> str:
    """Return the digest of the files, tables, tensors and images of `spec`. The model is not included."""
    digests: list[object] = list(map(compute_table_digest, [*spec.list_files().values(), *tables]))
    question_tables = {"calibration": spec.calibration, "questions": spec.evaluate.questions}
    digests += [
        (field, table.digest) for field, table in question_tables.items() if isinstance(table, InMemoryTable)
    ]
    digests += filter(None, (config.get_content_digests() for config in spec.edits))
    # Otherwise an edited plug-in would resume a fit, or reuse a run, of its earlier code.
    digests += map(compute_file_digest, filter(None, map(find_plugin_source, spec.edits)))
    return compute_digest(digests, [image_file.digest for image_file in image_files])


def compute_model_key(base: Checkpoint) -> str:
    """Return the digest of the checkpoint, its load settings and the code that runs it."""
    return compute_digest(
        _compute_code_digest(),
        base.identity,
        base.source.model_dump(),
        base.dtype,
        base.device.type,
        distributed.get_world_size(),
    )


def compute_resume_key(base: Checkpoint, spec: Spec, content_digest: str) -> str:
    return compute_digest(compute_model_key(base), spec.model_dump(mode="json"), content_digest)


@cache
def _compute_code_digest() -> str:
    roots = [Path(package.__path__[0]) for package in (surgery, surgery_kernels)]
    files = (file for root in roots for pattern in ("*.py", "*.yaml") for file in root.rglob(pattern))
    return compute_digest(
        list(map(compute_file_digest, sorted(files))), version("torch"), version("transformers")
    )
