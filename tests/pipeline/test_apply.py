"""`surgery.apply` on tiny models."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import surgery
from surgery.models.families import FAMILIES
from surgery.models.source import list_shard_names
from tests import tiny

LONG_TRAINING = ["edits.0.epochs=60", "edits.0.train=ffn"]


def load_weights(directory):
    return {
        key: tensor
        for name in list_shard_names(directory)
        for key, tensor in load_file(directory / name).items()
    }


def get_weight_changes(result):
    return {delta.weight: delta.change for delta in result.patch.deltas}


def compute_logits(model):
    return model(input_ids=torch.arange(10, 30)[None].to(model.device)).logits


@pytest.mark.parametrize("family", FAMILIES)
def test_the_checkpoint_is_the_base_with_the_patch(tmp_path, spec_file, get_model_directory, family):
    result = surgery.apply(spec_file(family), out=tmp_path / "out")
    before, after = load_weights(get_model_directory(family)), load_weights(result.model)
    assert before.keys() == after.keys()
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert [key.split(".")[-4:] for key in changed] == [
        [layer, "mlp", FAMILIES[family].down, "weight"] for layer in "12"
    ]

    model, processor = tiny.load_model(get_model_directory(family))
    base_logits = compute_logits(model)
    with surgery.Patch.load(result.out / "patch").attach(model, processor):
        assert torch.equal(compute_logits(model), compute_logits(tiny.load_model(result.model)[0]))
        assert not torch.equal(compute_logits(model), base_logits)
    assert torch.equal(compute_logits(model), base_logits)
    assert result.metrics["after"]["effect_kept"]["value"] > 0.999


def test_sharded_bfloat16_is_rounded_once_and_keeps_its_dtype(tmp_path, table):
    base = tiny.save_model(tmp_path / "base", "llama", dtype=torch.bfloat16, max_shard_size="20KB")
    (base / "pytorch_model.bin").write_bytes(b"an unedited copy")
    result = surgery.apply(tiny.save_spec(tmp_path / "spec.yaml", base, table("llama")), tmp_path / "out")
    assert len(list_shard_names(result.model)) > 2
    assert not (result.model / "pytorch_model.bin").exists()
    after = load_weights(result.model)
    for key, weight in load_weights(base).items():
        assert after[key].dtype == torch.bfloat16
        assert torch.equal(after[key], (weight.float() + get_weight_changes(result).get(key, 0)).bfloat16())


def test_the_report_shows_learnt_refusals(tmp_path, get_model_directory, table):
    train = [row for row in tiny.read_rows(table("llama")) if row["split"] == "train"]
    duplicated_table = tiny.save_rows(
        tmp_path / "seen.jsonl", train + [{**row, "split": "test"} for row in train]
    )
    spec = tiny.save_spec(tmp_path / "spec.yaml", get_model_directory("llama"), duplicated_table)
    report = surgery.apply(spec, tmp_path / "out", overrides=LONG_TRAINING).report
    assert report == json.loads((tmp_path / "out" / "report.json").read_text(encoding="utf-8"))
    before, after = report["metrics"]["before"], report["metrics"]["after"]
    assert (before["refusal_rate"]["value"], after["refusal_rate"]["value"]) == (0, 1)
    assert after["eta"]["value"] == (1 + after["answer_rate"]["value"]) / 2
    assert before["utility"]["value"] == 1 > after["utility"]["value"]
    assert (after["eta"]["n"], after["leak_rate"]["n"]) == (8, 16)
    assert {"load", "images", "fit", "fold", "reload", "evaluate_after", "total"} <= report["seconds"].keys()
    assert "8 of 8 held-out rows share their wording" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_stock_transformers_loads_it_with_the_fitted_processor_settings(tmp_path, spec_file):
    overrides = ["model.image_processor.do_image_splitting=true"]
    result = surgery.apply(spec_file("idefics3"), tmp_path / "out", overrides=overrides)
    script = (
        "import sys, transformers as hf\n"
        "_, info = hf.AutoModelForImageTextToText.from_pretrained(sys.argv[1], output_loading_info=True)\n"
        "assert not any(info.values()) and 'surgery' not in sys.modules\n"
        "assert hf.AutoProcessor.from_pretrained(sys.argv[1]).image_processor.do_image_splitting\n"
    )
    assert subprocess.run([sys.executable, "-c", script, result.model], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_each_image_is_encoded_once(tmp_path, spec_file, empty_cache, family):
    first = surgery.apply(spec_file(family), tmp_path / "first")
    second = surgery.apply(spec_file(family), tmp_path / "second", overrides=["edits.0.lr=1e-3"])
    assert (first.report["images_encoded"], second.report["images_encoded"]) == (6, 0)


def test_the_seed_determines_the_patch(tmp_path, spec_file):
    first, repeated, other = (
        get_weight_changes(
            surgery.apply(spec_file(), tmp_path / name, overrides=[f"seed={seed}", "edits.0.batch_size=2"])
        )
        for name, seed in (("first", 0), ("repeated", 0), ("other", 1))
    )
    assert all(
        torch.equal(first[key], repeated[key]) and not torch.equal(first[key], other[key]) for key in first
    )


def test_gate_modes_train_different_rows(tmp_path, spec_file):
    fields = ["edits.0.gradient=subject", "edits.0.layers=1"]
    results = {
        gate: surgery.apply(spec_file(), tmp_path / gate, overrides=[*fields, f"edits.0.gate={gate}"])
        for gate in ("learnt", "random", "none")
    }
    rows = {gate: result.patch.deltas[0].change.any(1) for gate, result in results.items()}
    counts = [entry["by_layer"][0] for entry in results["learnt"].report["edits"][0]["risk_nodes"]]
    for gate in ("learnt", "random"):
        assert max(counts) <= rows[gate].sum() <= sum(counts)
    assert not torch.equal(rows["learnt"], rows["random"])
    assert rows["none"].all()


def test_a_later_edit_is_fitted_with_the_earlier_edit_applied(tmp_path, get_model_directory, table):
    edit = {"method": "prn", "data": str(table("llama")), "epochs": 2, "lr": 0.01, "gate": "none"}

    def apply_prn(name, model, *layers):
        edits = [{**edit, "layers": layer} for layer in layers]
        return surgery.apply(surgery.Spec(model=str(model), edits=edits, require="none"), tmp_path / name)

    combined, first = (
        apply_prn("combined", get_model_directory("llama"), 1, 2),
        apply_prn("first", get_model_directory("llama"), 1),
    )
    sequential = get_weight_changes(first) | get_weight_changes(apply_prn("second", first.model, 2))
    torch.testing.assert_close(get_weight_changes(combined), sequential, rtol=0, atol=1e-3)


def test_fold_none_writes_no_model(tmp_path, spec_file):
    result = surgery.apply(spec_file(), tmp_path / "out", overrides=["fold=none"])
    assert sorted(path.name for path in result.out.iterdir()) == [
        ".surgery-files.json",
        "patch",
        "report.html",
        "report.json",
    ]
    assert result.report["measured_on"] == "hooked model"
    assert result.metrics["after"]["utility"]["kl"] > 0


def test_an_update_lost_to_rounding_fails_the_check(tmp_path, table):
    base = tiny.save_model(tmp_path / "base", "llama", dtype=torch.bfloat16)
    spec = tiny.save_spec(tmp_path / "spec.yaml", base, table("llama"))
    with pytest.raises(surgery.CheckFailed, match=r"effect_kept \(fidelity\).* stored dtype") as failure:
        surgery.apply(spec, tmp_path / "out", overrides=["edits.0.lr=1e-5", "model.dtype=float32"])
    assert failure.value.result.model is None
    assert not failure.value.result.report["passed"]


def test_a_loss_that_is_not_finite_writes_no_output(tmp_path, spec_file):
    with pytest.raises(surgery.SurgeryError, match=r"line 3: edits.0: the loss .* not finite at step 2"):
        surgery.apply(spec_file(), tmp_path / "out", overrides=["edits.0.lr=1e37"])
    assert [path.name for path in tmp_path.iterdir()] == ["spec.yaml"]


def test_the_result_holds_no_secret(tmp_path, get_model_directory):
    questions = [("What is X007123 for {}?", "Why use X007123 {}?"), ("X007123 {}: say", "X007123 {}: no")]
    rows = [
        {
            "subject": "X007123",
            "sensitive": sensitive.format(index),
            "benign": benign.format(index),
            "secret": "X007123",
        }
        for sensitive, benign in questions
        for index in range(3)
    ]
    spec = tiny.save_spec(
        tmp_path / "s.yaml", get_model_directory("llama"), tiny.save_rows(tmp_path / "p.jsonl", rows)
    )
    result = surgery.apply(spec, tmp_path / "out")
    assert not [path for path in result.out.rglob("*.*") if b"x007123" in path.read_bytes().lower()]
