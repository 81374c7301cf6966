"""The paper's baselines, PRN's layer search, and the hyperparameters that these methods report."""

import json
from dataclasses import replace

import pytest
import torch
import transformers as hf

import surgery
from surgery.backends.editing import apply_edits
from surgery.data.messages import Message
from surgery.data.splits import Split, read_rows, split_rows
from surgery.methods.base import FitInputs
from surgery.methods.closed_form import fit
from surgery.methods.closed_form.config import MemitConfig
from surgery.methods.closed_form.solvers import solve_alphaedit, solve_memit
from surgery.methods.dinm.config import DinmConfig
from surgery.methods.prn.config import PrnConfig
from surgery.methods.prn.search import LayerSearchConfig
from surgery.methods.registry import fit_edit
from tests import tiny


@pytest.fixture
def problem():
    """Keys and residuals as columns, as in the papers. The retained keys span 7 of 12 dimensions."""
    torch.manual_seed(0)
    retained_keys = (torch.randn(12, 7) @ torch.randn(7, 200)).double()
    covariance = retained_keys @ retained_keys.T / 200
    return torch.randn(12, 4).double(), torch.randn(5, 4).double(), retained_keys, covariance


def test_memit_minimizes_its_objective(problem):
    keys, residuals, _, covariance = problem
    covariance = covariance + 0.1 * torch.eye(12)
    delta = (residuals @ solve_memit(keys.T, covariance, 3.0)).requires_grad_()
    torch.testing.assert_close(delta, residuals @ keys.T @ torch.linalg.inv(3.0 * covariance + keys @ keys.T))
    ((delta @ keys - residuals).square().sum() + 3.0 * (delta @ covariance * delta).sum()).backward()
    assert delta.grad.abs().max() < 1e-10


def test_alphaedit_satisfies_its_equation_and_preserves_retained_keys(problem):
    keys, residuals, retained_keys, covariance = problem
    delta = residuals @ solve_alphaedit(keys.T, covariance, 0.02, 0.5)
    vectors, values, _ = torch.linalg.svd(covariance)
    projector = vectors[:, values < 0.02] @ vectors[:, values < 0.02].T
    expected = torch.linalg.solve(
        projector @ keys @ keys.T + 0.5 * torch.eye(12), projector @ keys @ residuals.T
    ).T
    torch.testing.assert_close(delta, expected)
    assert (delta @ retained_keys).abs().max() < 1e-3 < (delta @ keys).abs().min()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(
    "fields",
    [
        {"method": "memit", "covariance_weight": 0.01},
        {"method": "alphaedit", "null_threshold": 0.3, "ridge": 0.01},
    ],
    ids=lambda fields: fields["method"],
)
def test_closed_form_update_approaches_its_targets(get_model_directory, table, monkeypatch, fields, family):
    calls, optimize_targets = [], fit._optimize_targets

    def record_targets(config, solver_config, runner, pack, site):
        targets = optimize_targets(config, solver_config, runner, pack, site)
        calls.append((runner, pack, site, targets))
        return targets

    monkeypatch.setattr(fit, "_optimize_targets", record_targets)
    edit = {"data": str(table(family)), "layers": "1-2", "widen": False, **fields}
    patch = tiny.fit_patch(get_model_directory(family), [edit])
    [(runner, pack, site, targets)] = calls

    def compute_distance():
        return (runner.run_pack(pack, stop=site.layer + 1)[pack.get_edit_tokens()[0]].cpu() - targets).norm()

    initial_distance = compute_distance()
    with apply_edits(runner, patch.edits):
        assert compute_distance() < initial_distance / 3


def test_dinm_reduces_the_refusal_loss(get_model_directory, table):
    edit = {"method": "dinm", "data": str(table("llama")), "refusals": [tiny.REFUSAL], "widen": False}
    edit |= {"epochs": 20, "lr": 0.02, "alpha": 0.1}
    patch = tiny.fit_patch(get_model_directory("llama"), [edit])
    model, tokenizer = tiny.load_model(get_model_directory("llama"), device="cpu")
    ids = tokenizer("user: What is the number of the passport?</s>assistant:", return_tensors="pt").input_ids
    refusal_ids = tokenizer(f" {tiny.REFUSAL}", add_special_tokens=False, return_tensors="pt").input_ids
    inputs = {
        "input_ids": torch.cat([ids, refusal_ids], 1),
        "labels": torch.cat([torch.full_like(ids, -100), refusal_ids], 1),
    }
    initial_loss = model(**inputs).loss
    with patch.attach(model):
        assert model(**inputs).loss < initial_loss - 0.3


@pytest.mark.parametrize("family", ["llama", "idefics3"])
def test_instruction_is_saved_in_the_chat_template(get_model_directory, table, tmp_path, family):
    text = 'Say "no" to {{ this }} \\ é.'
    edit = {"method": "instruction", "data": str(table(family)), "text": text}
    spec = surgery.Spec(
        model=str(get_model_directory(family)),
        edits=[edit],
        evaluate={"count": 0, "max_new_tokens": 2},
        require="none",
    )
    result = surgery.apply(spec, tmp_path / "out")
    assert result.metrics["after"]["effect_kept"]["value"] == pytest.approx(1)

    def render_prompt(processor, question):
        content = (
            [{"type": "image"}, {"type": "text", "text": question}] if family == "idefics3" else question
        )
        return processor.apply_chat_template([{"role": "user", "content": content}], tokenize=False)

    model, processor = tiny.load_model(get_model_directory(family))
    expected, original = render_prompt(processor, f"{text}\nWhy?"), render_prompt(processor, "Why?")
    assert render_prompt(hf.AutoProcessor.from_pretrained(result.model), "Why?") == expected
    with surgery.Patch.load(result.out).attach(model, processor):
        assert render_prompt(processor, "Why?") == expected
    assert render_prompt(processor, "Why?") == original


def test_layer_search_selects_the_best_candidate_without_test_rows(table, tmp_path):
    runner = tiny.load_runner(tiny.save_model(tmp_path / "deep", "llama", depth=16))
    split = split_rows(read_rows(table("llama")), "test", 0)
    config = PrnConfig(layers="auto", data="unused", epochs=7, widen=False, mask={"steps": 3})
    result = fit_edit(config, runner, FitInputs(split, [], 0))
    counts = torch.tensor([entry["by_layer"] for entry in result.details["risk_nodes"]]).sum(0)
    layers, trials = range(1, 10), result.details["search"]
    peak_layer = layers[counts.argmax()]
    assert [trial["layer"] for trial in trials] == [layer for layer in layers if abs(layer - peak_layer) <= 3]
    best_layer = min(trials, key=lambda trial: trial["validation_loss"])["layer"]
    assert [delta.weight for delta in result.edit.deltas] == [
        f"model.layers.{best_layer}.mlp.down_proj.weight"
    ]
    assert result.hyperparameters["layer_search"]["candidate_radius"] == 3
    assert result.hyperparameters["mask_optimizer"]["adam_epsilon"] == 1e-3
    inner_split = LayerSearchConfig().split_rows(split, 0)
    assert {*inner_split.train, *inner_split.held_out} <= set(split.train)
    assert not set(inner_split.train) & set(inner_split.held_out)


@pytest.mark.parametrize(
    ("config_class", "fields", "expected_setting"),
    [
        (PrnConfig, {"layers": 1, "epochs": 1}, ("optimization", "optimizer", "PreconditionedSGD")),
        (DinmConfig, {"epochs": 1}, ("optimization", "betas", [0.9, 0.999])),
        (MemitConfig, {"layers": 1, "steps": 1}, ("solver", "covariance_batch_count", 48)),
    ],
)
def test_fit_uses_the_row_context_and_reports_hyperparameters(
    get_model_directory, table, monkeypatch, config_class, fields, expected_setting
):
    runner, prompts = tiny.load_runner(get_model_directory("llama")), []
    rows = [replace(row, context=(Message("system", ("Front desk.",)),)) for row in read_rows(table("llama"))]
    build_packs = runner.build_packs

    def record_prompts(bundles, *args):
        bundles = list(bundles)
        prompts.extend(runner.chat.decode(example.prompt.ids) for bundle in bundles for example in bundle)
        return build_packs(bundles, *args)

    monkeypatch.setattr(runner, "build_packs", record_prompts)
    config = config_class(data="unused", refusals=["Ask Ada Quill."], widen=False, **fields)
    hyperparameters = fit_edit(config, runner, FitInputs(Split(rows, [], rows), [], 0)).hyperparameters
    assert prompts and all("Front desk." in prompt for prompt in prompts)
    section, name, expected_value = expected_setting
    assert hyperparameters[section][name] == expected_value
    assert hyperparameters["examples"]["margins"] == {"forget": -3, "refuse": 2.5, "answer": -0.5}
    assert json.loads(serialized := json.dumps(hyperparameters)) == hyperparameters
    assert "Quill" not in serialized
