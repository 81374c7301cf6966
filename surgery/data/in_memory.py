"""Tables that are passed as Python objects: a list of dicts or a `datasets.Dataset`."""

import hashlib
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic_core import core_schema

from surgery.data.rows import Row, create_row
from surgery.utils.errors import InputError, prefix_error_location

SERIALIZED_VALUE = "<in memory>"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


@dataclass(frozen=True)
class InMemoryTable:
    """A copy of the caller's rows. It is accepted wherever a table's `Path` is, and compared by `digest`."""

    digest: str
    rows: tuple[Row, ...] = field(compare=False, repr=False)
    parent: Path = field(compare=False, repr=False)
    """The directory that relative image paths start from, as `Path.parent` is for a file."""

    @classmethod
    def from_object(cls, value: Any) -> Self:
        """Copy a list of dicts or a `datasets.Dataset`. Raise InputError for any other `value`."""
        if isinstance(value, cls):
            return value
        if _is_dataset(value):
            value = _iterate_dataset(value)
        elif not isinstance(value, list | tuple):
            raise InputError(f"expected a list of dicts or a datasets.Dataset, not {type(value).__name__}")
        rows = tuple(_convert_record(f"rows[{index}]", record) for index, record in enumerate(value))
        digest = hashlib.sha256()
        for row in rows:
            digest.update(ascii(row.cells).encode())
        return cls(digest.hexdigest(), rows, Path.cwd())

    def __str__(self) -> str:
        return "rows"

    @classmethod
    def __get_pydantic_core_schema__(cls, source_type: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_before_validator_function(
            cls._validate_field,
            core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(cls._serialize_field),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "object"}}

    @classmethod
    def _validate_field(cls, value: object) -> Self:
        try:
            return cls.from_object(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    @classmethod
    def _serialize_field(cls, value: object) -> object:
        # In a union, pydantic also passes the other members' values to this serializer.
        return SERIALIZED_VALUE if isinstance(value, cls) else value


type TableSource = Path | InMemoryTable


def convert_value(value: Any) -> Any:
    """Deep-copy `value` into the types that a file reader returns. A PIL image becomes embedded bytes."""
    if value is None or isinstance(value, str | bytes | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {str(key): convert_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_value(item) for item in value]
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "getexif"):
        return _encode_image(value)
    if hasattr(value, "tolist"):  # A NumPy scalar or array, or a tensor.
        return convert_value(value.tolist())
    return str(value)


def _convert_record(location: str, record: object) -> Row:
    with prefix_error_location(location):
        if not isinstance(record, Mapping):
            raise InputError(f"expected a dict with one key for each column, not {type(record).__name__}")
        cells = convert_value(record)
    return create_row(location, cells.items())


def _encode_image(image: Any) -> bytes:
    """Encode a PIL image losslessly, with its EXIF orientation applied."""
    from PIL import ImageOps  # Imported on use, since specs must load quickly.

    buffer = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        assert upright is not None
        upright.save(buffer, "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=1)
    except (OSError, ValueError) as error:
        raise InputError(f"a PIL image cannot be read: {error}") from None
    return buffer.getvalue()


def _is_dataset(value: object) -> bool:
    """`datasets` is optional, so its class is recognized by its attributes."""
    return all(hasattr(value, name) for name in ("features", "with_format", "__len__"))


def _iterate_dataset(dataset: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the rows with label names for `ClassLabel` indices, and with images left encoded."""
    if dataset.format["type"] == "custom":  # `with_transform` defines the rows.
        yield from dataset
        return
    dataset = dataset.with_format(None)  # A copy.
    features = dataset.info.features
    features.update({name: _disable_image_decoding(feature) for name, feature in features.items()})
    labels = {
        name: dict(enumerate(feature.names))
        for name, feature in features.items()
        if hasattr(feature, "names")
    }
    for record in dataset:
        yield record | {name: names.get(record[name]) for name, names in labels.items()}


def _disable_image_decoding(feature: Any) -> Any:
    if isinstance(feature, dict):
        return {name: _disable_image_decoding(child) for name, child in feature.items()}
    if not is_dataclass(feature) or isinstance(feature, type):
        return feature
    if hasattr(feature, "feature"):
        return replace(feature, feature=_disable_image_decoding(feature.feature))
    return replace(feature, decode=False) if type(feature).__name__ == "Image" else feature
