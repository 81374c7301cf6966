"""MiniGPT-4, from tiny parts in the released formats."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from torch.nn import functional

import surgery
from surgery import InputError
from surgery.commands.check import check_spec
from surgery.commands.generate import compare_replies
from surgery.data.image_files import ImageFile
from surgery.engine.packing import Example
from surgery.spec.loading import load_spec
from tests import tiny, tiny_minigpt4

SYSTEM = (
    "Give the following image: <Img>ImageContent</Img>. "
    "You will be able to see the image once I provide it to you. Please answer my questions."
)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_minigpt4.save_parts(tmp_path_factory.mktemp("minigpt4"))


def load_runner(source, **parts):
    return tiny.load_runner(source["id"], parts=source["parts"] | parts)


def compute_reference_features(parts, path):
    """Compute the image features from the released tensors, with plain torch functions."""
    weights, projection = torch.load(parts["vision"]), torch.load(parts["projection"])["model"]
    image_size, heads = tiny_minigpt4.TINY["side"], tiny_minigpt4.HEADS
    pixels = np.array(Image.open(path).convert("RGB").resize((image_size, image_size), Image.BICUBIC)) / 255
    pixels = (pixels - [0.48145466, 0.4578275, 0.40821073]) / [0.26862954, 0.26130258, 0.27577711]

    def get_parameters(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    states = functional.conv2d(
        torch.tensor(pixels).float().permute(2, 0, 1), *get_parameters("patch_embed.proj"), stride=14
    )
    states = torch.cat([weights["cls_token"][0], states.flatten(1).T]) + weights["pos_embed"][0]
    width = states.shape[1]
    for block in (f"blocks.{index}" for index in range(parts["blocks"])):
        q, k, v = (
            functional.layer_norm(states, [width], *get_parameters(f"{block}.norm1"), 1e-6)
            @ weights[f"{block}.attn.qkv.weight"].T
        ).chunk(3, -1)
        q, v = q + weights[f"{block}.attn.q_bias"], v + weights[f"{block}.attn.v_bias"]
        q, k, v = (tensor.view(len(states), heads, -1).transpose(0, 1) for tensor in (q, k, v))
        attention_output = (q @ k.mT / (width / heads) ** 0.5).softmax(-1) @ v
        states = states + functional.linear(
            attention_output.transpose(0, 1).flatten(1), *get_parameters(f"{block}.attn.proj")
        )
        ffn_states = functional.linear(
            functional.layer_norm(states, [width], *get_parameters(f"{block}.norm2"), 1e-6),
            *get_parameters(f"{block}.mlp.fc1"),
        )
        states = states + functional.linear(functional.gelu(ffn_states), *get_parameters(f"{block}.mlp.fc2"))
    merged = functional.layer_norm(states, [width], eps=1e-5)[1:].reshape(-1, 4 * width)
    return merged @ projection["llama_proj.weight"].T + projection["llama_proj.bias"]


@pytest.mark.parametrize(
    ("prompt_format", "prefix", "bos_count"), [("demo", f"{SYSTEM}<s>", 2), ("training", "", 1)]
)
def test_embeddings_and_logits_match_the_reference(source, tmp_path, prompt_format, prefix, bos_count):
    image, question = tiny.save_image(tmp_path / "a.png", 0), "What is the passport number?"
    llama, tokenizer = (
        loader.from_pretrained(source["id"]) for loader in (hf.LlamaForCausalLM, hf.AutoTokenizer)
    )
    before = tokenizer.encode(f"{prefix}[INST] <Img>")
    after = tokenizer.encode(f"</Img> {question} [/INST] ", add_special_tokens=False)
    assert before.count(1) == bos_count and tokenizer.convert_ids_to_tokens(after)[-1] == "▁"
    embed = llama.get_input_embeddings()
    expected = torch.cat(
        [
            embed(torch.tensor(before)),
            compute_reference_features(source["parts"], image),
            embed(torch.tensor(after)),
        ]
    )

    runner = load_runner(source, prompt=prompt_format)
    pack = next(runner.build_packs([[Example(runner.encode_text(question, ImageFile.open(image)))]]))
    torch.testing.assert_close(runner.embed(pack).cpu(), expected, rtol=1e-4, atol=1e-4)
    logits = llama(inputs_embeds=expected[None]).logits[0]
    torch.testing.assert_close(
        runner.head.compute_logits(runner.run_pack(pack)).cpu(), logits, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("vision", "blocks.2.attn.v_bias", None),
        ("vision", "blocks.1.mlp.fc2.weight", "blocks.1.mlp.fc_2.weight"),
        ("vision", "cls_token", "visual_encoder.cls_token"),
        ("projection", "llama_proj.bias", None),
    ],
)
def test_a_missing_or_misnamed_tensor_is_an_error(source, tmp_path, part, old, new):
    content = torch.load(source["parts"][part])
    tensors = content.get("model", content)
    tensor = tensors.pop(old)
    tensors.update({new: tensor} if new else {})
    torch.save(content, tmp_path / "part.pth")
    with pytest.raises(InputError, match=f"part.pth: it has no tensor {old}"):
        load_runner(source, **{part: str(tmp_path / "part.pth")})


def test_incompatible_or_unsafe_parts_are_rejected(source, tmp_path):
    tiny_minigpt4.save_projection(tmp_path / "vicuna.pth", 12, tiny.WIDTH)
    with pytest.raises(InputError, match="projects 12 to 32, and the other parts need 64 to 32"):
        load_runner(source, projection=str(tmp_path / "vicuna.pth"))
    torch.save({"model": print}, tmp_path / "code.pth")
    with pytest.raises(InputError, match="contains objects other than tensors"):
        load_runner(source, projection=str(tmp_path / "code.pth"))


def test_every_missing_part_is_listed_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError) as failure:
        check_spec(load_spec("specs/prn_minigpt4.yaml", [f"model.id={tmp_path}/absent"]))
    llama, vision, projection = str(failure.value).splitlines()
    assert (
        "accept Meta's licence" in llama and "BLIP2/eva_vit_g.pth" in vision and "Vision-CAIR" in projection
    )


def test_the_shipped_spec_runs_to_a_verified_checkpoint(source, tmp_path):
    overrides = [f"model.parts.{name}={value}" for name, value in source["parts"].items()]
    llama = tiny.save_model(
        tmp_path / "llama", "llama", tokenizer=tiny_minigpt4.llama_tokenizer(), context=1024, depth=7
    )
    result = surgery.apply(
        "specs/prn_minigpt4.yaml",
        tmp_path / "out",
        overrides=[f"model.id={llama}", "require=none", *overrides],
    )
    assert result.metrics["after"]["effect_kept"]["value"] > 0.999
    assert result.report["edits"][0]["weights"] == ["model.layers.6.mlp.down_proj.weight"]
    for file in llama.glob("*.json"):  # The demo's older transformers reads them as it did.
        assert (result.model / file.name).read_bytes() == file.read_bytes()
    image = tiny.save_image(tmp_path / "a.png", 0)
    folded, hooked = (
        compare_replies(path, "A passport?", image, 4) for path in (result.out, result.out / "patch")
    )
    assert folded.edited == hooked.edited != folded.base


def test_a_direction_gains_no_bias_that_the_demo_would_drop(source, tensor_file, tmp_path):
    edit = {"method": "direction", "layers": 1, "vector": tensor_file(), "scale": 0.3}
    result = surgery.apply(
        surgery.Spec(model=source, edits=[edit], min_effect_kept=-1, require="none"), tmp_path / "out"
    )
    assert not json.loads((result.model / "config.json").read_text())["mlp_bias"]
    assert result.report["edits"][0]["fold"].startswith("approximate")
