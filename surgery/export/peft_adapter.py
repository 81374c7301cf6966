"""Exporting a patch as a peft LoRA adapter."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from surgery.edits.deltas import to_dense_delta
from surgery.export.low_rank import compute_lora_factors, get_adapter_deltas
from surgery.patch.patch import Patch
from surgery.patch.redaction import get_hub_id
from surgery.utils.storage import write_json


def write_adapter(patch: Patch, model: Any, directory: Path) -> None:
    family, deltas_by_weight = patch.family, get_adapter_deltas(patch, model)
    has_bias = any(name.endswith(".bias") for name in deltas_by_weight)
    tensors: dict[str, torch.Tensor] = {}
    ranks: dict[str, int] = {}
    for module in dict.fromkeys(deltas[0].module for deltas in deltas_by_weight.values()):
        layer = model.get_submodule(module)
        in_features, out_features = family.get_feature_counts(layer.weight)
        weight_deltas, bias_deltas = (
            deltas_by_weight.get(f"{module}.weight"),
            deltas_by_weight.get(f"{module}.bias"),
        )
        lora_a, lora_b = (
            compute_lora_factors(layer.weight, weight_deltas, family)
            if weight_deltas
            else (torch.zeros(1, in_features), torch.zeros(out_features, 1))
        )
        key, ranks[module] = f"base_model.model.{module}", len(lora_a)
        tensors |= {f"{key}.lora_A.weight": lora_a, f"{key}.lora_B.weight": lora_b}
        if has_bias:
            base_bias = torch.zeros(out_features) if layer.bias is None else layer.bias
            tensors[f"{key}.lora_B.bias"] = (
                to_dense_delta(base_bias.cpu(), bias_deltas).change
                if bias_deltas
                else torch.zeros(out_features)
            )
    rank = max(ranks.values())
    rank_pattern = {module: module_rank for module, module_rank in ranks.items() if module_rank != rank}
    # A plain dict, so that exporting does not require peft. A test reads it back with `peft.LoraConfig`.
    config = {
        "peft_type": "LORA",
        "task_type": None if family.vision else "CAUSAL_LM",
        "base_model_name_or_path": get_hub_id(patch.source),
        "inference_mode": True,
        "target_modules": list(ranks),
        # With alpha equal to the rank, the factors are applied as they are.
        "r": rank,
        "lora_alpha": rank,
        "rank_pattern": rank_pattern,
        "alpha_pattern": rank_pattern,
        "lora_bias": has_bias,
        "fan_in_fan_out": family.inputs_first,
    }
    directory.mkdir()
    save_file(
        {key: tensor.clone() for key, tensor in tensors.items()}, directory / "adapter_model.safetensors"
    )
    write_json(directory / "adapter_config.json", config)
