"""The output directory. It is published atomically, and a previous result is kept until then."""

import errno
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from surgery.pipeline.result_files import (
    find_foreign_files,
    find_foreign_staged_files,
    is_result,
    record_files,
    remove_result,
)
from surgery.utils.errors import InputError
from surgery.utils.storage import WriteError, convert_write_errors, set_modes

_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}
_MAX_LISTED_FILES = 10


class OutputDirectory:
    def __init__(self, directory: Path, force: bool) -> None:
        self.directory, self._force = directory.expanduser().resolve(), force
        if not self.directory.name:
            raise InputError(f"{self.directory} cannot be an output directory")
        self.staging_directory = self._get_sibling(".{}.partial")
        self._backup_directory = self._get_sibling(".{}.earlier")

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Lock the output directory, recover from a killed run, and raise if it cannot be replaced."""
        with self._hold_lock():
            self._recover()
            self._check_replaceable()
            try:
                yield
            except OSError as error:
                if not isinstance(error, WriteError) and error.errno not in _DISK_ERRORS:
                    raise
                with convert_write_errors(self.directory, self.staging_directory):
                    raise
            finally:
                shutil.rmtree(self.staging_directory, ignore_errors=True)
                with suppress(InputError, OSError):  # The next run reports what could not be removed.
                    self._recover()

    def check_no_overlap(self, inputs: Iterable[Path]) -> None:
        for path in map(Path.resolve, inputs):
            for directory in (self.directory, self.staging_directory):
                if path.is_relative_to(directory) or directory.is_relative_to(path):
                    raise InputError(
                        f"the output directory {directory} overlaps {path}, which this job reads"
                    )

    def create_staging_directory(self) -> None:
        self.staging_directory.mkdir()

    def publish(self, passed: bool) -> Path:
        """Rename the staging directory, and return its path. A rejected result replaces no checkpoint."""
        set_modes(self.staging_directory)
        record_files(self.staging_directory, sorted(self.staging_directory.rglob("*")))
        if not passed and (self.directory / "model").exists():
            return self.staging_directory.rename(self._find_unused_sibling("{}.rejected"))
        try:
            self._check_replaceable()
        except InputError as error:  # The directory changed during the run.
            destination = self.staging_directory.rename(
                self._find_unused_sibling("{}.new" if passed else "{}.rejected")
            )
            raise InputError(f"{error}\nThe new result is in {destination}") from None
        if self.directory.exists():
            self.directory.rename(self._backup_directory)
        return self.staging_directory.rename(self.directory)

    @contextmanager
    def _hold_lock(self) -> Iterator[None]:
        """The lock is beside the output, since runs with different caches must exclude each other too."""
        path = self._get_sibling(".{}.surgery-lock")
        lock = FileLock(path)
        with ExitStack() as stack:
            try:
                for parent in reversed(path.parents):
                    if not parent.exists():
                        parent.mkdir(exist_ok=True)
                        stack.callback(_remove_if_empty, parent)
                lock.acquire(blocking=False)
            except Timeout:
                raise InputError(f"another run is writing to {self.directory}") from None
            except OSError as error:
                raise InputError(f"{self.directory} cannot be written: {error.strerror}") from None
            try:
                yield
            finally:
                # Unlinked while held, so that no other run can lock the old inode. Windows refuses this.
                with suppress(OSError):
                    path.unlink()
                lock.release()

    def _check_replaceable(self) -> None:
        if not self.directory.exists():
            return
        if not self.directory.is_dir():
            raise InputError(f"{self.directory} already exists, and is not a directory")
        if names := find_foreign_files(self.directory):
            raise InputError(
                f"{self.directory} already exists, and holds {_format_names(names)}, which surgery did not "
                "write or which changed since: move these, or choose a new directory. "
                "--force replaces an earlier result and nothing else"
            )
        if not self._force:
            raise InputError(
                f"{self.directory} already exists: choose a new directory, or replace it with --force"
            )

    def _recover(self) -> None:
        """Restore or delete the backup that `publish` made, and delete a stale staging directory."""
        if is_result(self._backup_directory) and not self.directory.exists():
            self._backup_directory.rename(self.directory)
        for path, find_foreign, remove in (
            (self._backup_directory, find_foreign_files, remove_result),
            (self.staging_directory, find_foreign_staged_files, shutil.rmtree),
        ):
            if not path.exists(follow_symlinks=False):
                continue
            if not path.is_dir(follow_symlinks=False):
                raise InputError(f"{path} is needed as a temporary directory: move it")
            if names := find_foreign(path):
                raise InputError(
                    f"{path} is needed as a temporary directory, and holds {_format_names(names)}, "
                    "which surgery did not write: move or delete it"
                )
            remove(path)

    def _get_sibling(self, pattern: str) -> Path:
        return self.directory.with_name(pattern.format(self.directory.name))

    def _find_unused_sibling(self, pattern: str) -> Path:
        patterns = chain([pattern], (f"{pattern}-{number}" for number in count(2)))
        return next(
            path for path in map(self._get_sibling, patterns) if not path.exists(follow_symlinks=False)
        )


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_FILES
    return ", ".join(names[:_MAX_LISTED_FILES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
