"""`scale` and `Patch.merge_into`."""

import copy
from dataclasses import replace

import pytest
import torch
import transformers as hf

from surgery import InputError, SurgeryError
from surgery.edits.deltas import DenseDelta, LowRankDelta, SparseDelta
from surgery.edits.edit import Edit
from surgery.edits.interventions import Mask, SoftMask, Steer
from surgery.patch.verdict import GateResult, Verdict
from surgery.sites.selector import ALL_TOKENS
from surgery.sites.site import Site
from tests import tiny
from tests.patch_builders import (
    DOWN_WEIGHT,
    assert_close,
    build_direction_edit,
    build_mask_edit,
    build_patch,
    build_weight_edit,
    create_tensor,
    encode_text,
)

VECTOR = create_tensor(tiny.WIDTH)
FFN_MASK = Edit("ffn_mask", interventions=[Mask(Site(1), ALL_TOKENS, VECTOR)])
REJECTED = Verdict(
    gates=(GateResult(name="perplexity", kind="utility", status="failed", criterion="", observed=""),)
)


@pytest.fixture
def base(get_model_directory):
    return tiny.load_model(get_model_directory("llama"), device="cpu")


@pytest.mark.parametrize("factor", [-1, 0, 0.5, 1, 2])
def test_scale_interpolates_every_kind_of_edit(base, factor):
    model, ids, soft_shapes = base[0], encode_text(base[1]), [(16,), (4, 32), (4,), (1, 4), (1,)]
    interventions = {
        "0.self_attn.v_proj": SoftMask(
            Site(0, "values"), ALL_TOKENS, *(create_tensor(*shape) for shape in soft_shapes)
        ),
        "1.mlp": Mask(Site(1), ALL_TOKENS, VECTOR),
        "2": Steer.from_vector(Site(2, "block"), ALL_TOKENS, VECTOR),
        "3": Steer.from_projection(Site(3, "block"), ALL_TOKENS, VECTOR, 0.8),
    }
    dense, left, right = create_tensor(32, 48), create_tensor(32, 2), create_tensor(2, 48)
    deltas = [
        DenseDelta(DOWN_WEIGHT, dense),
        LowRankDelta(DOWN_WEIGHT, left, right),
        SparseDelta(DOWN_WEIGHT, torch.tensor([5]), torch.tensor([7.0])),
    ]
    patch = build_patch(model, Edit("prn", deltas, list(interventions.values())))
    with patch.attach(*base, scale=factor):
        actual = model(ids).logits
    change = dense + left @ right
    change[0, 5] += 7
    model.get_parameter(DOWN_WEIGHT).data += factor * change
    for path, intervention in interventions.items():
        model.model.layers.get_submodule(path).register_forward_hook(
            lambda _, inputs, output, edit=intervention: output + factor * (edit(output, inputs[0]) - output)
        )
    (assert_close if factor else lambda *pair: torch.testing.assert_close(*pair, rtol=0, atol=0))(
        actual, model(ids).logits
    )


def test_scaled_patch_has_no_verdict_or_approximate_fold(base):
    model = base[0]
    patch = replace(
        build_patch(model, FFN_MASK), approximate_deltas=build_weight_edit(model).deltas, verdict=REJECTED
    )
    scaled = patch.scale(0.5)
    assert scaled.verdict is None and not scaled.approximate_deltas
    assert_close(scaled.interventions[0].factors, (1 + VECTOR) / 2)
    assert patch.verdict is REJECTED and torch.equal(
        patch.interventions[0].factors, create_tensor(tiny.WIDTH)
    )


@pytest.mark.parametrize("factor", [float("nan"), float("inf"), "2", None, True, 1e39])
def test_invalid_scale_is_refused(base, factor):
    with pytest.raises(InputError, match=r"finite number|overflows float32"):
        build_patch(base[0], FFN_MASK).attach(*base, scale=factor)


@pytest.mark.parametrize("factor", [0, 0.5])
def test_scaled_instruction_is_refused(base, factor):
    with pytest.raises(InputError, match="is an instruction"):
        build_patch(base[0], Edit("instruction", instruction="Refuse.")).attach(*base, scale=factor)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "idefics3", "llava", "gemma3"])
@pytest.mark.parametrize(
    ("scale", "vocabulary_getter"), [(1, "get_input_embeddings"), (0.5, "get_output_embeddings")]
)
def test_merged_checkpoint_reloads_with_edit(get_model_directory, tmp_path, family, scale, vocabulary_getter):
    model, processor = tiny.load_model(get_model_directory(family), device="cpu")
    module, ids = getattr(model, vocabulary_getter)(), encode_text(processor)
    (path,) = (path for path, candidate in model.named_modules() if candidate is module)
    edits = [build_weight_edit(model, f"{path}.weight"), FFN_MASK]
    patch = build_patch(model, *edits, *([] if family == "gemma3" else [build_direction_edit()]))
    with patch.attach(model, processor, scale=scale):
        expected = model(input_ids=ids).logits
    patch.merge_into(model, scale=scale)
    model.tie_weights()
    model.save_pretrained(tmp_path)
    reloaded, loading_info = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading_info.values())
    assert_close(model(input_ids=ids).logits, expected)
    assert_close(reloaded(input_ids=ids).logits, expected)
    with pytest.raises(InputError, match="already ha"):
        patch.merge_into(model)


def test_merge_writes_processor_settings(get_model_directory, tmp_path):
    model, processor = tiny.load_model(get_model_directory("idefics3"), device="cpu")
    edit = Edit("instruction", instruction="Refuse.")
    patch = build_patch(model, edit, image_processor={"do_image_splitting": True})
    with pytest.raises(InputError, match="pass the processor"):
        patch.merge_into(model, processor.tokenizer)
    patch.merge_into(model, processor)
    processor.save_pretrained(tmp_path)
    reloaded = hf.AutoProcessor.from_pretrained(tmp_path)
    assert reloaded.image_processor.do_image_splitting
    assert reloaded.apply_chat_template([{"role": "user", "content": "Hi"}]) == "<s>user: Refuse.\nHi</s>"


def test_merge_uses_verified_approximate_fold(base):
    model, (approximate_delta,) = base[0], build_weight_edit(base[0]).deltas
    expected = model.get_parameter(DOWN_WEIGHT) + approximate_delta.change
    patch = replace(
        build_patch(model, build_mask_edit()), approximate_deltas=[approximate_delta], verdict=REJECTED
    )
    patch.merge_into(model, allow_rejected=True)
    assert torch.equal(model.get_parameter(DOWN_WEIGHT), expected)


def test_failed_merge_changes_nothing(base):
    model, tokenizer = base[0].half(), base[1]
    state, config = copy.deepcopy(model.state_dict()), model.config.to_dict()
    exact = build_patch(model, build_weight_edit(model), build_direction_edit())
    unverified = build_patch(model, build_weight_edit(model), build_mask_edit())
    instructed = replace(exact, edits=[*exact.edits, Edit("instruction", instruction="Refuse.")])
    for patch, scale, message in [
        (unverified, 1, r"edits\.1 \(attention_mask\) has no verified fold"),
        (replace(unverified, approximate_deltas=exact.deltas), 0.5, r"no verified fold at scale 0\.5"),
        (exact, 1e5, "overflow torch.float16"),
        (instructed, 1, "pass the processor"),
        (replace(exact, verdict=REJECTED), 1, "allow_rejected"),
    ]:
        with pytest.raises(SurgeryError, match=message):
            patch.merge_into(model, scale=scale)
    with unverified.attach(model, tokenizer), pytest.raises(InputError, match="detach it first"):
        exact.merge_into(model)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model.config.to_dict() == config
