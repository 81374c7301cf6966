"""Folding a patch into a loaded model. `export.checkpoint_writer` does the same to checkpoint files."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from surgery.edits.deltas import Delta, apply_deltas_, group_by_weight
from surgery.models.families import Family
from surgery.patch.base_model import has_peft_adapter, locate_parameter
from surgery.patch.contents import PatchContents
from surgery.patch.installation import reset_compiled_code
from surgery.patch.model_editor import get_editor
from surgery.patch.processors import edit_attributes, get_attributes, is_patched, set_attributes
from surgery.patch.structure import changes_vocabulary_weights, map_ffn_biases
from surgery.utils.errors import InputError


def merge_deltas(patch: PatchContents, deltas: Sequence[Delta], model: Any, processor: Any) -> None:
    """Apply `deltas`, the fold of `patch`, in place. Every step that can fail precedes the first change."""
    if has_peft_adapter(model):
        raise InputError(
            "this model has a peft adapter: merge into the base model, and then load the adapter"
        )
    if patch.source.image_processor and not hasattr(processor, "image_processor"):
        raise InputError(f"it sets the image processor to {patch.source.image_processor}: pass the processor")
    with get_editor(model).hold_patches() as installation:
        if installation.patches or is_patched(processor):
            raise InputError("the model or the processor has an attached patch: detach it first")
        processor_attributes = edit_attributes(get_attributes(processor), [patch])
        deltas_by_weight, family = group_by_weight(deltas), patch.family
        parameters = dict(model.named_parameters(remove_duplicate=False))
        new_biases = {} if deltas_by_weight.keys() <= parameters.keys() else _create_ffn_biases(model, family)
        parameters |= new_biases
        merged = {
            name: _merge_parameter(name, parameters[name], group) for name, group in deltas_by_weight.items()
        }

        for name, bias in new_biases.items():
            setattr(*locate_parameter(model, name), bias)
        if new_biases:
            model.config.get_text_config().mlp_bias = True
        if changes_vocabulary_weights(family, deltas_by_weight):
            _untie_embeddings(model)
        for name, tensor in merged.items():
            model.get_parameter(name).data = tensor
        set_attributes(processor, processor_attributes)
        reset_compiled_code()
        model.destroy_cached_continuous_batching_manager()


def _merge_parameter(name: str, parameter: Tensor, deltas: Sequence[Delta]) -> Tensor:
    _check_not_offloaded(name, parameter)
    merged = apply_deltas_(parameter.detach().clone(), deltas)
    if not merged.isfinite().all():
        raise InputError(f"{name} would overflow {parameter.dtype}: use a smaller scale or a wider dtype")
    return merged


def _check_not_offloaded(name: str, parameter: Tensor) -> None:
    if parameter.is_meta:
        raise InputError(f"{name} is offloaded: load the whole model into memory")


def _create_ffn_biases(model: Any, family: Family) -> dict[str, nn.Parameter]:
    """Return a zero parameter for each bias that `mlp_bias` adds."""
    biases = {}
    layer_count = model.config.get_text_config().num_hidden_layers
    for bias_name, weight_name in map_ffn_biases(family, layer_count).items():
        _check_not_offloaded(weight_name, weight := model.get_parameter(weight_name))
        biases[bias_name] = nn.Parameter(weight.new_zeros(len(weight)), weight.requires_grad)
    return biases


def _untie_embeddings(model: Any) -> None:
    head = model.get_output_embeddings()
    if head.weight is not model.get_input_embeddings().weight:
        return
    head.weight = nn.Parameter(head.weight.detach().clone(), head.weight.requires_grad)
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    model.all_tied_weights_keys = model.get_expanded_tied_weights_keys(all_submodels=True)
