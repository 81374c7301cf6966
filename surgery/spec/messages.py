"""Convert pydantic's validation errors to messages that name a file, line and field."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from surgery.methods.base import MethodConfig
from surgery.methods.registry import get_method
from surgery.spec.origin import Key, Origin
from surgery.utils.errors import suggest_choice


def format_errors(error: ValidationError, root: type[BaseModel], content: object, origin: Origin) -> str:
    """Return one line for each invalid field. `error` comes from validating `content` as `root`."""
    causes: dict[Key, str] = {}
    # A misspelt key is the likely cause of a missing one, so it comes first.
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
        key, section = _resolve_location(detail["loc"], root, content)
        if detail["type"] == "too_short" and any(other_key[: len(key)] == key for other_key in causes):
            continue
        if detail["type"] == "missing" and any(f"mean '{key[-1]}'" in cause for cause in causes.values()):
            continue
        causes.setdefault(key, _describe_cause(detail, key, section))
    return "\n".join(f"{origin.describe_key(key)}: {cause}" for key, cause in causes.items())


def _find_section_class(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_section_class, get_args(annotation))), None)


def _resolve_location(location: Key, root: type[BaseModel], content: Any) -> tuple[Key, type[BaseModel]]:
    """Return `location` without the names of union branches, and the class of the section that holds it."""
    key: list[str | int] = []
    section = root
    child_section: type[BaseModel] | None = root
    for depth, part in enumerate(location):
        if child_section is MethodConfig and isinstance(part, str) and part != "method":
            edits = content["edits"]
            if isinstance(edits, Sequence) and isinstance(edit := edits[int(location[1])], Mapping):
                child_section = get_method(edit["method"]).config_class
        if child_section is not None and isinstance(part, str):
            key.append(part)
            section, field = child_section, child_section.model_fields.get(part)
            child_section = _find_section_class(field.annotation) if field else None
        elif isinstance(part, int) or (depth == 1 and location[0] == "require"):
            key.append(part)
    return tuple(key), section


def _describe_cause(detail: ErrorDetails, key: Key, section: type[BaseModel]) -> str:
    context = detail.get("ctx", {})
    match detail["type"]:
        case "extra_forbidden":
            return f"unknown key: {suggest_choice(key[-1], section.model_fields)}"
        case "missing":
            return "this field is required"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            return f"'{detail['input']}' is not allowed: {suggest_choice(detail['input'], choices)}"
        case "value_error":
            return str(context["error"])
        case "model_type" | "model_attributes_type" | "dict_type":
            return "expected a mapping of keys to values"
        case "tuple_type":
            return "expected a list"
        case "too_short":
            return "the list is empty"
    return detail["msg"].replace("Input should", "should")
