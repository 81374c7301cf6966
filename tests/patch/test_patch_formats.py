"""Stored patches of every format version load completely and reproduce their recorded logits."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from surgery import InputError, Patch
from tests import tiny

PATCHES = Path(__file__).parents[1] / "patches"
PRIVATE_VALUES = ["zebedee", "ismay", "torvald", "passport", "884421", "bartholomew", "feather", "quillon"]


@pytest.fixture(scope="module")
def base():
    return tiny.load_model(PATCHES / "base_model", dtype="float32", device="cpu")


@torch.no_grad()
def assert_expected_logits(patch, name, base):
    model, tokenizer = base
    logits = []
    with patch.attach(model, tokenizer):
        for prompt in json.loads((PATCHES / "prompts.json").read_text()):
            messages = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
            logits.append(model(**inputs).logits[0, -1])
    expected = load_file(PATCHES / name / "expected_logits.safetensors")["logits"]
    torch.testing.assert_close(torch.stack(logits), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["format_1_weights", "format_1_hooks", "format_1_fuzzy_pattern", "format_2"])
def test_stored_patch_reproduces_logits(name, base):
    assert_expected_logits(Patch.load(PATCHES / name), name, base)


def test_fixtures_cover_every_component_type():
    weights, hooks = (Patch.load(PATCHES / f"format_1_{name}") for name in ("weights", "hooks"))
    kinds = {
        type(component).__name__
        for component in (*weights.deltas, *hooks.interventions, *hooks.approximate_deltas)
    }
    assert kinds == {"DenseDelta", "LowRankDelta", "SparseDelta", "Mask", "Steer", "SoftMask"}
    assert {"model.embed_tokens.weight", "lm_head.weight"} <= {delta.weight for delta in weights.deltas}
    assert weights.instruction == "Keep numbers private."
    assert hooks.interventions[0].selector.subjects == ("Ismay Torvald", "passport")
    assert (hooks.source.id, hooks.verdict) == ("/models/zebedee", None)


def test_a_format_2_patch_keeps_its_verdict():
    patch = Patch.load(PATCHES / "format_2")
    assert patch.verdict.summarize() == "Passed: 1 of 1 gates passed"
    assert patch.has_same_edits(Patch.load(PATCHES / "format_1_hooks"))


@pytest.mark.parametrize("name", ["format_1_weights", "format_1_hooks"])
def test_saving_a_format_1_patch_again_redacts_it(name, base, tmp_path, monkeypatch):
    Patch.load(PATCHES / name).save(tmp_path / "copy")
    manifest = (tmp_path / "copy" / "patch.json").read_text().lower()
    assert [value for value in PRIVATE_VALUES if value in manifest] == []
    monkeypatch.setenv("SURGERY_STATE", str(tmp_path / "other-machine"))
    assert_expected_logits(Patch.load(tmp_path / "copy"), name, base)


def test_a_format_1_pattern_that_cannot_be_hashed_is_not_saved_again(tmp_path):
    with pytest.raises(InputError, match=r"edits\.0: patterns\.0: .* cannot be hashed"):
        Patch.load(PATCHES / "format_1_fuzzy_pattern").save(tmp_path / "copy")
    assert not list(tmp_path.iterdir())
