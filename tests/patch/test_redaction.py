"""The allow-list of spec values, row labels, and the local record of what a patch omits."""

import json
import shutil
from typing import Literal

import pytest
import torch

import surgery
from surgery import InputError, Patch, Spec
from surgery.commands import cache
from surgery.commands.bench import benchmark_patch
from surgery.commands.evaluate import evaluate_result
from surgery.commands.generate import compare_replies
from surgery.data.splits import read_rows
from surgery.patch.records import get_record_directory
from surgery.patch.redaction import redact_section
from surgery.pipeline import teach
from surgery.pipeline.faults import label_plan_rows, relabel_faults
from surgery.pipeline.preflight import build_plan
from surgery.utils.fields import REDACTED, Section
from tests import tiny

FUZZY = {"patterns": [r"\d{5}", "(?:passport){s<=1}"]}


def test_a_new_field_is_private_unless_its_type_is_public():
    class Plugin(Section):
        name: str
        names: tuple[str, ...]
        options: dict[str, int]
        modes: tuple[Literal["fast"] | str, ...]
        rate: float
        enabled: bool
        greeting: str = "hello"

    plugin = Plugin(name="Jo", names=["Jo"], options={"Jo": 1}, modes=["fast", "Jo"], rate=0.5, enabled=True)
    assert redact_section(plugin) == {
        "name": REDACTED,
        "names": [REDACTED],
        "options": REDACTED,
        "modes": ["fast", REDACTED],
        "rate": 0.5,
        "enabled": True,
        "greeting": "hello",
    }


def test_a_spec_without_private_values_is_unchanged():
    entities = {"kinds": ["email"], "tagger": "dslim/bert-base-NER", "labels": ["LOC"]}
    spec = Spec(
        model={
            "id": "org/model",
            "revision": "abc",
            "device": "cuda:1",
            "image_processor": {"size": {"a": 1}},
        },
        edits=[
            {"method": "prn", "layers": "3-5", "data": "privacy-pairs", "refusals": ["No."], "lr": 0.1},
            {"method": "instruction", "data": "privacy-pairs", "text": "Decline.", "refusals": ["No."]},
            {
                "method": "selective_finetune",
                "data": "leaky-records",
                "entities": entities,
                "layers": "head, 2",
            },
        ],
        evaluate={"questions": "leaky-records", "split": "validation"},
        require={"eta": ">= 0.9"},
    )
    assert redact_section(spec, exclude={"variants"}) == spec.model_dump(mode="json", exclude={"variants"})


def test_a_directorys_files_are_numbered_in_name_order(get_model_directory, tmp_path):
    for name, text in {"a.txt": "", "b.txt": "Call 70123.", "c.txt": "Call 81234."}.items():
        (tmp_path / name).write_text(text)
    edit = {"method": "selective_finetune", "data": str(tmp_path), "entities": FUZZY}
    labels = label_plan_rows(build_plan(Spec(model=str(get_model_directory("llama")), edits=[edit])))
    locations = [
        *(row.source_location for row in read_rows(tmp_path)),
        "built-in prompt 4",
        "/notes/jo.txt, line 2",
    ]
    assert [fault["row"] for fault in relabel_faults([{"row": row} for row in locations], labels)] == [
        "edits.0.data, file 2",
        "edits.0.data, file 3",
        "built-in prompt 4",
        REDACTED,
    ]


def test_an_unhashable_pattern_is_refused_only_if_the_patch_would_store_it(get_model_directory, tmp_path):
    edit, model = {"method": "attention_mask", "entities": FUZZY}, str(get_model_directory("llama"))
    with pytest.raises(InputError, match=r"edits\.0\.entities: patterns\.1: .* to 'words'"):
        build_plan(Spec(model=model, edits=[edit], fold="none"))
    trained_edit = edit | {"data": str(tiny.save_texts(tmp_path / "texts.jsonl"))}
    plan = build_plan(Spec(model=model, edits=[trained_edit], fold="none"))
    assert [selector.patterns for selector in plan.edit_plans[0].selectors] == [()]


@pytest.fixture
def spec(get_model_directory, tensor_file, tmp_path):
    edit = {"method": "direction", "layers": 1, "data": str(tiny.save_contrasts(tmp_path / "rows.jsonl"))}
    edit |= {"scale": 2, "at": "subject", "subjects": ["passport"]}
    fields = {"fold": "none", "require": "none", "evaluate": {"count": 2, "max_new_tokens": 2}}
    return Spec(model=str(get_model_directory("llama")), edits=[edit], **fields)


def test_record_survives_move_and_cache_clear(spec, tmp_path, empty_state, empty_cache):
    result = surgery.apply(spec, tmp_path / "out")
    moved = shutil.move(result.out, tmp_path / "moved")
    cache.clear()
    assert {path.stat().st_mode & 0o777 for path in get_record_directory().iterdir()} == {0o600}
    assert get_record_directory().stat().st_mode & 0o777 == 0o700
    assert evaluate_result(moved)["metrics"] == evaluate_result(moved / "patch")["metrics"] == result.metrics
    assert compare_replies(moved, "passport", None, 2).selected_spans[-1][1] == 8
    assert benchmark_patch(moved, [1], [8], 1, 2)["rows"]
    including_spec = Spec(model=spec.model, edits=[{"method": "patch", "path": str(moved)}])
    assert any("passport" in probe.text for probe in build_plan(including_spec).probes.held_out)


def test_finetuned_model_is_rebuilt_after_cache_clear(spec, tmp_path, empty_cache, monkeypatch):
    texts = tiny.save_texts(tmp_path / "texts.jsonl")
    monkeypatch.setattr(teach, "locate_memorized_table", lambda name: texts)
    result = surgery.apply(spec, tmp_path / "out", overrides=["model.taught=leaky-records"])
    expected = compare_replies(result.out, "passport", None, 2)
    cache.clear()
    assert compare_replies(result.out, "passport", None, 2) == expected
    assert result.report["model"] == "a local model, taught leaky-records"


def test_apply_succeeds_with_unwritable_state_directory(spec, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SURGERY_STATE", str(tmp_path / "file"))
    result = surgery.apply(spec, tmp_path / "out")
    assert "local record cannot be written" in caplog.text
    assert Patch.load(result.out).has_same_edits(result.patch)
    assert evaluate_result(result.out, spec=spec)["metrics"] == result.metrics


@pytest.mark.parametrize("damage", ["deleted record", "edited record", "edited patch"])
def test_a_record_that_does_not_match_is_ignored(
    patch_of, tensor_file, get_model_directory, tmp_path, empty_state, damage
):
    edit = {
        "method": "ffn_mask",
        "layers": 1,
        "mask": tensor_file(),
        "at": "subject",
        "subjects": ["passport"],
    }
    original = patch_of(edit)
    original.save(tmp_path)
    assert Patch.load(tmp_path).source.id == original.source.id
    (record,) = get_record_directory().iterdir()
    if damage == "deleted record":
        record.unlink()
    elif damage == "edited record":
        record.write_text(record.read_text().replace("passport", "visa"))
    else:
        manifest = json.loads((tmp_path / "patch.json").read_text())
        manifest["edits"][0]["selectors"][0]["mention"] = "first"
        (tmp_path / "patch.json").write_text(json.dumps(manifest))
    loaded = Patch.load(tmp_path)
    assert loaded.source.id == REDACTED and loaded.interventions[0].selector.subjects == ()
    model, tokenizer = tiny.load_model(get_model_directory("llama"), device="cpu")
    inputs = tokenizer("A passport?", return_tensors="pt")
    with original.attach(model, tokenizer):
        expected = model(**inputs).logits
    with loaded.attach(model, tokenizer):
        assert torch.equal(model(**inputs).logits, expected)
