"""The cache directory. Entries are written and deleted only beneath a root that has surgery's tag file."""

import atexit
import errno
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from surgery.utils.storage.digests import compute_tree_digest
from surgery.utils.storage.writing import set_modes, write_atomically

CACHES = {
    "images": "features of your images",
    "data": "built-in data sets",
    "models": "models fine-tuned on the built-in records",
    "metrics": "metrics of unedited models",
    "resume": "edits of interrupted jobs",
    "scratch": "temporary files",
}
# The first line is the signature by which backup tools skip a cache. The second identifies its owner.
_TAG_NAME = "CACHEDIR.TAG"
_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n# Created by surgery, which may delete anything here.\n"
_temporary_roots: dict[Path, Path] = {}


def get_cache_root() -> Path:
    """Return the cache's root. It is a subdirectory, since `SURGERY_CACHE` may hold the user's files."""
    parent = Path(os.environ.get("SURGERY_CACHE") or user_cache_path("surgery"))
    return parent.expanduser().absolute() / "surgery-cache"


def find_cache_directory(name: str) -> Path | None:
    """Return the subdirectory `name` of the cache, or None if it is absent or surgery did not create it."""
    directory = get_cache_root() / name
    return (
        directory
        if _is_tagged(get_cache_root()) and directory.is_dir() and not directory.is_symlink()
        else None
    )


def _is_tagged(root: Path) -> bool:
    with suppress(OSError):
        return (root / _TAG_NAME).read_bytes() == _TAG
    return False


def get_cache_directory(name: str) -> Path:
    """Return the writable, owner-only subdirectory `name` of the cache, creating it if necessary.

    If the cache is unusable, return a temporary directory that is deleted when the process exits.
    """
    try:
        return _create_cache_directory(name)
    except OSError as error:
        return _create_temporary_directory(name, error)


def _create_cache_directory(name: str) -> Path:
    root = get_cache_root()
    if not root.exists(follow_symlinks=False):
        try:
            with write_atomically(root, private=True) as staging_path:
                staging_path.mkdir()
                (staging_path / _TAG_NAME).write_bytes(_TAG)
        except OSError:
            if not root.exists():  # Otherwise another process created it first.
                raise
    if not _is_tagged(root):
        raise OSError(errno.EEXIST, "surgery did not create it")
    (root / name).mkdir(mode=0o700, exist_ok=True)
    if (directory := find_cache_directory(name)) is None:
        raise OSError(errno.EEXIST, f"its subdirectory '{name}' is a symbolic link")
    if not os.access(directory, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return directory


def _create_temporary_directory(name: str, error: OSError) -> Path:
    root = get_cache_root()
    if root not in _temporary_roots:
        logging.getLogger(__name__).warning(
            "warning: the cache %s cannot be used (%s), so this run uses a temporary one. "
            "Set SURGERY_CACHE to a writable directory.",
            root,
            error.strerror or error,
        )
        _temporary_roots[root] = Path(tempfile.mkdtemp(prefix="surgery-cache-"))
        atexit.register(shutil.rmtree, _temporary_roots[root], ignore_errors=True)
    directory = _temporary_roots[root] / name
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def get_cached_directory(name: str, key: str, write: Callable[[Path], object]) -> Path:
    """Return the directory `key` in the cache `name`. Call `write` on it if it is absent or was modified."""
    try:
        return _ensure_entry(get_cache_directory(name) / key, write)
    except OSError as error:
        return _ensure_entry(_create_temporary_directory(name, error) / key, write)


def _ensure_entry(directory: Path, write: Callable[[Path], object]) -> Path:
    checksum = Path(f"{directory}.sha256")
    with FileLock(f"{directory}.lock", mode=0o600):
        is_present = directory.is_dir() and checksum.is_file()
        if not (is_present and checksum.read_bytes() == compute_tree_digest(directory).encode()):
            if directory.is_symlink():
                directory.unlink()
            shutil.rmtree(directory, ignore_errors=True)
            write(directory)
            set_modes(directory, private=True)
            with write_atomically(checksum, private=True) as staging_path:
                staging_path.write_bytes(compute_tree_digest(directory).encode())
    return directory
