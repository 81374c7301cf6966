"""The `cache` command: the size of the cache, and deleting its entries."""

import shutil
from contextlib import suppress

from surgery.utils.storage import CACHES, find_cache_directory


def get_cache_sizes() -> dict[str, int]:
    """Return the byte count of each cache in `CACHES`."""
    byte_counts = dict.fromkeys(CACHES, 0)
    for name in CACHES:
        directory = find_cache_directory(name)
        for path in directory.rglob("*") if directory else ():
            with suppress(FileNotFoundError):  # Another run may be evicting.
                byte_counts[name] += path.lstat().st_size * path.is_file()
    return byte_counts


def clear() -> None:
    """Delete the subdirectories that surgery created. Symbolic links are not followed."""
    for directory in filter(None, map(find_cache_directory, CACHES)):
        with suppress(FileNotFoundError):
            shutil.rmtree(directory)
