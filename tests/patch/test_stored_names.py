"""Every tensor key and manifest field of the patch format, and the errors that name them."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from surgery import InputError, Patch
from surgery.edits.deltas import DenseDelta, LowRankDelta, SparseDelta
from surgery.edits.edit import Edit
from surgery.edits.interventions import Mask, SoftMask, Steer
from surgery.models.families import Family
from surgery.models.source import ModelSource
from surgery.patch.fingerprint import Fingerprint
from surgery.patch.records import get_record_directory
from surgery.patch.verdict import GateResult, Verdict
from surgery.sites.selector import HashedWords, Selector
from surgery.sites.site import Site
from surgery.utils.fields import REDACTED
from surgery.utils.storage import compute_file_digest
from tests.patch_builders import create_tensor

TENSORS_BY_KEY = {
    key: create_tensor(*shape, seed=seed)
    for seed, (key, shape) in enumerate(
        {
            "0/a.weight": (4, 3),
            "0/a.weight+/left": (4, 2),
            "0/a.weight+/right": (2, 3),
            "0/a.weight++/values": (2,),
            "0/0/factors": (4,),
            "0/1/shift": (4,),
            "0/1/read": (1, 4),
            "0/1/write": (1, 4),
            "0/2/nodes": (4,),
            "0/2/first": (2, 3),
            "0/2/first_bias": (2,),
            "0/2/second": (1, 2),
            "0/2/second_bias": (1,),
            "stand_ins/a.weight": (4, 3),
            "fingerprint/values": (1, 2),
        }.items()
    )
} | {"0/a.weight++/indices": torch.tensor([1, 5]), "fingerprint/indices": torch.tensor([[0, 11]])}
MANIFEST_FIELDS = {
    "": "format_version verdict record_id model backend edits stand_ins tensors_sha256 fingerprint",
    "/verdict": "gates default_gates",
    "/verdict/gates": "name kind status criterion observed advice",
    "/model": "id revision dtype device activation_memory family parts taught image_processor",
    "/model/family": "decoder blocks attention fused_values ffn up down ffn_norm inputs_first vision "
    "image_sees_itself may_gain_biases",
    "/model/parts": "vision projection prompt blocks heads",
    "/edits": "method deltas selectors interventions instruction",
    "/edits/deltas": "kind weight",
    "/edits/selectors": "at subjects hashed_subjects mention patterns words kinds tagger labels",
    "/edits/selectors/hashed_subjects": "salt lengths hashes",
    "/edits/selectors/patterns": "salt parts",
    "/edits/selectors/patterns/parts": "length digest masked_source",
    "/edits/selectors/words": "salt lengths hashes",
    "/edits/interventions": "kind layer point selector",
    "/stand_ins": "kind weight",
    "/fingerprint": "model_type shapes",
}


def get_tensors(prefix, *suffixes):
    return [TENSORS_BY_KEY[f"{prefix}/{suffix}"] for suffix in suffixes]


@pytest.fixture
def patch():
    words = HashedWords.from_phrases(["Jo"])
    selector = Selector(at="entities", subjects=["passport"], patterns=["Bartholomew"], words=words)
    deltas = [
        DenseDelta("a.weight", TENSORS_BY_KEY["0/a.weight"]),
        LowRankDelta("a.weight", *get_tensors("0/a.weight+", "left", "right")),
        SparseDelta("a.weight", *get_tensors("0/a.weight++", "indices", "values")),
    ]
    soft_mask_tensors = [tensor for key, tensor in TENSORS_BY_KEY.items() if key.startswith("0/2/")]
    interventions = [
        Mask(Site(0), selector, TENSORS_BY_KEY["0/0/factors"]),
        Steer(Site(1, "block"), selector, *(TENSORS_BY_KEY[key] for key in TENSORS_BY_KEY if "0/1/" in key)),
        SoftMask(Site(2, "values"), selector, *soft_mask_tensors),
    ]
    gate = GateResult(name="eta", kind="efficacy", status="passed", criterion=">= 0.5", observed="1")
    return Patch(
        ModelSource(id="org/model", family=Family(), parts={"vision": "/a.pth", "projection": "/b.pth"}),
        Fingerprint("llama", {"a.weight": [4, 3]}, *get_tensors("fingerprint", "indices", "values")),
        [Edit("prn", deltas, interventions)],
        "torch",
        [DenseDelta("a.weight", TENSORS_BY_KEY["stand_ins/a.weight"])],
        Verdict(gates=(gate,)),
    )


def list_field_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_field_paths(item, prefix)}
    paths = set()
    for key, child in value.items() if isinstance(value, dict) else ():
        paths |= {f"{prefix}/{key}", *list_field_paths(child, f"{prefix}/{key}")}
    return paths


def test_tensor_keys(patch, tmp_path):
    patch.save(tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "patch.safetensors"), TENSORS_BY_KEY, rtol=0, atol=0)
    assert Patch.load(tmp_path).has_same_edits(patch)


def test_manifest_and_record_fields(patch, tmp_path, empty_state):
    patch.save(tmp_path)
    manifest = json.loads((tmp_path / "patch.json").read_text())
    expected = {f"{prefix}/{name}" for prefix, names in MANIFEST_FIELDS.items() for name in names.split()}
    assert list_field_paths(manifest) == expected
    (edit,) = manifest["edits"]
    assert [entry["kind"] for entry in edit["deltas"]] == ["dense", "low_rank", "sparse"]
    assert [(entry["kind"], entry["point"]) for entry in edit["interventions"]] == [
        ("mask", "ffn"),
        ("steer", "block"),
        ("soft_mask", "values"),
    ]
    (record_path,) = get_record_directory().iterdir()
    assert list(json.loads(record_path.read_text())) == ["model", "selectors", "spec"]


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("0/a.weight", torch.zeros(3, 4), "has shape [3, 4]; patch.json specifies [4, 3]"),
        ("0/a.weight+/right", torch.zeros(2, 5), "has shape [2, 5]; patch.json specifies [2, 3]"),
        ("0/a.weight++/values", torch.zeros(3), "has shape [3]; patch.json specifies [2]"),
        ("0/a.weight++/indices", torch.tensor([1, 12]), "must be strictly increasing"),
        ("0/1/write", torch.zeros(2, 4), "has shape [2, 4]; patch.json specifies [1, 4]"),
        ("0/0/factors", torch.zeros(1, 4), "has shape [1, 4]; expected 1 dimensions"),
        ("0/0/factors", torch.zeros(4).half(), "has dtype torch.float16; expected torch.float32"),
        ("0/0/factors", torch.full((4,), torch.nan), "contains NaN or infinity"),
        ("fingerprint/indices", torch.tensor([[0, 12]]), "has an index outside a.weight"),
        ("0/2/first", None, "is missing"),
        ("0/3/factors", torch.zeros(4), "is not listed in patch.json"),
    ],
)
def test_invalid_tensor_error_names_key(patch, tmp_path, key, tensor, message):
    patch.save(tmp_path)
    tensors = {name: value for name, value in (TENSORS_BY_KEY | {key: tensor}).items() if value is not None}
    save_file(tensors, tmp_path / "patch.safetensors")
    manifest = json.loads((tmp_path / "patch.json").read_text())
    manifest["tensors_sha256"] = compute_file_digest(tmp_path / "patch.safetensors")
    (tmp_path / "patch.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError) as raised:
        Patch.load(tmp_path)
    assert f"tensor '{key}' {message}" in str(raised.value)


@pytest.mark.parametrize("model_id", [REDACTED, "", "<in memory>"])
def test_save_without_hub_id_or_directory(patch, tmp_path, model_id):
    replace(patch, source=ModelSource.model_construct(id=model_id)).save(tmp_path)
    assert json.loads((tmp_path / "patch.json").read_text())["model"]["id"] == REDACTED
    assert Patch.load(tmp_path).has_same_edits(patch)
