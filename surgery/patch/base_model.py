"""The transformers model inside torch.compile and peft wrappers, and its unedited parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from surgery.utils.errors import InputError


def unwrap_model(model: Any) -> list[Any]:
    """Return the transformers model, followed by its `PeftModel` if it has one."""
    model = getattr(model, "_orig_mod", model)
    if not isinstance(model, nn.Module) or not hasattr(model, "config"):
        raise InputError(f"{type(model).__name__} is not a transformers model")
    peft_model: Any = model
    if not hasattr(peft_model, "get_base_model"):
        return [model]
    if peft_model.active_peft_config.is_prompt_learning:
        raise InputError(
            "this model has a peft prompt-learning adapter, which hides input_ids from the patch"
        )
    return [*unwrap_model(peft_model.get_base_model()), model]


def has_peft_adapter(model: Any) -> bool:
    return any(hasattr(module, "base_layer") for module in model.modules())


def locate_parameter(model: Any, name: str) -> tuple[Any, str]:
    """Return the module that owns a parameter, under any peft layer, and the attribute's name."""
    path, _, attribute = name.rpartition(".")
    module = model.get_submodule(path)
    return module.get_base_layer() if hasattr(module, "base_layer") else module, attribute


class BaseModelView:
    """The part of a model that `PatchContents.check` reads, without attached patches or peft adapters."""

    def __init__(self, model: Any, replaced_parameters: Mapping[str, nn.Parameter]) -> None:
        self.config = model.config
        self._parameters: dict[str, nn.Parameter] = {}
        adapted_prefixes = tuple(
            f"{path}." for path, module in model.named_modules() if hasattr(module, "base_layer")
        )
        for name, parameter in model.named_parameters(remove_duplicate=False):
            if ".original_module." in name or ".token_adapter." in name:
                raise InputError(
                    f"this model's peft adapter replaces a module that the patch was fitted with ({name}): "
                    "call `patch.merge_into` on the base model, and then load the adapter"
                )
            if ".base_layer." in name or not name.startswith(adapted_prefixes):
                self._parameters[name.replace(".base_layer.", ".")] = parameter
        self._parameters |= replaced_parameters

    def named_parameters(self, remove_duplicate: bool = False) -> Iterable[tuple[str, nn.Parameter]]:
        return self._parameters.items()
