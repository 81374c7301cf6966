"""Validating the module paths in a spec's `model.family`."""

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from surgery.models.families import Family
from surgery.sites.site import Site
from surgery.utils.errors import InputError, suggest_choice


def validate_family_paths(meta_model: Any, family: Family) -> None:
    """Raise InputError unless every path names a module of the expected type and size."""
    config = meta_model.config.get_text_config()
    for layer in range(config.num_hidden_layers):
        for path in family.get_linear_paths(layer):
            module, expected_type = (
                _get_module(meta_model, path),
                Conv1D if family.inputs_first else torch.nn.Linear,
            )
            if not isinstance(module, expected_type):
                raise InputError(
                    f"family: {path} is a {type(module).__name__}, not a {expected_type.__name__}"
                )
        if (output_count := family.get_feature_counts(module.weight)[1]) != config.hidden_size:
            raise InputError(
                f"family: {path} has {output_count} outputs, and the hidden size is {config.hidden_size}"
            )
    for path in (
        *family.vision,
        *([f"{family.get_block_path(0)}.{family.ffn_norm}"] if family.ffn_norm else []),
    ):
        _get_module(meta_model, path)
    value_count = family.get_feature_counts(
        meta_model.get_submodule(family.get_site_path(Site(0, "values"))).weight
    )[1]
    if (family.fused_values == "no") != (value_count == get_value_size(config)):
        raise InputError(
            f"family: {family.attention[-2]} has {value_count} outputs for {get_value_size(config)} values, "
            f"which does not match 'fused_values: {family.fused_values}'"
        )


def get_value_size(config: Any) -> int:
    head_count = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // head_count
    return head_size * (getattr(config, "num_key_value_heads", None) or head_count)


def _get_module(model: Any, path: str) -> Any:
    module, names = model, path.split(".")
    for depth, name in enumerate(names):
        children = dict(module.named_children())
        if name not in children:
            parent = ".".join(names[:depth]) or "the model"
            raise InputError(f"family: {parent} has no module '{name}': {suggest_choice(name, children)}")
        module = children[name]
    return module
