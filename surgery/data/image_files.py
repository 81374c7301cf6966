"""The image of a table row: a file that it names, or bytes embedded in it."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from surgery.data.images import read_image
from surgery.data.rows import Row, convert_cell
from surgery.utils.errors import InputError, prefix_error_location, quote_value
from surgery.utils.storage import compute_file_digest, get_cache_directory, write_atomically

_URL = re.compile(r"data:|[a-z][a-z\d+.-]+://", re.IGNORECASE)


@dataclass(frozen=True)
class ImageFile:
    path: Path
    digest: str

    @classmethod
    def open(cls, path: Path) -> ImageFile:
        """Decode the whole file, so that a truncated one is rejected before training."""
        read_image(path)
        return cls(path, compute_file_digest(path))


class ImageLoader:
    """Opens the images of one table. It decodes each file once."""

    def __init__(self, base_directory: Path) -> None:
        self._base_directory, self._open = base_directory, cache(ImageFile.open)

    def load(self, column: str, source: object) -> ImageFile | None:
        """Open `source`: a path, bytes or a `datasets.Image` record. Return None if it is empty."""
        if isinstance(source, dict) and source.keys() <= {"bytes", "path"}:
            if isinstance(source.get("bytes"), str):
                raise InputError(
                    f"'{column}' has its bytes as text: save the table as Parquet, or give a path"
                )
            source = source.get("bytes") or source.get("path")
        if isinstance(source, bytes) and source:
            with prefix_error_location(f"embedded '{column}'"):
                return self._open(_cache_embedded_image(source))
        if not (name := Row("", {column: convert_cell(source)}).get_optional_text(column)):
            return None
        if _URL.match(name):
            raise InputError(f"'{column}' must be a file path, not the URL {quote_value(name)}")
        path = Path(name.replace("\\", "/"))
        return self._open(path.expanduser() if path.parts[:1] == ("~",) else self._base_directory / path)


def _cache_embedded_image(content: bytes) -> Path:
    content_digest = hashlib.sha256(content).hexdigest()
    path = get_cache_directory("data") / f"image-{content_digest}"
    if not path.is_file() or compute_file_digest(path) != content_digest:
        with write_atomically(path, private=True) as temporary_path:
            temporary_path.write_bytes(content)
    return path
