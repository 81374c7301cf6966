"""The cache directory, atomic writes and content digests."""

from surgery.utils.storage.cache import (
    CACHES,
    find_cache_directory,
    get_cache_directory,
    get_cache_root,
    get_cached_directory,
)
from surgery.utils.storage.digests import compute_digest, compute_file_digest, compute_tree_digest
from surgery.utils.storage.writing import (
    DESKTOP_METADATA_NAMES,
    STAGING_PREFIX,
    WriteError,
    convert_write_errors,
    set_modes,
    write_atomically,
    write_json,
)

__all__ = [
    "CACHES",
    "DESKTOP_METADATA_NAMES",
    "STAGING_PREFIX",
    "WriteError",
    "compute_digest",
    "compute_file_digest",
    "compute_tree_digest",
    "convert_write_errors",
    "find_cache_directory",
    "get_cache_directory",
    "get_cache_root",
    "get_cached_directory",
    "set_modes",
    "write_atomically",
    "write_json",
]
