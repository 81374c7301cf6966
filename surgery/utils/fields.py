"""Base classes and field types for specs and stored files."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar, Union

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

REDACTED = "<private>"
"""Replaces a private value in a report or patch. It is neither a valid Hub id nor resolved as a path."""

_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/[\w.-]{1,96})?", re.ASCII)

Value = TypeVar("Value")
# With `type`, the JSON schema would name a definition after each use.
Auto = Union[Value, Literal["auto"]]  # noqa: UP007


class Section(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class StoredSection(Section):
    """Part of a file format. Each field's alias is its stored name, so a rename cannot change the format."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def resolve_spec_path(path: str, info: ValidationInfo) -> Path:
    """Resolve `path` against the spec's directory, or the working directory for a spec built in code."""
    if path == REDACTED:
        return Path(path)
    directory: Path = (info.context or {}).get("directory", Path())
    return (directory / Path(path).expanduser()).absolute()


def resolve_model_id(name: str, info: ValidationInfo) -> str:
    """Return `name` if it is a Hub id and not a local directory, and otherwise its absolute path."""
    directory = resolve_spec_path(name, info)
    is_hub_id = _HUB_ID.fullmatch(name) and not directory.is_dir()
    return name if is_hub_id else str(directory)


def is_local_path(name: str) -> bool:
    """Whether `name`, a result of `resolve_model_id`, is a path or a placeholder rather than a Hub id."""
    return not _HUB_ID.fullmatch(name)


File = Annotated[
    str, Field(min_length=1), AfterValidator(lambda name, info: str(resolve_spec_path(name, info)))
]
