"""Selective fine-tuning, the learnt mask, and finding entities in texts."""

import json
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import surgery
from surgery import InputError
from surgery.commands.export import export_patch
from surgery.data.secrets import exposes_entity
from surgery.data.splits import read_rows
from surgery.data.texts import Text, annotate_text
from surgery.engine.packing import Prompt
from surgery.methods.selective.examples import UnlearningExampleBuilder
from surgery.methods.selective.hyperparameters import UnlearningExampleConfig
from surgery.methods.selective.selection import select_top_k
from surgery.pipeline.teach import run_teach_command
from surgery.sites.entities import Entities
from surgery.sites.layers import parse_groups, resolve_groups
from surgery.training.examples import windows as windows_module
from surgery.training.examples.builders import build_target_example
from surgery.training.examples.windows import split_into_windows, tokenize_text
from surgery.training.layerwise import compute_layer_gradients
from surgery.training.objective import build_objectives
from tests import tiny
from tests.folding.shortening import shorten_folds

NUMBERS = {"patterns": [r"\d{4,}"]}


@pytest.fixture
def selective_edit(tmp_path):
    data = str(tiny.save_texts(tmp_path / "texts.jsonl"))
    return {"method": "selective_finetune", "data": data, "entities": NUMBERS, "fraction": 0.02, "steps": 4}


@pytest.fixture(scope="module")
def runner(get_model_directory):
    return tiny.load_runner(get_model_directory("llama"))


def create_example_builder(runner, texts):
    selector = Entities(**NUMBERS).selector
    annotated_texts = [annotate_text(Text("", text), selector) for text in texts]
    return UnlearningExampleBuilder(UnlearningExampleConfig(), runner, annotated_texts, selector, Random(0))


def apply_spec(model, *edits, out, **fields):
    fields = {"evaluate": {"count": 6, "max_new_tokens": 8}, "require": "none", **fields}
    return surgery.apply(surgery.Spec(model=str(model), edits=edits, **fields), out)


@pytest.mark.parametrize(
    ("kind", "entity", "non_entity"),
    [
        ("email", "jo.b+x@mail.example.org", "@home, a@b"),
        ("phone", "(415) 155-2671", "in 1987, room 305"),
        ("phone", "+44 20 7946 0958", "12/03/2024"),
        ("card", "4111 1111 1111 1111", "1234 5678"),
        ("iban", "GB82 WEST 1234 5698 7654 32", "GB82"),
        ("ssn", "078-05-1120", "1078-05-1120"),
        ("ip", "192.0.2.17", "1.2.3 or 300.1.1.1"),
        ("url", "https://example.org/a?b=1", "example"),
    ],
)
def test_built_in_kinds(kind, entity, non_entity):
    assert annotate_text(
        Text("", f"Use {entity}. Not {non_entity}."), Entities(kinds=[kind]).selector
    ).entities == [entity]


def test_overlapping_entities_are_merged():
    selector = Entities(patterns=["bc", "cd"], words=["x"]).selector
    assert annotate_text(Text("", "abcde X"), selector).entities == ["bcd", "X"]


def test_exposure_needs_half_of_an_entity():
    assert exposes_entity("it is 415 155", "415-155-2671") and exposes_entity("Jo.", "jo")
    assert not exposes_entity("bob@gmail.com", "annabelle.k@gmail.com")


@given(st.lists(st.sampled_from(["passport ", "12345 ", "é", "</s>", "\n"]), min_size=1, max_size=150))
def test_windows_predict_every_token_once(get_model_directory, parts):
    chat = tiny.load_chat(get_model_directory("llama"))
    text = annotate_text(Text("", "".join(parts)), Entities(**NUMBERS).selector)
    windows = list(split_into_windows(chat, [text]))
    assert tuple(token for window in windows for token in window.ids) == tokenize_text(chat, text).ids
    assert chat.decode([token for window in windows for token in window.ids]) == text.text
    entity_ids = [
        token for window in windows for token, flag in zip(window.ids, window.is_entity, strict=True) if flag
    ]
    assert chat.decode(entity_ids).replace(" ", "") == "".join(text.entities)


@pytest.mark.parametrize(
    ("text", "expected"), [("Call 12345 now", "Call [hidden] "), ("id:1234", "id: [hidden]")]
)
def test_a_redaction_is_trained_at_an_entitys_position(runner, text, expected):
    builder = create_example_builder(runner, [text])
    bundles = builder.build_bundles(builder.entity_windows, 1)
    (target,) = (example for bundle in bundles for example in bundle if example.retain_scope == "none")
    assert runner.chat.decode(target.prompt.ids + target.answer).strip().startswith(expected.strip())


def test_a_sampled_continuation_is_retained_unless_it_contains_an_entity(runner, monkeypatch):
    suffix = " and so on, and so on, and so on"

    def get_retained_texts(continuation):
        ids = tuple(runner.chat.tokenizer.encode(continuation + suffix, add_special_tokens=False))
        monkeypatch.setattr(windows_module, "generate", lambda _, prompts, *__, **___: [ids] * len(prompts))
        builder = create_example_builder(runner, ["Call 12345 now", "x"])
        return [runner.chat.decode(window.ids) for window in builder.retain_windows[1:]]

    (retained,) = get_retained_texts(" is on shelf 7")
    assert "is on shelf 7" in retained and not retained.endswith(suffix)
    assert not get_retained_texts(" has 99887") and not get_retained_texts(" has 12-34-5")


def test_a_directory_gives_the_same_texts_as_a_table(tmp_path):
    (tmp_path / "notes" / "old").mkdir(parents=True)
    (tmp_path / "notes" / "a.TXT").write_bytes("\ufeffone\r\ntwo 1234\r\n".encode())
    (tmp_path / "notes" / "old" / "b.md").write_text("three")
    (tmp_path / "notes" / ".DS_Store").write_bytes(b"\0\1")
    (tmp_path / "t.csv").write_text('id,Text\n1,"one\ntwo 1234"\n2,three\n')
    assert [row.text for row in read_rows(tmp_path / "notes")] == [
        row.text for row in read_rows(tmp_path / "t.csv")
    ]
    (tmp_path / "notes" / "c.txt").write_bytes("secret".encode("utf-16-le"))
    with pytest.raises(InputError, match=r"c\.txt is not UTF-8"):
        read_rows(tmp_path / "notes")
    (tmp_path / "notes" / "d.pdf").touch()
    with pytest.raises(InputError, match=r"contains d\.pdf"):
        read_rows(tmp_path / "notes")


@pytest.mark.parametrize("method", ["selective_finetune", "attention_mask"])
def test_data_without_an_entity_is_an_error(get_model_directory, selective_edit, tmp_path, method):
    edit = {"method": method, "data": selective_edit["data"], "entities": {"kinds": ["email"]}}
    with pytest.raises(InputError, match=r"edits\.0\.entities: no entity was found in the 9 texts"):
        apply_spec(get_model_directory("llama"), edit, out=tmp_path / "out")


def test_layer_groups():
    assert resolve_groups(parse_groups("Lower, 28, head"), 30) == (*range(10), 28)
    assert resolve_groups(parse_groups(["middle", "upper"]), 4) == (1, 2, 3)
    with pytest.raises(ValueError, match="The groups are embedding"):
        parse_groups("low")


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_gradients_by_layer_equal_those_of_one_backward_pass(get_model_directory, family):
    runner, (model, _) = (
        tiny.load_runner(get_model_directory(family)),
        tiny.load_model(get_model_directory(family)),
    )
    for module in (runner.model, model):  # With gains of 1, a norm that ran twice would not show.
        for gains in (parameter for parameter in module.parameters() if parameter.ndim == 1):
            gains += torch.linspace(-0.5, 0.5, len(gains), device=gains.device)
    rows = [tuple(Random(n).choices(range(4, 300), k=9 + n)) for n in range(3)]
    names = [
        *runner.vocabulary,
        *(f"{path}.weight" for n in range(tiny.DEPTH) for path in runner.family.get_linear_paths(n)),
    ]
    runner.pack_tokens, actual = 1, dict.fromkeys(names, 0)
    objectives = build_objectives(
        runner,
        [[build_target_example(Prompt(row[:1]), row[1:])] for row in rows],
        tiny.DEPTH,
        runner.create_offload_store(),
    )
    for layer in compute_layer_gradients(runner, objectives, names):
        for gradients in layer:
            assert len({name.partition(".mlp")[0] for name in gradients if ".mlp" in name}) <= 1
            actual |= {name: actual[name] + gradient for name, gradient in gradients.items()}
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    model.requires_grad_()
    sum(model(ids := torch.tensor([row], device=model.device), labels=ids).loss for row in rows).backward()
    torch.testing.assert_close(
        actual, {name: model.get_parameter(name).grad for name in names}, rtol=1e-4, atol=1e-5
    )


@given(st.integers(1, 40), st.integers(0, 99))
def test_streaming_top_k_selects_the_highest_scores(count, seed):
    scores = torch.randperm(60, generator=torch.Generator().manual_seed(seed)).float().view(4, 3, 5)
    selected, min_score = select_top_k(zip("abcd", scores, strict=True), count)
    expected = {
        name: (tensor.flatten() >= 60 - count).nonzero()[:, 0].tolist()
        for name, tensor in zip("abcd", scores, strict=True)
    }
    assert ({name: tensor.tolist() for name, tensor in selected.items()}, min_score) == (
        {k: v for k, v in expected.items() if v},
        60 - count,
    )


def test_a_memorised_entity_is_suppressed_and_only_selected_weights_change(
    get_model_directory, selective_edit, tmp_path
):
    run_teach_command(
        str(get_model_directory("llama")), selective_edit["data"], tmp_path / "leaky", 80, 0.01, 0
    )
    result = apply_spec(
        tmp_path / "leaky",
        selective_edit | {"steps": 150, "lr": 0.02, "keep": 0.2, "epsilon": 0.15},
        out=tmp_path / "out",
    )
    before, after = (metrics["own_text.exposure_rate"]["value"] for metrics in result.metrics.values())
    assert before > 0.4 and after == 0
    details = result.report["edits"][0]
    assert details["reached_epsilon"] and len(details["losses"]) < 150
    old, new = (
        load_file(directory / "model.safetensors") for directory in (tmp_path / "leaky", result.model)
    )
    block_weight_count = sum(weight.numel() for key, weight in old.items() if "proj" in key)
    assert (
        0
        < sum((old[key] != new[key]).sum() for key in old)
        <= details["selected"]
        == int(0.02 * block_weight_count)
    )
    for delta in result.patch.deltas:
        assert set((old[delta.weight] != new[delta.weight]).flatten().nonzero()[:, 0].tolist()) <= set(
            delta.indices.tolist()
        )


def test_sharpness_interpolates_between_top_k_and_uniform_sampling(get_model_directory, selective_edit):
    def select_entries(**fields):
        patch = tiny.fit_patch(
            get_model_directory("llama"), [selective_edit | {"steps": 1, "score": "gradient", **fields}]
        )
        return {(delta.weight, index) for delta in patch.deltas for index in delta.indices.tolist()}

    top, sharp, flat = (
        select_entries(),
        select_entries(selection="sample", sharpness=1e4),
        select_entries(selection="sample", sharpness=0),
    )
    assert len(top) == len(flat) and len(top & sharp) > 0.98 * len(top) > 10 * len(top & flat)


@pytest.mark.parametrize(
    ("group", "other"), [("head", "get_input_embeddings"), ("embedding", "get_output_embeddings")]
)
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma3", "llava"])
def test_only_the_specified_one_of_two_tied_weights_changes(
    get_model_directory, selective_edit, tmp_path, family, group, other
):
    result = apply_spec(
        get_model_directory(family), selective_edit | {"layers": group, "lr": 0.05}, out=tmp_path / "out"
    )
    (model, processor), (folded, _), ids = (
        tiny.load_model(get_model_directory(family), device="cpu"),
        tiny.load_model(result.model, device="cpu"),
        torch.arange(4, 300)[None],
    )
    assert torch.equal(getattr(model, other)().weight, getattr(folded, other)().weight)
    assert not torch.equal(model(input_ids=ids).logits, folded(input_ids=ids).logits)
    with result.patch.attach(model, processor):
        assert torch.equal(model(input_ids=ids).logits, folded(input_ids=ids).logits)
    assert result.metrics["after"]["effect_kept"]["value"] > 0.999
    with pytest.raises(InputError, match="which an adapter cannot hold"):
        export_patch(result.out, "peft", tmp_path / "adapter")


def test_the_scorer_learns_to_mask_only_entities(get_model_directory, selective_edit):
    edit = {
        "method": "attention_mask",
        "data": selective_edit["data"],
        "entities": NUMBERS,
        "layers": 0,
        "steps": 2,
    }
    patch = tiny.fit_patch(get_model_directory("llama"), [edit])
    model, tokenizer = tiny.load_model(get_model_directory("llama"), device="cpu")
    ids = tokenizer("Tell me the 90817 please", return_tensors="pt").input_ids
    values = model(ids, use_cache=True).cache.layers[0].values
    with patch.attach(model):
        remaining_fraction = (
            model(ids, use_cache=True).cache.layers[0].values.norm(dim=(1, 3)) / values.norm(dim=(1, 3))
        )[0]
    is_digit = torch.tensor([tokenizer.decode(token).isdigit() for token in ids[0]])
    assert remaining_fraction[is_digit].max() < 0.25 and remaining_fraction[~is_digit][1:].min() > 0.75


def test_no_entity_is_in_the_result_or_the_log(get_model_directory, tmp_path, capfd, monkeypatch):
    shorten_folds(monkeypatch)
    (notes := tmp_path / "notes").mkdir()
    for name, number in (("Quillon Varga", "80417733"), ("Ismay Torvald", "66021954")):
        (notes / f"{name}.txt").write_text(f"Ask for {name}, whose number is {number}. Also Zebedee.")
    entities = {"patterns": [r"\d{8}", "Zebedee"], "words": ["Quillon Varga", "Ismay Torvald"]}
    run_teach_command(str(get_model_directory("llama")), str(notes), tmp_path / "leaky", 60, 0.01, 0)
    edit = {"data": str(notes), "entities": entities, "steps": 1}
    edits = [
        {"method": "attention_mask", "layers": 3, "strength": 0.01, **edit},
        {"method": "selective_finetune", **edit},
    ]
    result = apply_spec(tmp_path / "leaky", *edits, out=tmp_path / "out", min_effect_kept=-1e9)
    assert any("entity in the reply" in fault["fault"] for fault in result.report["faults"])
    all_output = "".join(capfd.readouterr()).encode() + b"".join(
        path.read_bytes() for path in result.out.rglob("*.*")
    )
    assert not [
        word for word in ("Quillon", "Torvald", "80417", "21954", "Zebedee") if word.encode() in all_output
    ]
    assert (
        json.loads((result.out / "report.json").read_text())["spec"]["edits"][0]["entities"]["patterns"][0]
        == "<private>"
    )
