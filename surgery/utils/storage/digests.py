"""SHA-256 digests of values, files and directories."""

import hashlib
import json
from pathlib import Path


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_tree_digest(path: Path) -> str:
    """Return the digest of the file `path`, or of all files beneath the directory `path`."""
    if not path.is_dir():
        return compute_file_digest(path)
    files = [file for file in sorted(path.rglob("*")) if file.is_file()]
    return compute_digest([(str(file.relative_to(path)), compute_file_digest(file)) for file in files])
