"""The patch contract on every built-in family, and on one that a spec describes."""

import pytest
import torch
import transformers as hf
from PIL import Image

import surgery
from surgery import InputError
from surgery.backends.editing import apply_edits
from surgery.engine.packing import Example, Prompt
from surgery.models.families import FAMILIES
from surgery.sites.site import Site
from surgery.spec.loading import validate_spec
from tests import tiny
from tests.methods.test_contract import TEXTS, assert_close, generate_logits

ATTENTION_MASK = {"method": "attention_mask", "entities": {"patterns": [r"\d{4,}"]}, "strength": 0.8}


@pytest.fixture(scope="module", params=FAMILIES)
def fitted_patch(request, tmp_path_factory, get_model_directory, table, tensor_file):
    """One patch with every kind of delta and intervention."""
    directory, family = tmp_path_factory.mktemp("family"), request.param
    texts, pairs = (
        str(tiny.save_texts(directory / "texts.jsonl")),
        {"data": str(table(family)), "widen": False},
    )
    edits = [
        {"method": "prn", "layers": 1, "epochs": 2, "lr": 0.01, "train": "ffn", **pairs},
        {"method": "memit", "layers": 2, "steps": 2, "covariance_weight": 10, **pairs},
        {
            "method": "selective_finetune",
            "data": texts,
            "entities": ATTENTION_MASK["entities"],
            "fraction": 0.05,
            "steps": 2,
            "layers": "1-2",
        },
        {
            "method": "ffn_mask",
            "layers": 1,
            "mask": tensor_file(1),
            "at": "subject_last",
            "subjects": ["passport"],
        },
        {"method": "direction", "layers": "1-2", "vector": tensor_file(0), "at": "generated"},
        {**ATTENTION_MASK, "layers": 2},
    ]
    return tiny.fit_patch(get_model_directory(family), edits)


@pytest.fixture
def base(fitted_patch):
    model, processor = tiny.load_model(fitted_patch.source.id, device="cpu")
    return model, getattr(processor, "tokenizer", processor), processor


def test_patch_contract(fitted_patch, base, tmp_path):
    model, tokenizer, processor = base
    ids = tokenizer(TEXTS[0], return_tensors="pt").input_ids
    before, unedited_states = (
        generate_logits(model, tokenizer, fitted_patch, TEXTS),
        model(ids, output_hidden_states=True).hidden_states[1],
    )
    with fitted_patch.attach(model, processor):
        batched_logits = generate_logits(model, tokenizer, fitted_patch, TEXTS)
        assert torch.equal(model(ids, output_hidden_states=True).hidden_states[1], unedited_states)
        assert_close(
            batched_logits,
            torch.cat([generate_logits(model, tokenizer, fitted_patch, [text]) for text in TEXTS]),
        )
        assert_close(batched_logits, generate_logits(model, tokenizer, fitted_patch, TEXTS, use_cache=False))
    assert (batched_logits - before).abs().max() > 1e-2
    assert torch.equal(generate_logits(model, tokenizer, fitted_patch, TEXTS), before)
    fitted_patch.save(tmp_path / "patch")
    with surgery.Patch.load(tmp_path / "patch").attach(model, processor):
        assert torch.equal(generate_logits(model, tokenizer, fitted_patch, TEXTS), batched_logits)


@pytest.mark.parametrize("backend", ["torch", "nnsight"])
def test_backend_logits_match_attach(fitted_patch, base, backend):
    (model, tokenizer, processor), runner = (
        base,
        tiny.load_runner(fitted_patch.source.id, backend, device="cpu"),
    )
    ids = tokenizer(TEXTS[0], return_tensors="pt").input_ids
    with fitted_patch.attach(model, processor), apply_edits(runner, fitted_patch.edits), torch.no_grad():
        pack = next(runner.build_packs([[Example(Prompt(tuple(ids[0].tolist())))]]))
        assert_close(runner.head.compute_logits(runner.run_pack(pack)), model(input_ids=ids).logits[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_only_values_are_scaled(patch_of, family):
    """A masked token keeps its keys, and its values are zero."""
    patch = patch_of({**ATTENTION_MASK, "strength": 1, "layers": 0}, family=family)
    model, processor = tiny.load_model(patch.source.id, device="cpu")
    ids, caches = getattr(processor, "tokenizer", processor)("12345 a", return_tensors="pt").input_ids, []
    caches.append(model(input_ids=ids, use_cache=True).cache.layers[0])
    with patch.attach(model, processor):
        caches.append(model(input_ids=ids, use_cache=True).cache.layers[0])
    assert torch.equal(caches[0].keys, caches[1].keys)
    assert not caches[1].values[:, :, 1:6].any() and torch.equal(
        caches[0].values[:, :, 6:], caches[1].values[:, :, 6:]
    )


def test_a_direction_folds_through_a_norm_that_follows_the_ffn(get_model_directory, tensor_file, tmp_path):
    edit = {"method": "direction", "layers": 3, "vector": tensor_file(), "scale": 0.1}
    spec = surgery.Spec(
        model=str(get_model_directory("gemma3_text")), edits=[edit], min_effect_kept=-1, require="none"
    )
    effect_kept = surgery.apply(spec, tmp_path / "out").report["approximate_fold"]["validation_effect_kept"]
    assert effect_kept["least_squares"] > 0.4


OPT = {
    "decoder": "model.decoder",
    "attention": [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")],
    "ffn": "",
    "up": ["fc1"],
    "down": "fc2",
}
STARCODER = {"up": ["c_fc"], "down": "c_proj"}


def test_custom_family_is_edited_and_folded(get_model_directory, table, tmp_path):
    edits = [
        {
            "method": "prn",
            "layers": "1-2",
            "data": str(table("llama")),
            "epochs": 2,
            "lr": 0.01,
            "widen": False,
        }
    ]
    source = {"id": str(get_model_directory("starcoder2"))}
    with pytest.raises(
        InputError, match=r"'starcoder2' is not built in: give its module paths in 'model\.family'"
    ):
        surgery.apply(surgery.Spec(model=source, edits=edits), tmp_path / "out")
    result = surgery.apply(
        surgery.Spec(model=source | {"family": STARCODER}, edits=edits, require="none"), tmp_path / "out"
    )
    model, folded = (hf.AutoModelForCausalLM.from_pretrained(path) for path in (source["id"], result.model))
    with surgery.Patch.load(result.out).attach(model):
        assert torch.equal(*(candidate(torch.arange(9)[None]).logits for candidate in (model, folded)))
    assert result.patch.family.get_projection_path(Site(1)) == "model.layers.1.mlp.c_proj"


@pytest.mark.parametrize(
    ("model_type", "paths", "message"),
    [
        ("starcoder2", {}, "model.layers.0.mlp has no module 'gate_proj'"),
        ("starcoder2", STARCODER | {"down": "c_fc"}, "has 48 outputs, and the hidden size is 32"),
        ("starcoder2", STARCODER | {"up": ["act"]}, "not a Linear"),
        ("starcoder2", STARCODER | {"fused_values": "last"}, "does not match 'fused_values: last'"),
        ("granite", {}, "does not give its own logits"),
        ("opt", OPT, r"gives \[\d+, 32\], and \[1, \d+, 32\] is needed"),
    ],
)
def test_invalid_family_paths_are_rejected(get_model_directory, model_type, paths, message):
    with pytest.raises(InputError, match=message):
        tiny.load_runner(get_model_directory(model_type), family=paths)


def test_chatglm_names_its_successor(tmp_path):
    with pytest.raises(InputError, match=r"ChatGLM-6B .*glm-4-9b-chat-hf"):
        validate_spec({"model": "THUDM/chatglm-6b", "edits": [ATTENTION_MASK]})
    (tmp_path / "config.json").write_text('{"model_type": "chatglm"}')
    with pytest.raises(InputError, match="glm-4-9b-chat-hf"):
        tiny.load_model(tmp_path)


def test_gradient_accumulation_does_not_change_the_result(get_model_directory, table):
    edit = {
        "method": "prn",
        "layers": 1,
        "data": str(table("llama")),
        "epochs": 3,
        "lr": 1e-3,
    }
    source = {"id": str(get_model_directory("llama")), "activation_memory": 1e-4}
    assert tiny.load_runner(source["id"], activation_memory=1e-4).pack_tokens < 20
    accumulated, single_pass = (
        tiny.fit_patch(model, [edit]).deltas[0].change for model in (source, source["id"])
    )
    torch.testing.assert_close(accumulated, single_pass, rtol=0, atol=1e-5)


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_bfloat16_image_features_match_float32(get_model_directory, family):
    runner = tiny.load_runner(get_model_directory(family), dtype="bfloat16", device="cpu")
    image = Image.effect_noise((90, 40), 80).convert("RGB")
    actual = runner.vision.encoder.encode(image)["features"].float()
    assert runner.model.config.vision_config._attn_implementation == "sdpa"
    runner.model.float()
    expected = runner.vision.encoder.encode(image)["features"]
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_a_model_is_loaded_without_code_from_the_hub(get_model_directory):
    assert not tiny.load_model(get_model_directory("llama"))[0].use_kernels
