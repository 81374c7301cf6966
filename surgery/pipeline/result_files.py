"""Recording the files of a result that surgery wrote, so that no other file is ever deleted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from surgery.models.model_files import is_standard_model_file
from surgery.models.source import read_json_object
from surgery.patch.files import MANIFEST_FILE, TENSORS_FILE
from surgery.utils.errors import InputError
from surgery.utils.storage import (
    DESKTOP_METADATA_NAMES,
    STAGING_PREFIX,
    compute_file_digest,
    write_atomically,
    write_json,
)

RECORD = ".surgery-files.json"
_PATCH_MANIFEST = f"patch/{MANIFEST_FILE}"
_STANDARD_FILES = {_PATCH_MANIFEST, f"patch/{TENSORS_FILE}", "report.json", "report.html", "model/README.md"}
_STANDARD_DIRECTORIES = {"model", "model/additional_chat_templates", "patch"}
# Hashing the shards of a large model would take longer than writing them.
_MAX_HASHED_BYTES = 64 * 2**20


def record_files(result: Path, paths: Iterable[Path]) -> None:
    """Add the files among `paths`, which surgery has just written beneath `result`, to its record."""
    entries = {_get_name(result, path): _describe_file(path) for path in paths if path.is_file()}
    _write_record(result, (_read_record(result) or {}) | entries)


def is_result(directory: Path) -> bool:
    return not directory.is_symlink() and any(
        (directory / name).is_file() for name in (RECORD, _PATCH_MANIFEST)
    )


def find_foreign_files(result: Path) -> list[str]:
    """Return the relative paths in `result` that surgery did not write, or that were modified since.

    A result of release 0.1.0 has no record, so its files are recognised by name.
    """
    if not is_result(result):
        return _find_unexpected(result, lambda name: False, set())
    if (record := _read_record(result)) is None:
        return _find_unexpected(result, _is_standard_file, _STANDARD_DIRECTORIES)
    directories = {str(parent) for name in record for parent in PurePosixPath(name).parents}
    return _find_unexpected(
        result,
        lambda name: name == RECORD or (name in record and record[name] == _describe_file(result / name)),
        directories | _STANDARD_DIRECTORIES,
    )


def find_foreign_staged_files(staging_directory: Path) -> list[str]:
    """Return the relative paths in a killed run's `staging_directory` that no run writes."""
    names = _find_unexpected(
        staging_directory, lambda name: name == RECORD or _is_standard_file(name), _STANDARD_DIRECTORIES
    )
    return [name for name in names if not PurePosixPath(name).parts[0].startswith(STAGING_PREFIX)]


def remove_result(result: Path) -> None:
    """Delete `result`, in which `find_foreign_files` found nothing.

    The files that identify it go last, so that the next run can finish an interrupted deletion.
    """
    identifying_paths = [result / _PATCH_MANIFEST, result / RECORD]
    other_paths = [
        path for path in _walk_leaves(result) if not path.is_dir() and path not in identifying_paths
    ]
    for paths in (other_paths, identifying_paths[:1], identifying_paths[1:]):
        for path in paths:
            path.unlink(missing_ok=True)
        _remove_empty_directories(result)


def remove_checkpoint(result: Path) -> None:
    """Delete the files in `result/model` that are recorded and unmodified. Any other file stays."""
    model, record = result / "model", _read_record(result) or {}
    if model.is_symlink() or not any(name.startswith("model/") for name in record):
        return
    for path in list(_walk_leaves(model)):
        name = _get_name(result, path)
        if name in record and _is_regular_file(path) and record[name] == _describe_file(path):
            path.unlink()
    _remove_empty_directories(model)
    _write_record(result, {name: entry for name, entry in record.items() if not name.startswith("model/")})


def _find_unexpected(root: Path, is_expected: Callable[[str], bool], directories: set[str]) -> list[str]:
    def is_allowed(path: Path) -> bool:
        if _is_regular_file(path):
            return path.name in DESKTOP_METADATA_NAMES or is_expected(_get_name(root, path))
        return path.is_dir(follow_symlinks=False) and _get_name(root, path) in directories

    return sorted(_get_name(root, path) for path in _walk_leaves(root) if not is_allowed(path))


def _walk_leaves(root: Path) -> Iterator[Path]:
    """Yield the files, symbolic links, and empty or unreadable directories beneath `root`."""
    for parent, directory_names, file_names in root.walk():
        yield from (parent / name for name in file_names)
        yield from (parent / name for name in directory_names if not any((parent / name).glob("*")))


def _remove_empty_directories(root: Path) -> None:
    for directory, _, _ in root.walk(top_down=False):
        with suppress(OSError):
            directory.rmdir()


def _is_standard_file(name: str) -> bool:
    directory, _, model_file = name.partition("/")
    return name in _STANDARD_FILES or (directory == "model" and is_standard_model_file(model_file))


def _is_regular_file(path: Path) -> bool:
    return path.is_file(follow_symlinks=False)


def _get_name(root: Path, path: Path) -> str:
    return path.relative_to(root).as_posix()


def _describe_file(path: Path) -> dict[str, Any]:
    status = path.stat()
    if status.st_size > _MAX_HASHED_BYTES:
        return {"size": status.st_size, "mtime": int(status.st_mtime)}
    return {"sha256": compute_file_digest(path)}


def _read_record(result: Path) -> dict[str, Any] | None:
    with suppress(InputError):
        return read_json_object(result / RECORD)
    return None


def _write_record(result: Path, record: dict[str, Any]) -> None:
    with write_atomically(result / RECORD) as temporary_path:
        write_json(temporary_path, record)
