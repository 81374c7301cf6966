"""Kills, damaged caches, and specs and patches with random mutations."""

import copy
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import StringIO
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from safetensors.torch import load_file, save_file

import surgery
from surgery import InputError
from surgery.commands.check import check_spec
from surgery.data.splits import read_rows
from surgery.datasets.builtin import locate_table
from surgery.edits.deltas import DenseDelta, LowRankDelta, SparseDelta
from surgery.edits.edit import Edit
from surgery.engine.tokens import TokenFinder
from surgery.sites.selector import Selector
from surgery.spec.loading import load_spec
from surgery.utils.storage import compute_file_digest, compute_tree_digest
from surgery.utils.tensor_stores import DiskCache
from tests import tiny

INVALID_VALUES = [
    None,
    "",
    " ",
    0,
    -1,
    1,
    2,
    0.5,
    10**12,
    1e308,
    True,
    "auto",
    "all",
    "é\n\0",
    "absent/x",
    ".",
    "(",
    "1-",
    [],
    {},
    [[]],
    [0],
    ["a"],
    {"a": 1},
]


@pytest.fixture(scope="module")
def spec_content(tmp_path_factory, get_model_directory, table, tensor_file):
    texts, entities = (
        str(tiny.save_texts(tmp_path_factory.mktemp("texts") / "t.jsonl")),
        {"patterns": [r"\d{4,}"], "words": ["a"]},
    )
    pairs = {"data": str(table("llama")), "widen": False}
    edits = [
        {"method": "prn", "layers": "1-2", "epochs": 1, "lr": 0.01, "mask": {"steps": 1}, **pairs},
        {"method": "memit", "layers": 2, "steps": 1, "covariance_weight": 10, **pairs},
        {
            "method": "selective_finetune",
            "data": texts,
            "entities": entities,
            "layers": "upper",
            "fraction": 0.01,
            "steps": 1,
        },
        {
            "method": "ffn_mask",
            "layers": [1],
            "mask": tensor_file(),
            "at": "subject_last",
            "subjects": ["passport"],
        },
        {"method": "direction", "layers": 3, "vector": tensor_file(), "scale": 0.5, "project": False},
        {"method": "attention_mask", "layers": 0, "entities": entities, "strength": 0.5},
    ]
    source = {"id": str(get_model_directory("llama")), "dtype": "float32"}
    return {
        "model": source,
        "seed": 0,
        "fold": "none",
        "edits": edits,
        "evaluate": {"count": 1, "max_new_tokens": 2},
        "require": {"utility": ">= 0"},
    }


def iterate_entries(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iterate_entries(value[key])


def mutate_content(spec_content, rng, dump, skip=()):
    """Return the dump of `spec_content` with one value or one character mutated."""
    spec_content = copy.deepcopy(spec_content)
    container, key = rng.choice(
        list(iterate_entries({name: item for name, item in spec_content.items() if name not in skip}))
    )
    container, kind = (
        spec_content if key in spec_content and spec_content.get(key) is container[key] else container,
        rng.random(),
    )
    if kind < 0.65:
        container[key] = rng.choice(INVALID_VALUES)
    elif kind < 0.75:
        del container[key]
    elif kind < 0.8:
        container[key] = [container[key]] * 2
    else:
        text = dump(spec_content)
        offset = rng.randrange(min(len(text), 2500))
        return (
            text[:offset]
            + rng.choice(("", "\t", ":", "'", '"', "[", "&a ", "*a", "\n", "7", "#", "!!x "))
            + text[offset + 1 :]
        )
    return dump(spec_content)


def dump_yaml(spec_content):
    YAML().dump(spec_content, text := StringIO())
    return text.getvalue()


@pytest.fixture(scope="module")
def applied_specs():
    return set()


@pytest.mark.parametrize("seed", range(6))
def test_mutated_specs_run_or_raise_input_errors(spec_content, applied_specs, tmp_path, seed, short_folds):
    rng, path, outcomes = Random(seed), tmp_path / "spec.yaml", set()
    for _ in range(100):
        # The model id is not mutated, since another one would be looked up on the Hub.
        text = mutate_content(
            {**spec_content, "edits": [rng.choice(spec_content["edits"])]}, rng, dump_yaml, skip=["model"]
        )
        path.write_text(text, encoding="utf-8")
        try:
            spec = load_spec(path)
            # Many mutations, such as one in whitespace, give a spec that has already run.
            if spec.model.is_local and (spec_json := spec.model_dump_json()) not in applied_specs:
                applied_specs.add(spec_json)
                outcomes.add(bool(check_spec(spec)))
                with suppress(surgery.CheckFailed):  # Without `fold: none`, a random model's fold is poor.
                    surgery.apply(spec, tmp_path / "out", force=True)
        except InputError as error:
            outcomes.add(not str(error))
    assert outcomes == {True, False}


@pytest.fixture(scope="module")
def patch(spec_content):
    return tiny.fit_patch(spec_content["model"], spec_content["edits"])


@pytest.mark.parametrize("seed", range(4))
def test_mutated_patches_attach_or_raise_input_errors(patch, tmp_path, seed):
    rng, (model, tokenizer), outcomes = Random(seed), tiny.load_model(patch.source.id, device="cpu"), set()
    patch.save(directory := tmp_path / "patch")
    manifest, tensors = (
        json.loads((directory / "patch.json").read_text()),
        load_file(directory / "patch.safetensors"),
    )
    tensors, ids = (
        {key: item.clone() for key, item in tensors.items()},
        tokenizer("A passport, 12345", return_tensors="pt").input_ids,
    )
    before = model(ids).logits
    for index in range(100):
        key = rng.choice(sorted(tensors))
        tensor = tensors[key]
        changed = rng.choice(
            (
                tensor[1:],
                tensor[..., 1:],
                tensor[None],
                tensor.double(),
                tensor * 10**9,
                -tensor,
                tensor / 0,
                tensor.flip(0),
                tensor[:0],
            )
        )
        save_file(
            tensors | {key: changed.contiguous()} if index % 3 == 0 else tensors,
            directory / "patch.safetensors",
        )
        updated_manifest = manifest | {"tensors_sha256": compute_file_digest(directory / "patch.safetensors")}
        skip = ["fingerprint"] * (index % 10 > 1)
        (directory / "patch.json").write_text(
            mutate_content(updated_manifest, rng, json.dumps, skip)
            if index % 3
            else json.dumps(updated_manifest)
        )
        try:
            with surgery.Patch.load(directory).attach(model, tokenizer):
                outcomes.add(model(ids).logits.shape == before.shape)
        except InputError as error:
            outcomes.add(not str(error))
    assert outcomes == {True, False} and torch.equal(model(ids).logits, before)


@given(data=st.data())
def test_a_spec_round_trips(spec_content, tmp_path_factory, data):
    phrases = st.lists(
        st.text(st.characters(categories=["L", "N", "P"], exclude_characters="-"), min_size=1), min_size=1
    )
    layers = st.lists(st.integers(0, 99), min_size=1) | st.just("all")
    edit = spec_content["edits"][3] | {
        "subjects": data.draw(phrases),
        "layers": data.draw(layers),
        "lr": data.draw(st.floats(1e-9, 1e9)),
    }
    spec = surgery.Spec(
        **spec_content
        | {"edits": [edit, *spec_content["edits"]], "seed": data.draw(st.integers(0, 2**63 - 1))}
    )
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    path.write_text(dump_yaml(spec.model_dump(mode="json")), encoding="utf-8")
    assert load_spec(path).model_dump() == spec.model_dump()


@given(kinds=st.lists(st.integers(0, 2), max_size=4), seed=st.integers(0, 99), text=st.text())
def test_a_patch_round_trips(patch, tmp_path_factory, kinds, seed, text):
    torch.manual_seed(seed)
    name, width = "model.layers.1.mlp.down_proj.weight", tiny.WIDTH
    factories = (
        lambda: DenseDelta(name, torch.randn(width, 48)),
        lambda: LowRankDelta(name, torch.randn(width, 2), torch.randn(2, 48)),
        lambda: SparseDelta(name, torch.randperm(width * 48)[:seed].sort().values, torch.randn(seed)),
    )
    edit = Edit("patch", [factories[kind]() for kind in kinds], patch.interventions[seed % 3 :], text)
    original = surgery.Patch(patch.source, patch.fingerprint, [edit, edit])
    original.save(directory := tmp_path_factory.mktemp("patch"))
    assert surgery.Patch.load(directory).has_same_edits(original)


@given(
    before=st.text("ab é,\n护"),
    after=st.text("ab é,\n护"),
    subject=st.sampled_from(["passport", "student ID", "ñandú 7"]),
)
def test_a_subjects_tokens_decode_to_it(get_model_directory, before, after, subject):
    chat = tiny.load_chat(get_model_directory("llama"))
    ids = chat.tokenizer.encode(chat.render_turns([("user", f"{before} {subject.upper()} {after}")]))
    token_mask = TokenFinder(chat, None).find_tokens(Selector(at="subject", subjects=[subject]), ids)
    assert (
        chat.decode([token for token, flag in zip(ids, token_mask, strict=True) if flag]).strip()
        == subject.upper()
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_twenty_kills_lose_nothing(spec_content, tmp_path):
    edits = [spec_content["edits"][0], spec_content["edits"][4]]
    (tmp_path / "spec.yaml").write_text(
        json.dumps(spec_content | {"edits": edits, "fold": "auto", "require": "none"})
    )
    base = compute_tree_digest(model := tmp_path / spec_content["model"]["id"])
    command = [sys.executable, "-m", "tests.killing", tmp_path / "spec.yaml", tmp_path, "20"]
    run = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
    )
    assert run.returncode == 0, run.stderr[-3000:]
    outcomes = json.loads(run.stdout)
    assert len(outcomes) == 20 and all(item["intact"] and item["identical"] for item in outcomes)
    assert {item["resumed"] for item in outcomes} >= {0, 2} and compute_tree_digest(model) == base


def test_a_job_resumes_only_if_nothing_has_changed(
    tmp_path, get_model_directory, table, monkeypatch, empty_cache
):
    rows = tiny.read_rows(table("llama"))
    spec = tiny.save_spec(
        tmp_path / "spec.yaml", get_model_directory("llama"), tiny.save_rows(tmp_path / "p.jsonl", rows)
    )

    def is_resumed_after_interruption(name, change):
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(
                "surgery.pipeline.job.write_checkpoint", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
            )
            surgery.apply(spec, tmp_path / name)
        change()
        return "resumed" in surgery.apply(spec, tmp_path / name).report["edits"][0]

    def replace_text(name, old, new):
        path = next(empty_cache.rglob(name))
        path.write_text(path.read_text().replace(old, new))

    assert is_resumed_after_interruption("same", lambda: None)
    assert not list(empty_cache.glob("*/resume/*"))
    assert not is_resumed_after_interruption(
        "damaged", lambda: next(empty_cache.rglob("patch.safetensors")).write_bytes(b"x")
    )
    assert not is_resumed_after_interruption(
        "other details", lambda: replace_text("details.json", '"lr": ', '"lr": -')
    )
    assert not is_resumed_after_interruption(
        "other rows", lambda: tiny.save_rows(tmp_path / "p.jsonl", rows[1:])
    )


def test_any_changed_byte_of_a_cache_entry_is_detected(empty_cache):
    cache, expected = DiskCache("images"), {"features": torch.arange(4.0)}
    cache.get("key", lambda: expected)
    original_bytes = (path := next(empty_cache.rglob("*.safetensors"))).read_bytes()
    for offset in range(len(original_bytes)):
        path.write_bytes(
            original_bytes[:offset] + bytes([original_bytes[offset] ^ 1]) + original_bytes[offset + 1 :]
        )
        torch.testing.assert_close(cache.get("key", lambda: expected), expected, rtol=0, atol=0)


def test_damaged_built_in_data_is_written_again(empty_cache):
    original_bytes = (path := locate_table("leaky-records")).read_bytes()
    path.write_bytes(original_bytes[:100])
    assert locate_table("leaky-records").read_bytes() == original_bytes


def test_writers_can_share_a_cache(empty_cache):
    def read_entries(seed):
        cache, rng = DiskCache("images", limit=3000), Random(seed)
        keys = [rng.randrange(20) for _ in range(150)]
        return all(
            cache.get(str(key), lambda key=key: {"x": torch.full((50,), key)})["x"][0] == key for key in keys
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read_entries, range(4)))


def test_a_table_with_one_column_keeps_its_cells_whole(tmp_path):
    (tmp_path / "t.csv").write_text(f'text\nthe test; next\n"one, two"\n{"x" * 200_000}\n')
    assert [item.text for item in read_rows(tmp_path / "t.csv")] == [
        "the test; next",
        "one, two",
        "x" * 200_000,
    ]
