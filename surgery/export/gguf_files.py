"""Exporting a patch as a GGUF control vector or LoRA adapter for llama.cpp."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from gguf import GGUFWriter
from torch import Tensor

from surgery.edits.interventions import Steer, StoredIntervention
from surgery.export.low_rank import compute_lora_factors, get_adapter_deltas
from surgery.folding.exact import FoldPlanner
from surgery.patch.patch import Patch
from surgery.patch.verdict import NO_VERDICT, Verdict
from surgery.utils.errors import InputError, raise_input_errors

_ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}
_TENSOR_NAMES = {"gate_proj": "ffn_gate", "up_proj": "ffn_up", "down_proj": "ffn_down"}
_TENSOR_NAMES |= {"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "o_proj": "attn_output"}


def write_gguf(patch: Patch, model: Any, path: Path) -> str:
    """Write `patch` to `path`. Return the file's kind: "control vector" or "LoRA adapter"."""
    model_type = model.config.get_text_config().model_type
    if not patch.deltas and not patch.instruction and all(map(_is_constant_shift, patch.interventions)):
        _write_control_vector(patch, model_type, path)
        return "control vector"
    raise_input_errors(_list_bias_conflicts(patch, model))
    if model_type not in _ARCHITECTURES:
        raise InputError(
            f"a GGUF adapter can be written for {', '.join(_ARCHITECTURES)}, and not for {model_type}"
        )
    family, config, tensors = patch.family, model.config.get_text_config(), {}
    head_counts = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for weight_name, deltas in get_adapter_deltas(patch, model).items():
        module = deltas[0].module
        lora_a, lora_b = compute_lora_factors(model.get_parameter(weight_name), deltas, family)
        if (projection := module.rpartition(".")[2]) in head_counts and _ARCHITECTURES[model_type] == "llama":
            # llama.cpp applies RoPE to adjacent features, and transformers to a head's two halves.
            lora_b = rearrange(
                lora_b, "(head half pair) rank -> (head pair half) rank", head=head_counts[projection], half=2
            )
        name = f"blk.{family.get_execution_index(module)[0]}.{_TENSOR_NAMES[projection]}.weight"
        tensors[f"{name}.lora_a"], tensors[f"{name}.lora_b"] = lora_a, lora_b
    writer = GGUFWriter(path, _ARCHITECTURES[model_type])
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 0)  # With alpha 0, llama.cpp does not rescale the factors.
    _write_tensors(writer, tensors, patch.verdict)
    return "LoRA adapter"


def _is_constant_shift(intervention: StoredIntervention) -> bool:
    return (
        isinstance(intervention, Steer)
        and intervention.selector.at == "all"
        and not intervention.has_projection
    )


def _list_bias_conflicts(patch: Patch, model: Any) -> Iterator[str]:
    for index, edit in enumerate(patch.edits):
        if any(
            _is_constant_shift(intervention) and FoldPlanner(model, patch.family).is_exact(intervention)
            for intervention in edit.interventions
        ):
            yield (
                f"edits.{index} ({edit.method}) needs a control vector and other edits need an adapter, "
                "which are two GGUF files: export as hf, and convert that"
            )


def _write_control_vector(patch: Patch, model_type: str, path: Path) -> None:
    raise_input_errors(
        f"edits.{index} ({edit.method}) acts at layer 0, which a GGUF control vector cannot hold"
        for index, edit in enumerate(patch.edits)
        if any(intervention.site.layer == 0 for intervention in edit.interventions)
    )
    shifts: dict[str, Tensor] = {}
    for intervention in patch.interventions:
        assert isinstance(intervention, Steer)
        name = f"direction.{intervention.site.layer}"
        shifts[name] = shifts.get(name, 0) + intervention.shift
    writer = GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", model_type)
    writer.add_uint32("controlvector.layer_count", len(shifts))
    _write_tensors(writer, shifts, patch.verdict)


class _CheckedArray(np.ndarray):
    """NumPy's `tofile` ignores a failed final flush, which leaves a truncated file on a full disk."""

    def tofile(self, file: Any, *_: Any, **__: Any) -> None:
        file.write(self.tobytes())


def _write_tensors(writer: GGUFWriter, tensors: dict[str, Tensor], verdict: Verdict | None) -> None:
    writer.add_description(verdict.summarize() if verdict else NO_VERDICT)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.numpy().view(_CheckedArray))
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
