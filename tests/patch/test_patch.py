"""A fitted patch: saving, loading and identifying its base model."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import surgery
from surgery import InputError, Patch
from surgery.edits.deltas import SparseDelta, apply_deltas_, to_dense_delta
from surgery.patch.fingerprint import SAMPLE_COUNT, Fingerprint
from tests import tiny


@pytest.fixture(scope="module")
def result(tmp_path_factory, get_model_directory, table):
    directory = tmp_path_factory.mktemp("patched")
    return surgery.apply(
        tiny.save_spec(directory / "spec.yaml", get_model_directory("llama"), table("llama")),
        directory / "out",
    )


@pytest.fixture
def base(get_model_directory):
    return tiny.load_model(get_model_directory("llama"), device="cpu")


def test_save_and_load_round_trip(result, tmp_path):
    Patch.load(result.out).save(tmp_path / "copy")
    copy = Patch.load(tmp_path / "copy")
    assert [delta.weight for delta in copy.deltas] == [delta.weight for delta in result.patch.deltas]
    assert all(torch.equal(a.change, b.change) for a, b in zip(copy.deltas, result.patch.deltas, strict=True))
    assert json.loads((tmp_path / "copy" / "patch.json").read_text())["format_version"] == 2
    with pytest.raises(InputError, match="already exists"):
        copy.save(tmp_path / "copy")


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_equals_the_checkpoint(result, base, side):
    model, tokenizer = base
    inputs = tokenizer(["passport?", "What is the passport number?"], padding=True, padding_side=side)
    inputs, folded = inputs.convert_to_tensors("pt"), tiny.load_model(result.model, device="cpu")[0]
    keys = list(model.state_dict())
    with result.patch.attach(model, tokenizer):
        assert list(model.state_dict()) == keys
        for options in ({}, {"use_cache": False}, {"num_beams": 2}):
            replies = (variant.generate(**inputs, max_new_tokens=4, **options) for variant in (model, folded))
            assert torch.equal(*replies)


def test_exception_restores_weights(result, base):
    model, tokenizer = base
    with pytest.raises(ZeroDivisionError), result.patch.attach(model, tokenizer):
        raise ZeroDivisionError
    saved = load_file(f"{result.patch.source.id}/model.safetensors")
    assert all(torch.equal(weight, saved[key]) for key, weight in model.state_dict().items())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_attach_in_another_dtype(result, base, dtype):
    model, delta = base[0].to(dtype), result.patch.deltas[0]
    expected = (model.get_parameter(delta.weight) + delta.change).to(dtype)
    with result.patch.attach(model):
        assert torch.equal(model.get_parameter(delta.weight), expected)


def test_attach_to_compiled_model(result, base):
    ids = torch.arange(10, 20)[None]
    compiled = torch.compile(base[0], backend="eager")
    before = compiled(ids, use_cache=False).logits
    with result.patch.attach(compiled):
        assert torch.equal(
            compiled(ids, use_cache=False).logits, tiny.load_model(result.model, device="cpu")[0](ids).logits
        )
    assert torch.equal(compiled(ids, use_cache=False).logits, before)


def test_attach_sets_and_restores_processor_settings(tmp_path, spec_file, get_model_directory):
    tiling = ["model.image_processor.do_image_splitting=true"]
    patch = surgery.apply(spec_file("idefics3"), tmp_path / "out", overrides=tiling).patch
    model, processor = tiny.load_model(get_model_directory("idefics3"))
    with patch.attach(model, processor):
        assert processor.image_processor.do_image_splitting
    assert not processor.image_processor.do_image_splitting


def test_attach_rejects_other_models(result, base, get_model_directory, tmp_path):
    directories_by_message = {
        "is for a model of type llama": get_model_directory("gpt2"),
        "differs from that of the model it was fitted on": tiny.save_model(tmp_path, "llama", seed=1),
        "already has it": result.model,
    }
    for message, directory in directories_by_message.items():
        with pytest.raises(InputError, match=message), result.patch.attach(*tiny.load_model(directory)):
            pass
    with (
        result.patch.attach(*base),
        pytest.raises(InputError, match="already has it"),
        result.patch.attach(*base),
    ):
        pass


@pytest.mark.parametrize("entry_count", [0, 1, SAMPLE_COUNT - 1, SAMPLE_COUNT, 300])
def test_sparse_and_dense_deltas_have_equal_fingerprints(base, entry_count):
    model, name, generator = base[0], "model.layers.1.mlp.down_proj.weight", torch.Generator().manual_seed(0)
    weight = model.get_parameter(name)
    indices = torch.randperm(weight.numel(), generator=generator)[:entry_count].sort().values
    sparse = [SparseDelta(name, indices, torch.randn(entry_count, generator=generator))]
    fingerprint = Fingerprint.from_model(model, sparse)
    assert torch.equal(
        fingerprint.indices, Fingerprint.from_model(model, [to_dense_delta(weight, sparse)]).indices
    )
    fingerprint.check(model, sparse)
    if entry_count:
        apply_deltas_(weight, sparse)
        with pytest.raises(InputError, match="this model already has it"):
            fingerprint.check(model, sparse)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("patch.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        ("patch.json", lambda data: data[:50], "cannot be read"),
        ("patch.json", lambda data: data.replace(b'version": 2', b'version": 3'), "format version 3"),
        (
            "patch.json",
            lambda data: data.replace(b"layers.1.mlp.down", b"layers.0.mlp.down", 1),
            r"tensor '0/model\.layers\.0\.mlp\.down_proj\.weight' is missing",
        ),
    ],
)
def test_a_damaged_patch_is_refused(result, tmp_path, name, corrupt, message):
    directory = shutil.copytree(result.out / "patch", tmp_path / "patch")
    (directory / name).write_bytes(corrupt((directory / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        Patch.load(directory)


def test_format_1_patch_loads_completely():
    patch = Patch.load(Path(__file__).parents[1] / "patches" / "format_1")
    (delta,), (mask, add, project) = patch.deltas, patch.interventions
    ramp = torch.arange(4.0)
    assert torch.equal(delta.change, torch.outer(ramp, ramp[:2]))
    assert torch.equal(patch.approximate_deltas[0].change, -delta.change)
    assert [
        (intervention.site.layer, intervention.site.point, intervention.selector.at)
        for intervention in (mask, add, project)
    ] == [
        (0, "values", "entities"),
        (0, "block", "subject_last"),
        (0, "block", "all"),
    ]
    assert [intervention(ramp).tolist() for intervention in (mask, add, project)] == [
        [0, 1, 4, 9],
        [0, 2, 4, 6],
        [0, 1, 2, 0],
    ]
    assert mask.selector.find_spans("12 for Jo Bloggs", []) == [(0, 2), (7, 16)]
