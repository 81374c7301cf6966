"""The plug-in in examples/, found through its entry point and run from YAML."""

import ast
import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import surgery
from surgery.methods import registry
from tests.commands.cli_runner import invoke_cli

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "surgery-rank-reduction"
MODULE_NAME = "surgery_rank_reduction"
SOURCE = (EXAMPLE_DIRECTORY / f"{MODULE_NAME}.py").read_text(encoding="utf-8")
WEIGHT_NAME = "model.layers.2.mlp.down_proj.weight"


def test_the_example_is_short_and_uses_only_exported_names():
    nodes = list(ast.walk(ast.parse(SOURCE)))
    used_names = {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "surgery"
    }
    assert used_names <= set(surgery.__all__) and "from surgery" not in SOURCE
    assert len(SOURCE.splitlines()) < 60


def test_the_example_runs_and_its_patch_works_without_it(install_plugin, get_model_directory, tmp_path):
    project = tomllib.loads((EXAMPLE_DIRECTORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    site_directory = install_plugin(MODULE_NAME, SOURCE, project["entry-points"]["surgery.methods"])
    model_directory, output_directory = get_model_directory("llama"), tmp_path / "out"
    arguments = [EXAMPLE_DIRECTORY / "spec.yaml", "--set", f"model={model_directory}"]
    assert "layers must be from 0 to 3" in invoke_cli("check", *arguments, exit_code=2)
    arguments += ["--set", "edits.0.layers=[2]", "--set", "require=none"]
    assert "site: weights of down_proj, layers 2\n  fold: exact" in invoke_cli("check", *arguments)
    invoke_cli("apply", *arguments, "--out", output_directory)

    model = AutoModelForCausalLM.from_pretrained(model_directory)
    singular_values = torch.linalg.svdvals(model.get_parameter(WEIGHT_NAME).detach())
    removed_rank = len(singular_values) // 4
    singular_values[-removed_rank:] = 0
    folded_weight = load_file(output_directory / "model" / "model.safetensors")[WEIGHT_NAME]
    torch.testing.assert_close(torch.linalg.svdvals(folded_weight), singular_values)
    report = json.loads((output_directory / "report.json").read_text(encoding="utf-8"))
    assert report["spec"]["edits"] == [{"method": "rank_reduction", "layers": [2], "fraction": 0.25}]
    assert report["edits"][0]["hyperparameters"] == {"removed_rank": removed_rank}
    assert "removed_rank" in (output_directory / "report.html").read_text(encoding="utf-8")

    shutil.rmtree(site_directory)
    del registry._methods["rank_reduction"], sys.modules[MODULE_NAME]
    with pytest.raises(surgery.InputError, match="unknown method"):
        registry.get_method("rank_reduction")
    for file_format in ("hf", "peft"):
        invoke_cli("export", output_directory, "--format", file_format, "--out", tmp_path / file_format)
    assert torch.equal(load_file(tmp_path / "hf" / "model.safetensors")[WEIGHT_NAME], folded_weight)
    input_ids = torch.tensor([[5, 6, 7]])
    expected_logits = AutoModelForCausalLM.from_pretrained(tmp_path / "hf")(input_ids).logits
    patch = surgery.Patch.load(output_directory / "patch")
    with patch.attach(model, AutoTokenizer.from_pretrained(model_directory)):
        torch.testing.assert_close(model(input_ids).logits, expected_logits)
    (questions := tmp_path / "questions.jsonl").write_text('{"prompt": "Hello", "expect": "answer"}')
    assert "answer_rate" in invoke_cli("eval", output_directory, "--questions", questions, "--count", 1)
    assert "give --questions or --spec" in invoke_cli("eval", output_directory, exit_code=2)
