"""Interventions folded into weights, composed and exported."""

import json
import shutil

import gguf
import peft
import pytest
import torch
from safetensors.torch import load_file

import surgery
from surgery import CheckFailed, InputError
from surgery.commands.export import export_patch
from surgery.methods.direction.scale_search import search_max_scale
from surgery.models.families import FAMILIES
from tests import llama_cpp, tiny
from tests.folding.shortening import shorten_folds

IDS = torch.arange(10, 40)[None]
FAMILIES_WITH_BIAS = ["llama", "gpt2", "gpt_neox", "idefics3", "llava"]
# A random model's first layer can distinguish one token, but not an entity.
MASK_OF_SEVENS = {"method": "attention_mask", "layers": 0, "entities": {"patterns": ["7{4,}"]}}
AT_SUBJECT = {"at": "subject_last", "subjects": ["passport"]}


@pytest.fixture
def apply_spec(tmp_path, get_model_directory):
    def apply_spec(*edits, family="llama", out="out", **fields):
        fields = {
            "model": str(get_model_directory(family)),
            "evaluate": {"max_new_tokens": 2, "count": 3},
            **fields,
        }
        fields["require"] = "none"
        return surgery.apply(surgery.Spec(edits=edits, **fields), tmp_path / out)

    return apply_spec


@pytest.fixture
def edits(tensor_file, table):
    return {
        "direction": {"method": "direction", "layers": "1-3", "vector": tensor_file(0), "scale": 0.5},
        "mask": {"method": "ffn_mask", "layers": "0-1", "mask": tensor_file(1)},
        "prn": {
            "method": "prn",
            "layers": 1,
            "data": str(table("llama")),
            "epochs": 3,
            "lr": 0.02,
            "widen": False,
        },
    }


@pytest.fixture
def edit_of_all_projections(tmp_path):
    """An edit of every projection, queries and keys included."""
    texts, entities = str(tiny.save_texts(tmp_path / "texts.jsonl")), {"patterns": [r"\d{4,}"]}
    return {
        "method": "selective_finetune",
        "data": texts,
        "entities": entities,
        "fraction": 1,
        "steps": 1,
        "lr": 0.05,
    }


def compute_logits(model):
    return model(input_ids=IDS).logits


def compute_hooked_logits(result):
    model, processor = tiny.load_model(result.patch.source.id, device="cpu")
    with result.patch.attach(model, processor):
        return compute_logits(model)


def compute_reloaded_logits(directory):
    return compute_logits(tiny.load_model(directory, device="cpu")[0])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_exact_folds_equal_their_hooks(apply_spec, edits, family):
    selected_edits = [
        edits[name]
        for name in ("direction", "mask", "prn")
        if name != "direction" or family in FAMILIES_WITH_BIAS
    ]
    result = apply_spec(*selected_edits, family=family, fold="exact")
    assert_close(compute_reloaded_logits(result.model), compute_hooked_logits(result))
    assert all(edit["effect_kept"]["value"] == pytest.approx(1, abs=1e-3) for edit in result.report["edits"])
    with pytest.raises(InputError, match="already ha"), result.patch.attach(*tiny.load_model(result.model)):
        pass


def test_biases_are_added_to_a_sharded_checkpoint(apply_spec, edits, tmp_path):
    base = tiny.save_model(tmp_path / "base", "llama", max_shard_size="20KB")
    result = apply_spec(edits["direction"], model=str(base))
    assert_close(compute_reloaded_logits(result.model), compute_hooked_logits(result))


@pytest.mark.parametrize(
    ("family", "fields", "kind"),
    [
        ("qwen3", {}, "rank one"),
        ("llama", AT_SUBJECT, "least squares"),
        ("llama", {"project": True}, "least squares"),
    ],
)
def test_fold_exact_rejects_an_approximate_fold(apply_spec, edits, family, fields, kind):
    with pytest.raises(InputError, match=f"edits.1: 'fold: exact' is set, .* approximate: {kind}"):
        apply_spec(edits["mask"], {**edits["direction"], **fields}, family=family, fold="exact")


@pytest.mark.parametrize("family", ["llama", "gpt2", "llava"])
def test_least_squares_finds_a_fold_where_one_exists(apply_spec, edits, family):
    """Masks at `prompt` and `generated` equal one at `all`, although neither has an exact fold."""
    halves = [{**edits["mask"], "at": at} for at in ("prompt", "generated")]
    result = apply_spec(edits["direction"], {**edits["mask"], "layers": 1}, *halves, family=family)
    assert result.metrics["after"]["effect_kept"]["value"] > 0.99
    assert list(result.report["approximate_fold"]["validation_effect_kept"]) == ["least_squares"]
    export_patch(result.out / "patch", "hf", result.out.parent / "again")
    assert torch.equal(
        compute_reloaded_logits(result.out.parent / "again"), compute_reloaded_logits(result.model)
    )


def test_a_fold_that_loses_an_edit_names_it(apply_spec, edits, tmp_path, monkeypatch):
    shorten_folds(monkeypatch)
    attention_mask = {"method": "attention_mask", "entities": {"words": ["X007123"]}}
    with pytest.raises(
        CheckFailed, match=r"edits.1.effect_kept .* edits.1 \(attention_mask\) is .* distilled"
    ) as failure:
        apply_spec({**edits["direction"], "scale": 1}, attention_mask, min_effect_kept=0.95)
    result = failure.value.result
    effect_kept = result.report["approximate_fold"]["validation_effect_kept"]
    assert effect_kept.keys() == {"attention"}
    assert result.model is None
    assert not [path for path in result.out.rglob("*.*") if b"007123" in path.read_bytes()]
    with pytest.raises(InputError, match=r"edits.1 \(attention_mask\) has no verified fold"):
        export_patch(result.out, "peft", tmp_path / "adapter", allow_rejected=True)
    assert not (tmp_path / "adapter").exists()


@pytest.mark.parametrize(("family", "names"), [("llama", ["k_proj", "v_proj"]), ("gpt2", ["c_attn"])])
def test_an_attention_mask_folds_into_rank_one_key_and_value_deltas(apply_spec, family, names):
    result = apply_spec(MASK_OF_SEVENS, family=family, min_effect_kept=0.5)
    ranks = [(delta.module.rpartition(".")[2], len(delta.right)) for delta in result.patch.approximate_deltas]
    assert ranks == [(name, 1) for name in names]
    export_patch(result.out / "patch", "hf", result.out.parent / "again")
    assert torch.equal(
        compute_reloaded_logits(result.out.parent / "again"), compute_reloaded_logits(result.model)
    )


def test_an_attention_mask_is_folded_together_with_an_ffn_fold(apply_spec, edits):
    halves = [{**edits["mask"], "layers": 1, "at": at} for at in ("prompt", "generated")]
    result = apply_spec(*halves, MASK_OF_SEVENS, min_effect_kept=-100)
    effect_kept = result.report["approximate_fold"]["validation_effect_kept"]
    assert effect_kept["least_squares"] > 0.99 and effect_kept["attention"] > 0.3
    hyperparameters = result.report["approximate_fold"]["hyperparameters"]
    assert (hyperparameters["ffn"]["ridge"], hyperparameters["attention"]["steps"]) == (0.003, 75)
    assert all(edit["effect_kept"]["value"] > 0.9 for edit in result.report["edits"][:2])


def test_a_saved_patch_is_one_edit_of_a_spec(apply_spec, edits, tmp_path):
    saved = {"method": "patch", "path": str(apply_spec(edits["prn"], edits["mask"], out="first").out)}
    assert_close(
        compute_hooked_logits(apply_spec(saved, edits["direction"])),
        compute_hooked_logits(apply_spec(*map(edits.get, ("prn", "mask", "direction")), out="all")),
    )
    with pytest.raises(InputError, match=r"edits\.0\.path: .* is not for"):
        apply_spec(saved, family="gpt2", out="other")
    with pytest.raises(InputError, match=r"edits\.0\.path: .* cannot be included"):
        apply_spec(saved, model=str(tiny.save_model(tmp_path / "seed", "llama", seed=1)), out="other")


def test_hashed_words_need_the_users_prompts_to_be_folded(apply_spec, tmp_path, monkeypatch):
    shorten_folds(monkeypatch)
    first = apply_spec(
        {"method": "attention_mask", "entities": {"words": ["X007123"]}}, fold="none", out="first"
    )
    saved = {"method": "patch", "path": str(first.out)}
    with pytest.raises(InputError, match="its fold needs prompts that it acts on"):
        apply_spec(saved)
    prompts = tiny.save_rows(
        tmp_path / "calibration.jsonl", [{"prompt": f"Say X007123 {n} times"} for n in range(8)]
    )
    assert apply_spec(saved, calibration=str(prompts), min_effect_kept=-100).patch.approximate_deltas


def test_the_report_shows_interference(apply_spec, edits, tmp_path):
    learnt = {
        "method": "direction",
        "layers": 1,
        "data": str(tiny.save_contrasts(tmp_path / "c.jsonl")),
        "scale": 2,
    }
    saved = apply_spec(learnt, out="alone")
    projection = {"method": "direction", "layers": 1, "data": learnt["data"], "project": True}
    first = apply_spec(learnt, projection, fold="none").report["edits"][0]
    assert first["metrics"]["when_fitted"]["preference_rate"]["margin"] == pytest.approx(
        saved.metrics["after"]["preference_rate"]["margin"], abs=1e-3
    )
    assert first["metrics"]["at_end"] != first["metrics"]["when_fitted"]
    assert first["effect_beside_the_others"]["value"] == pytest.approx(0, abs=1e-3)


def test_scale_auto_stays_near_its_budget_on_other_text(apply_spec, edits):
    result = apply_spec({**edits["direction"], "scale": "auto", "kl_budget": 0.05}, fold="none")
    assert 0.01 < result.metrics["after"]["utility"]["kl"] < 0.1


@pytest.mark.parametrize("power", [1, 2, 3])
@pytest.mark.parametrize("limit", [1e-4, 0.3, 50])
def test_the_search_ends_just_within_the_budget(limit, power):
    assert 0.9 <= (search_max_scale(lambda scale: (scale / limit) ** power, False) / limit) ** power <= 1


def test_built_in_prompts_beyond_the_context_length_are_skipped(apply_spec, edits, tmp_path, monkeypatch):
    shorten_folds(monkeypatch)
    directory = tiny.save_model(tmp_path / "short", "llama")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 48}))
    result = apply_spec(
        {**edits["direction"], "scale": "auto", "at": "last"}, model=str(directory), min_effect_kept=-100
    )
    assert 0 < result.metrics["after"]["utility"]["n"] < 24


@pytest.mark.parametrize("family", ["llama", "gpt2", "idefics3"])
@pytest.mark.parametrize("names", [["direction"], ["prn"], ["direction", "mask", "prn"]])
def test_stock_peft_loads_the_adapter(apply_spec, edits, tmp_path, get_model_directory, family, names):
    result = apply_spec(*map(edits.get, names), family=family, fold="none")
    export_patch(result.out, "peft", tmp_path / "adapter")
    adapted = peft.PeftModel.from_pretrained(
        tiny.load_model(get_model_directory(family), device="cpu")[0], tmp_path / "adapter"
    )
    assert_close(compute_logits(adapted), compute_hooked_logits(result))


def test_export_folds_a_patch_that_was_not_folded(apply_spec, edits, tmp_path):
    result = apply_spec(edits["direction"], fold="none")
    export_patch(result.out, "hf", tmp_path / "hf")
    assert_close(compute_reloaded_logits(tmp_path / "hf"), compute_hooked_logits(result))
    assert json.loads((tmp_path / "hf" / "config.json").read_text())["mlp_bias"]
    with pytest.raises(InputError, match="already exists"):
        export_patch(result.out, "hf", tmp_path / "hf")


def test_a_control_vector_contains_every_layer(apply_spec, edits, tmp_path, tensor_file):
    result = apply_spec(edits["direction"], {**edits["direction"], "layers": 2}, family="qwen3", fold="none")
    export_patch(result.out, "gguf", tmp_path / "v.gguf")
    actual = {field.name: torch.tensor(field.data) for field in gguf.GGUFReader(tmp_path / "v.gguf").tensors}
    vector = load_file(tensor_file(0))["tensor"]
    torch.testing.assert_close(
        actual, {"direction.1": vector / 2, "direction.2": vector, "direction.3": vector / 2}
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([{"layers": "0-1"}], r"edits.0 \(direction\) acts at layer 0"),
        ([{}, {"at": "last"}], r"edits.0 \(direction\) needs a control vector"),
        ([{"at": "last"}], r"edits.0 \(direction\) has no verified fold"),
    ],
)
def test_an_edit_that_gguf_cannot_represent_is_rejected_by_name(
    apply_spec, edits, tmp_path, overrides, message
):
    result = apply_spec(*({**edits["direction"], **override} for override in overrides), fold="none")
    with pytest.raises(InputError, match=message):
        export_patch(result.out, "gguf", tmp_path / "v.gguf")
    assert not (tmp_path / "v.gguf").exists()


@pytest.mark.skipif(not shutil.which("llama-debug"), reason="llama.cpp is not on the PATH")
@pytest.mark.parametrize(
    ("names", "flag"), [(["direction"], "--control-vector"), (["mask", "prn"], "--lora"), (["all"], "--lora")]
)
def test_llama_cpp_gives_the_hooked_logits(
    apply_spec, edits, edit_of_all_projections, tmp_path, get_model_directory, names, flag
):
    edits["all"] = edit_of_all_projections
    result, (model, tokenizer) = (
        apply_spec(*map(edits.get, names), fold="none"),
        tiny.load_model(get_model_directory("llama"), device="cpu"),
    )
    export_patch(result.out, "gguf", tmp_path / "edit.gguf")
    model_file, before = (
        llama_cpp.save_gguf(model, tmp_path / "tiny.gguf"),
        model(llama_cpp.IDS).logits[0, -1],
    )
    with result.patch.attach(model, tokenizer):
        after = model(llama_cpp.IDS).logits[0, -1]
    assert (after - before).abs().max() > 0.5
    torch.testing.assert_close(llama_cpp.compute_last_logits(model_file), before, rtol=0, atol=1e-3)
    torch.testing.assert_close(
        llama_cpp.compute_last_logits(model_file, flag, tmp_path / "edit.gguf"), after, rtol=0, atol=1e-3
    )
