"""Running a caller's loaded model through a private copy of its modules, which shares its weights."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any

from accelerate.hooks import add_hook_to_module
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from surgery.models.families import Family
from surgery.models.info import ModelInfo
from surgery.models.minigpt4 import create_chat
from surgery.models.source import ModelSource
from surgery.models.validation import validate_family_paths
from surgery.patch.base_model import has_peft_adapter, unwrap_model
from surgery.utils.errors import InputError
from surgery.utils.fields import REDACTED

# Packs need a four-dimensional attention mask, which FlashAttention and FlexAttention do not take.
_ATTENTION_IMPLEMENTATIONS = ("sdpa", "eager")
# They reference the original modules: the state of accelerate, of attached patches and of transformers.
_UNSHARED_ATTRIBUTES = {
    "_hf_hook",
    "_old_forward",
    "_surgery_editor",
    "_compiled_call",
    "_cached_continuous_batching_manager",
}


def get_base_model(model: Any) -> Any:
    """Return the transformers model without a `torch.compile` wrapper. Raise if it is not supported."""
    model, *wrappers = unwrap_model(model)
    if wrappers or has_peft_adapter(model):
        raise InputError("model has a peft adapter: pass `model.merge_and_unload()`, or its base model")
    if not isinstance(model, PreTrainedModel) or model.get_output_embeddings() is None:
        raise InputError(
            f"model is a {type(model).__name__}, which has no language modeling head: "
            "load it with AutoModelForCausalLM or AutoModelForImageTextToText"
        )
    parameters = list(model.parameters())
    is_quantised = not all(parameter.is_floating_point() for parameter in parameters)
    if is_quantised or getattr(model.config, "quantization_config", None):
        raise InputError("model is quantised: edit its full-precision source, then quantise the result")
    if any(parameter.is_meta for parameter in parameters):
        raise InputError("model has offloaded or uninitialized parameters: load all of it into memory")
    return model


def get_model_id(model: Any) -> str:
    """Return the Hub id or directory. Without one, commands on the saved patch ask for `--model`."""
    return str(model.config.name_or_path or REDACTED)


def copy_model_info(model: Any, processor: Any, source: ModelSource) -> ModelInfo:
    """Describe copies of `model` and `processor`, so that running them cannot change the originals.

    The model's copy is frozen and in eval mode. It has the caller's hooks, but none of an attached patch.
    """
    family = source.get_family(model.config.model_type)
    _validate_processor(processor, family)
    input_grad_hook_ids = {handle.id for handle in getattr(model, "_require_grads_hooks", ())}
    model = _copy_module(model, {}, input_grad_hook_ids).eval()
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and (
            module.config._attn_implementation not in _ATTENTION_IMPLEMENTATIONS
        ):
            module.config._attn_implementation = "sdpa" if module._supports_sdpa else "eager"
    if source.family:
        validate_family_paths(model, family)
    return ModelInfo(model, family, create_chat(deepcopy(processor), model.config, source), source)


def _validate_processor(processor: Any, family: Family) -> None:
    if not hasattr(getattr(processor, "tokenizer", processor), "backend_tokenizer"):
        raise InputError(
            f"processor is a {type(processor).__name__}: pass the model's processor or fast tokenizer"
        )
    if family.vision and not hasattr(processor, "image_processor"):
        raise InputError("processor has no image_processor, and the model reads images: use AutoProcessor")


def _copy_module(module: nn.Module, memo: dict[int, Any], excluded_hook_ids: set[int]) -> Any:
    """Copy the module tree and its configs. `memo` maps ids to copies, which keeps tied weights tied."""
    if id(module) in memo:
        return memo[id(module)]
    duplicate = memo[id(module)] = object.__new__(type(module))
    for name, value in vars(module).items():
        overrides_method = callable(value) and hasattr(type(module), name)  # It is bound to `module`.
        if overrides_method or name in _UNSHARED_ATTRIBUTES:
            continue
        if name == "_modules":
            value = {
                key: None if child is None else _copy_module(child, memo, excluded_hook_ids)
                for key, child in value.items()
            }
        elif name in ("_parameters", "_buffers"):
            value = {key: _share_tensor(tensor, memo) for key, tensor in value.items()}
        elif name == "_forward_hooks":
            value = type(value)(_select_hooks(value, excluded_hook_ids))
        elif isinstance(value, PreTrainedConfig):
            value = deepcopy(value, memo)
        elif isinstance(value, dict | list | set):
            value = copy(value)
        vars(duplicate)[name] = value
    if device_hook := vars(module).get("_hf_hook"):  # The model is spread over several devices.
        add_hook_to_module(duplicate, copy(device_hook))
    return duplicate


def _select_hooks(hooks: Mapping[int, Any], excluded_ids: set[int]) -> dict[int, Any]:
    return {
        hook_id: hook
        for hook_id, hook in hooks.items()
        if hook_id not in excluded_ids and not str(getattr(hook, "__module__", "")).startswith("surgery.")
    }


def _share_tensor(tensor: Tensor | None, memo: dict[int, Any]) -> Tensor | None:
    if tensor is None:
        return None
    if id(tensor) not in memo:
        # Autograd cannot save a tensor that was created in inference mode, so that is copied.
        data = tensor.detach().clone() if tensor.is_inference() else tensor.detach()
        memo[id(tensor)] = (
            nn.Parameter(data, requires_grad=False) if isinstance(tensor, nn.Parameter) else data
        )
    return memo[id(tensor)]
