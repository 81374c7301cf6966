"""Atomic writes, their errors, and file modes."""

import json
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from surgery.utils.errors import SurgeryError

STAGING_PREFIX = ".partial-"
DESKTOP_METADATA_NAMES = {".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"}


class WriteError(SurgeryError, OSError):
    """A file or directory could not be written, as on a full disk."""


@contextmanager
def convert_write_errors(destination: Path, staging_path: Path | None = None) -> Iterator[None]:
    """Convert I/O errors to a `WriteError` that names `destination` instead of `staging_path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        is_converted = isinstance(error, WriteError)
        message = str(error) if is_converted else f"{destination} cannot be written: {error}"
        raise WriteError(message.replace(str(staging_path or destination), str(destination))) from error


@contextmanager
def write_atomically(destination: Path, private: bool = False) -> Iterator[Path]:
    """Yield a path for a new file or directory, which is renamed to `destination` if the block succeeds.

    The result has the umask's mode, or is owner-only if `private` is true.
    """
    with convert_write_errors(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        staging_directory = tempfile.TemporaryDirectory(dir=destination.parent, prefix=STAGING_PREFIX)
    staging_path = Path(staging_directory.name) / "draft"
    with staging_directory, convert_write_errors(destination, staging_path):
        yield staging_path
        set_modes(staging_path, private)
        staging_path.replace(destination)


def set_modes(root: Path, private: bool = False) -> None:
    """Give `root` and everything beneath it the umask's mode, or an owner-only mode if `private` is true.

    safetensors creates its files with mode 0600, whatever the umask.
    """
    # Probes give the modes without `os.umask`, which is not thread-safe and ignores default ACLs.
    with tempfile.TemporaryDirectory(
        dir=root if root.is_dir() else root.parent, prefix=STAGING_PREFIX
    ) as probes:
        Path(probes, "file").touch(0o600 if private else 0o666)
        Path(probes, "directory").mkdir(0o700 if private else 0o777)
        file_mode, directory_mode = (_get_mode(Path(probes, name)) for name in ("file", "directory"))
    for path in (root, *root.rglob("*")):
        mode = directory_mode if path.is_dir() else file_mode
        if not path.is_symlink() and _get_mode(path) != mode:  # File systems without modes refuse chmod.
            path.chmod(mode)


def _get_mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
