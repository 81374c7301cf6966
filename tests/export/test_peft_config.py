"""The adapter config, which is written without peft, is the one that `peft.LoraConfig` describes."""

import json
from dataclasses import fields

import peft

from surgery.edits.deltas import LowRankDelta
from surgery.edits.edit import Edit
from surgery.export.peft_adapter import write_adapter
from tests import tiny
from tests.patch_builders import build_direction_edit, build_patch, create_tensor


def test_lora_config_reads_back_equal(get_model_directory, tmp_path):
    model = tiny.load_model(get_model_directory("llama"), device="cpu")[0]
    ranks = {"model.layers.0.mlp.down_proj": 3, "model.layers.1.mlp.down_proj": 2}
    deltas = [
        LowRankDelta(f"{module}.weight", create_tensor(32, rank), create_tensor(rank, 48))
        for module, rank in ranks.items()
    ]
    write_adapter(build_patch(model, Edit("prn", deltas), build_direction_edit()), model, tmp_path / "lora")
    stored = json.loads((tmp_path / "lora" / "adapter_config.json").read_text())
    assert stored.keys() <= {field.name for field in fields(peft.LoraConfig)}
    assert peft.LoraConfig.from_pretrained(tmp_path / "lora") == peft.LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path="tiny",
        inference_mode=True,
        target_modules=list(ranks),
        r=3,
        lora_alpha=3,
        rank_pattern={"model.layers.1.mlp.down_proj": 2},
        alpha_pattern={"model.layers.1.mlp.down_proj": 2},
        lora_bias=True,
    )
