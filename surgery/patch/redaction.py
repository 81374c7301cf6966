"""The allow-list of spec values that may enter a report, a patch or an export."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from surgery.datasets.builtin import BUILT_IN
from surgery.models.source import ModelSource
from surgery.utils.fields import REDACTED, Section, is_local_path

# `Class.field`, which covers subclasses. Numbers, booleans, enumerated choices and defaults are public by
# type. Every other value is redacted unless its field is listed here.
PUBLIC_FIELDS = {
    "Entities.labels",
    "InstructionConfig.text",
    "MethodConfig.layers",
    "MethodConfig.refusals",
    "ModelSource.device",
    "ModelSource.family",
    "ModelSource.image_processor",
    "Spec.require",
}
HUB_ID_FIELDS = {"Entities.tagger", "ModelSource.id"}
BUILT_IN_SET_FIELDS = {"Evaluation.questions", "MethodConfig.data"}


def redact_section(section: Section, exclude: set[str] | None = None) -> dict[str, Any]:
    """Return the JSON form of `section`, with `REDACTED` for each value that is not on the allow-list."""
    content = section.model_dump(mode="json", exclude=exclude)
    return {
        name: value if _is_public_field(section, name) else _redact_field(section, name, value)
        for name, value in content.items()
    }


def redact_source(source: ModelSource) -> ModelSource:
    return ModelSource.model_validate(redact_section(source))


def get_hub_id(source: ModelSource) -> str | None:
    """Return None for a local model, whose name is private."""
    return None if is_local_path(source.id) else source.id


def _is_public_field(section: Section, name: str) -> bool:
    value, keys = getattr(section, name), {f"{base.__name__}.{name}" for base in type(section).__mro__}
    if value == type(section).model_fields[name].default or keys & PUBLIC_FIELDS:
        return True
    if keys & HUB_ID_FIELDS:
        return not is_local_path(value)
    if keys & BUILT_IN_SET_FIELDS:
        return value in BUILT_IN
    return isinstance(section, ModelSource) and name == "revision" and get_hub_id(section) is not None


def _redact_field(section: Section, name: str, content: Any) -> Any:
    choices = set(_list_choices(type(section).model_fields[name].annotation))

    def redact_value(value: object, json_value: Any) -> Any:
        if isinstance(value, Section):
            return redact_section(value)
        if isinstance(value, tuple | list):
            return list(map(redact_value, value, json_value, strict=True))
        is_choice = isinstance(value, str) and value in choices
        return json_value if value is None or isinstance(value, int | float) or is_choice else REDACTED

    return redact_value(getattr(section, name), content)


def _list_choices(annotation: Any) -> Iterator[object]:
    """Yield the values of every `Literal` in `annotation`."""
    annotation = getattr(annotation, "__value__", annotation)  # The target of a `type` alias.
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        yield from (choice for argument in get_args(annotation) for choice in _list_choices(argument))
