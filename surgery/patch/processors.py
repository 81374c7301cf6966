"""A patch's changes to a processor or tokenizer: the chat template and the image processor's settings."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from surgery.models.chat import add_instruction_to_template
from surgery.patch.contents import PatchContents
from surgery.utils.errors import InputError


@dataclass
class _PatchedProcessor:
    original_attributes: dict[str, Any]
    patches: dict[object, PatchContents]


_patched_processors: dict[int, _PatchedProcessor] = {}
_lock = threading.Lock()


def is_patched(processor: Any) -> bool:
    return id(processor) in _patched_processors


def get_attributes(processor: Any) -> dict[str, Any]:
    names = "chat_template", "image_processor"
    return {name: getattr(processor, name) for name in names if hasattr(processor, name)}


def set_attributes(processor: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(processor, name, value)


def edit_attributes(attributes: dict[str, Any], patches: Sequence[PatchContents]) -> dict[str, Any]:
    """Return the values of `attributes` under `patches`. The arguments are not changed."""
    edited: dict[str, Any] = dict(attributes)
    settings: dict[str, Any] = {}
    for patch in patches:
        if patch.instruction:
            if not isinstance(template := edited.get("chat_template"), str):
                raise InputError(
                    "the patch has an instruction: pass the processor or tokenizer with its template"
                )
            if not template.startswith(add_instruction_to_template("", patch.instruction)):
                edited["chat_template"] = add_instruction_to_template(template, patch.instruction)
        if patch.source.image_processor and "image_processor" in edited:
            for name, value in patch.source.image_processor.items():
                if settings.setdefault(name, value) != value:
                    raise InputError(
                        f"the patch needs the image processor's {name}={value!r}, "
                        f"and an attached patch needs {settings[name]!r}"
                    )
            edited["image_processor"] = patch.source.configure_image_processor(edited["image_processor"])
    return edited


def attach_to_processor(patch: PatchContents, processor: Any) -> Callable[[], None]:
    """Return the function that detaches `patch`. Patches detach in any order."""
    if not patch.instruction and not patch.source.image_processor:
        return lambda: None
    key = object()
    with _lock:
        state = _patched_processors.get(id(processor)) or _PatchedProcessor(get_attributes(processor), {})
        set_attributes(
            processor, edit_attributes(state.original_attributes, [*state.patches.values(), patch])
        )
        state.patches[key] = patch
        _patched_processors[id(processor)] = state

    def detach() -> None:
        with _lock:
            del state.patches[key]
            set_attributes(
                processor, edit_attributes(state.original_attributes, list(state.patches.values()))
            )
            if not state.patches:
                del _patched_processors[id(processor)]

    return detach
