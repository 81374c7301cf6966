"""Size-limited tensor stores: a persistent cache, and a temporary store that spills to disk."""

import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from surgery.utils.storage import get_cache_directory, write_atomically

Tensors = dict[str, Tensor]
DISK_LIMIT = 8 * 2**30
MEMORY_LIMIT = 2**30
_CHECKSUM = "checksum"


def _serialize_tensors(tensors: Tensors) -> bytes:
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def _compute_checksum(tensors: Tensors) -> Tensor:
    return torch.tensor(zlib.crc32(_serialize_tensors(tensors)))


def _count_bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


class DiskCache:
    """Entries by content key. The least recently used are evicted above `limit` bytes.

    Entries that cannot be written stay in memory, up to `MEMORY_LIMIT` bytes.
    """

    def __init__(self, name: str, limit: int = DISK_LIMIT) -> None:
        self._name, self._limit, self._size = name, limit, 0
        self._memory_entries: dict[str, Tensors] = {}
        with suppress(OSError):
            self._size = sum(size for _, size, _ in self._list_entries())

    def get(self, key: str, compute: Callable[[], Tensors]) -> Tensors:
        if key in self._memory_entries:
            return self._memory_entries[key]
        # An absent or damaged entry is computed.
        with suppress(OSError, SafetensorError, KeyError, RuntimeError):
            os.utime(path := self._get_path(key))
            tensors = load(path.read_bytes())
            if torch.equal(tensors.pop(_CHECKSUM, torch.tensor(-1)), _compute_checksum(tensors)):
                return tensors
        tensors = compute()
        try:
            with write_atomically(self._get_path(key), private=True) as staging_path:
                self._size += staging_path.write_bytes(
                    _serialize_tensors(tensors | {_CHECKSUM: _compute_checksum(tensors)})
                )
            if self._size > self._limit:
                self._evict()
        except OSError:
            if sum(map(_count_bytes, (tensors, *self._memory_entries.values()))) <= MEMORY_LIMIT:
                self._memory_entries[key] = {name: tensor.cpu() for name, tensor in tensors.items()}
        return tensors

    def _get_path(self, key: str) -> Path:
        # Resolved on every use, since the cache may be deleted during a run.
        return get_cache_directory(self._name) / f"{key}.safetensors"

    def _list_entries(self) -> list[tuple[float, int, Path]]:
        entries = []
        for path in get_cache_directory(self._name).glob("*.safetensors"):
            with suppress(FileNotFoundError):  # Another run may be evicting too.
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        return entries

    def _evict(self) -> None:
        entries = sorted(self._list_entries(), reverse=True)
        self._size = sum(size for _, size, _ in entries)
        # Evict to below the limit, so that the directory is not listed again for every new entry.
        while self._size > 0.9 * self._limit:
            _, size, path = entries.pop()
            path.unlink(missing_ok=True)
            self._size -= size


class TensorOffloadStore:
    """Holds up to `limit` bytes of tensors in memory, and the rest in a temporary file if it is writable."""

    def __init__(self, limit: int) -> None:
        self._free_bytes = limit
        self._file: IO[bytes] | None = None

    def reserve(self, size: int) -> bool:
        """Reserve `size` bytes of the memory budget. Return False if fewer are free."""
        if fits := size <= self._free_bytes:
            self._free_bytes -= size
        return fits

    def put(self, tensors: Tensors) -> Callable[[], Tensors]:
        """Store `tensors`. Return a function that loads them on their original devices."""
        if self.reserve(_count_bytes(tensors)):
            return lambda: tensors
        try:
            start, length = self._append(_serialize_tensors(tensors))
        except OSError:
            return lambda: tensors
        devices = {name: tensor.device for name, tensor in tensors.items()}

        def load_tensors() -> Tensors:
            with self._open_buffered() as file:
                file.seek(start)
                return {name: tensor.to(devices[name]) for name, tensor in load(file.read(length)).items()}

        return load_tensors

    def _append(self, data: bytes) -> tuple[int, int]:
        """Return the offset and length of `data` in the file."""
        with self._open_buffered() as file:
            return file.seek(0, os.SEEK_END), file.write(data)

    def _open_buffered(self) -> IO[bytes]:
        """Open a new buffer for each operation, because one that failed to flush would fail later reads."""
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, dir=get_cache_directory("scratch"))  # noqa: SIM115
        return open(self._file.fileno(), "r+b", closefd=False)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()
