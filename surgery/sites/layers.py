"""The layer grammar: `6`, `[5, 7]`, `15-25` or `all`."""

import re
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator

from surgery.utils.errors import InputError

MAX_LAYER = 9999
_LAYER_RANGE = re.compile(r"(\d+)(?:\s*(-|–|—|\.\.|:)\s*(\d+))?")
_SYNTAX_HINT = "write a layer (6), a list ([5, 7]), a range (15-25) or all; layers count from 0"


class LayerError(InputError):
    """A layer index is out of range for the model."""


def parse_layers(value: object) -> tuple[int, ...] | Literal["all"]:
    if isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    parts = value if isinstance(value, list | tuple | range) else str(value).split(",")
    layers = {layer for part in parts for layer in _parse_range(str(part).strip())}
    if not layers:
        raise ValueError(f"no layer is named: {_SYNTAX_HINT}")
    return tuple(sorted(layers))


def _parse_range(text: str) -> range:
    match = _LAYER_RANGE.fullmatch(text)
    if not match:
        raise ValueError(f"'{text}' is not a layer: {_SYNTAX_HINT}")
    first, last = int(match[1]), int(match[3] or match[1])
    if match[2] == ":" or first > last:
        raise ValueError(
            f"'{text}' is not a range: write {min(first, last)}-{max(first, last)}, which includes both ends"
        )
    if last > MAX_LAYER:
        raise ValueError(f"layer {last} exceeds the maximum of {MAX_LAYER}")
    return range(first, last + 1)


def _parse_layers_or_auto(value: object) -> tuple[int, ...] | Literal["all", "auto"]:
    return "auto" if str(value).strip().lower() == "auto" else parse_layers(value)


_INPUT_TYPE = int | str | list[int | str]
Layers = Annotated[
    tuple[int, ...] | Literal["all"],
    PlainValidator(parse_layers, json_schema_input_type=_INPUT_TYPE),
    PlainSerializer(lambda layers: layers),
]
LayersOrAuto = Annotated[
    tuple[int, ...] | Literal["all", "auto"],
    PlainValidator(_parse_layers_or_auto, json_schema_input_type=_INPUT_TYPE),
    PlainSerializer(lambda layers: layers),
]
GROUPS = ("embedding", "lower", "middle", "upper", "head")


def parse_groups(value: object) -> tuple[int | str, ...]:
    """Parse a list of layers and names from `GROUPS`."""
    parts = value if isinstance(value, list | tuple | range) else str(value).split(",")
    words = [str(part).strip().lower() for part in parts]
    group_names = [word for word in (*GROUPS, "all") if word in words]
    layer_ranges = [word for word in words if word not in group_names]
    try:
        return (*group_names, *(parse_layers(layer_ranges) if layer_ranges or not group_names else ()))
    except ValueError as error:
        raise ValueError(f"{error}. The groups are {', '.join(GROUPS)}") from None


LayerGroups = Annotated[
    tuple[int | str, ...],
    PlainValidator(parse_groups, json_schema_input_type=_INPUT_TYPE),
    PlainSerializer(lambda layers: layers),
]


def resolve_groups(groups: LayerGroups, layer_count: int) -> tuple[int, ...]:
    """Return the layer indices in `groups`. "lower", "middle" and "upper" are thirds of the blocks."""
    thirds = {
        name: range(layer_count * index // 3, layer_count * (index + 1) // 3)
        for index, name in enumerate(GROUPS[1:4])
    }
    group_layers = {**thirds, "all": range(layer_count)}
    layers = {
        layer
        for group in groups
        for layer in (group_layers.get(group, ()) if isinstance(group, str) else [group])
    }
    return resolve_layers(tuple(sorted(layers)), layer_count) if layers else ()


def resolve_layers(layers: Layers, layer_count: int) -> tuple[int, ...]:
    """Return the sorted indices that `layers` names in a model with `layer_count` blocks."""
    if layers == "all":
        return tuple(range(layer_count))
    if layers[-1] >= layer_count:
        raise LayerError(
            f"layer {layers[-1]} is past the last: the model has {layer_count} layers, 0-{layer_count - 1}"
        )
    return layers
