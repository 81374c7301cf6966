"""Parse `--set` and `--vary` options, and apply them to a spec's unvalidated content."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from surgery.methods.registry import get_method
from surgery.spec.origin import Key, Origin
from surgery.spec.schema import expand_require
from surgery.spec.yaml_file import parse_yaml
from surgery.utils.errors import InputError, prefix_error_location

Change = tuple[str, Any]
"""A field's dotted name, as for `--set`, and its value."""

_SPEC_PATH_KEYS = {
    ("model",),
    ("model", "id"),
    ("model", "parts", "vision"),
    ("model", "parts", "projection"),
    ("calibration",),
    ("evaluate", "questions"),
}


@dataclass(frozen=True)
class _OptionValue:
    """A value from the command line. As a path, it is relative to the working directory."""

    value: Any


def parse_vary_option(option: str) -> list[tuple[str, Change]]:
    """Return a label and a change for each value of `KEY=A,B,C`."""
    with prefix_error_location(f"--vary {option}"):
        name, text = _split_option(option)
        values, _ = parse_yaml(f"[{text}]", "the list of values")
        if not isinstance(values, list) or not values:
            raise InputError("give some values, as in edits.0.layers=5,7,[5,7]")
    return [(f"{_parse_key(name)[-1]}={value}", (name, _OptionValue(value))) for value in values]


def apply_overrides(
    content: dict[str, Any], origin: Origin, changes: Sequence[Change], overrides: Sequence[str]
) -> None:
    """Apply `changes` and then the `KEY=VALUE` strings of `overrides` to `content`, in place."""
    for name, value in changes:
        with prefix_error_location(f"{origin.describe_key(())}: {name}"):
            _set_value(content, _parse_key(name), deepcopy(value))
    for override in overrides:
        with prefix_error_location(f"--set {override}"):
            name, text = _split_option(override)
            key = _parse_key(name)
            # YAML would read the > of a bound as the start of a block scalar.
            is_bound = key[0] == "require" and len(key) == 2
            _set_value(content, key, _OptionValue(text if is_bound else parse_yaml(text, "the value")[0]))
            origin.record_override(key)


def unpack_value(value: Any) -> Any:
    """Return a mutable, shallow copy of a section or container. Tensors and tables are not copied."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        names = [name for name in fields if name in value.model_fields_set or name == "method"]
        return {fields[name].alias or name: getattr(value, name) for name in names}
    if isinstance(value, tuple | list):
        return list(value)
    return dict(value) if isinstance(value, dict) else value


def _split_option(option: str) -> tuple[str, str]:
    name, separator, text = option.partition("=")
    if not separator or not name.strip():
        raise InputError("write KEY=VALUE, as in edits.0.layers=11")
    return name.strip(), text.strip()


def _parse_key(name: str) -> Key:
    # A metric's name can contain a dot.
    parts = name.split(".", 1 if name.startswith("require.") else -1)
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def _set_value(content: dict[str, Any], key: Key, value: Any) -> None:
    if key[0] == "model" and len(key) > 1 and isinstance(content.get("model"), str):
        content["model"] = {"id": content["model"]}
    if key[0] == "require" and "require" in content:
        content["require"] = expand_require(content["require"])
    parent: Any = content
    for depth, part in enumerate(key):
        is_list_item = isinstance(parent, list) and isinstance(part, int) and part < len(parent)
        if not is_list_item and not isinstance(parent, dict):
            raise InputError(f"{'.'.join(map(str, key[:depth]))} has no item '{part}'")
        if depth < len(key) - 1:
            parent[part] = unpack_value(parent[part] if is_list_item else parent.get(part, {}))
            parent = parent[part]
    if isinstance(value, _OptionValue):
        value = value.value
        # A shell completes paths from the working directory, not the spec's.
        if isinstance(value, str) and _is_path_field(key, parent) and Path(value).exists():
            value = str(Path(value).absolute())
    parent[key[-1]] = value


def _is_path_field(key: Key, section: dict[str, Any]) -> bool:
    match key:
        case ("edits", int(), str(name)):
            try:
                return name in get_method(str(section.get("method"))).config_class.get_path_fields()
            except InputError:
                return False  # Validation reports the method, with its line.
    return key in _SPEC_PATH_KEYS or key[-2:] == ("entities", "tagger")
