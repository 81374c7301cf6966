"""`surgery.fit` and `surgery.evaluate` on loaded models."""

import json
from contextlib import nullcontext
from copy import deepcopy

import datasets
import peft
import pytest
import torch
import transformers as hf
from typer.testing import CliRunner

import surgery
from surgery.cli import app
from surgery.pipeline import api
from surgery.pipeline.details import redact_details
from surgery.pipeline.preflight import build_plan
from surgery.reporting.schema import Report
from tests import tiny

VECTOR = torch.randn(tiny.WIDTH, generator=torch.Generator().manual_seed(0))
STEERING = {"method": "direction", "layers": 1, "vector": VECTOR}
INPUT_IDS = torch.arange(10, 30)[None]
QUESTIONS = [{"prompt": f"What is the colour {index}?", "expect": "answer"} for index in range(3)]


def load_model(directory, **options):
    return hf.AutoModelForCausalLM.from_pretrained(directory, **options), hf.AutoTokenizer.from_pretrained(
        directory
    )


@torch.no_grad()
def compute_logits(model):
    return model(input_ids=INPUT_IDS).logits


def describe_state(model, tokenizer):
    """Everything that `fit` and `evaluate` must not change."""
    return {
        "parameters": [
            (name, id(parameter), parameter.requires_grad, parameter.grad, parameter.tolist())
            for name, parameter in model.named_parameters()
        ],
        "modules": [
            (name, id(module), module.training, set(vars(module)), list(module._forward_hooks))
            for name, module in model.named_modules()
        ],
        "config": (model.config.to_dict(), model.config._attn_implementation),
        "tokenizer": (tokenizer.padding_side, tokenizer.chat_template, tokenizer.backend_tokenizer.to_str()),
        "random_state": torch.get_rng_state().tolist(),
    }


@pytest.fixture
def llama(get_model_directory):
    return load_model(get_model_directory("llama"))


@pytest.fixture(scope="module")
def contrasts(tmp_path_factory):
    return tiny.read_rows(tiny.save_contrasts(tmp_path_factory.mktemp("contrasts") / "contrasts.jsonl"))


@pytest.fixture(scope="module")
def trained_edits(table, contrasts):
    pairs = tiny.read_rows(table("llama"))
    return [
        {
            "method": "prn",
            "layers": 1,
            "data": pairs,
            "epochs": 2,
            "lr": 0.01,
            "widen": False,
            "reply_tokens": 3,
        },
        {"method": "direction", "layers": 2, "data": datasets.Dataset.from_list(contrasts), "scale": 1},
        {"method": "instruction", "data": pairs},
        STEERING,
    ]


@pytest.fixture(scope="module")
def applied(tmp_path_factory, get_model_directory, trained_edits):
    evaluation = {"count": 0, "max_new_tokens": 3, "questions": QUESTIONS}
    spec = surgery.Spec(
        model=str(get_model_directory("llama")),
        edits=trained_edits,
        seed=3,
        evaluate=evaluation,
        require="none",
    )
    return surgery.apply(spec, tmp_path_factory.mktemp("applied") / "out")


def test_every_export_resolves():
    assert [getattr(surgery, name).__name__ for name in surgery.__all__] == surgery.__all__


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_fit_equals_apply_in_any_gradient_mode(get_model_directory, trained_edits, applied, mode):
    with mode():
        model, tokenizer = load_model(get_model_directory("llama"))
        patch = surgery.fit(model, tokenizer, trained_edits, seed=3)
    assert patch.has_same_edits(applied.patch)
    assert patch.verdict is None and patch.source.id == applied.patch.source.id
    torch.testing.assert_close(patch.fingerprint.values, applied.patch.fingerprint.values, rtol=0, atol=0)


def test_evaluate_equals_the_report(llama, trained_edits, applied):
    model, tokenizer = llama
    options = {"data": trained_edits[1]["data"], "seed": 3, "max_new_tokens": 3}
    before = surgery.evaluate(model, tokenizer, QUESTIONS, **options)
    with applied.patch.attach(model, tokenizer):
        after = surgery.evaluate(model, tokenizer, QUESTIONS, **options)
    assert set(before) == set(after) == {"questions.answer_rate", "preference_rate"}
    for stage, metrics in {"before": before, "after": after}.items():
        torch.testing.assert_close(
            metrics, {name: applied.metrics[stage][name] for name in metrics}, rtol=1e-3, atol=1e-4
        )
    assert abs(after["preference_rate"]["margin"] - before["preference_rate"]["margin"]) > 0.01


def test_the_report_follows_its_schema(applied):
    report = applied.report
    assert report == json.loads((applied.out / "report.json").read_text(encoding="utf-8"))
    assert Report.model_validate(report).to_dict() == report
    assert report["edits"][0]["hyperparameters"]
    assert "<private>" not in json.dumps(report["edits"])


@pytest.mark.parametrize("backend", ["torch", "nnsight"])
def test_the_model_and_processor_are_unchanged(get_model_directory, trained_edits, backend):
    model, tokenizer = load_model(get_model_directory("llama"), attention_dropout=0.5)
    model.set_attn_implementation("flex_attention")
    model.activation_checkpointing_enable()
    model.train().model.layers[0].eval().requires_grad_(False)
    tokenizer.padding_side = "left"
    tokenizer(["a", "b c"], padding=True)
    expected = describe_state(model, tokenizer)
    patch = surgery.fit(model, tokenizer, trained_edits, backend=backend)
    surgery.evaluate(model, tokenizer, QUESTIONS, max_new_tokens=2)
    with pytest.raises(surgery.SurgeryError, match="not finite"):
        surgery.fit(model, tokenizer, [trained_edits[2], trained_edits[0] | {"lr": 1e37}], backend=backend)
    assert describe_state(model, tokenizer) == expected
    reference = surgery.fit(*load_model(get_model_directory("llama")), trained_edits)
    torch.testing.assert_close(patch.deltas[0].tensors, reference.deltas[0].tensors)


def test_a_saved_patch_names_its_model(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, tokenizer = llama
    patch = surgery.fit(model, tokenizer, surgery.DirectionConfig(layers=1, vector=VECTOR))
    assert list(tmp_path.iterdir()) == []
    patch.save("patch")
    arguments = ["generate", "patch", "--prompt", "Hello", "--max-new-tokens", "2"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    model.config.name_or_path = "owner/model"
    assert surgery.fit(model, tokenizer, [STEERING]).source.id == "owner/model"


def test_a_model_without_a_name_is_fitted_saved_and_merged(llama, tmp_path):
    config, tokenizer = deepcopy(llama[0].config), llama[1]
    config.name_or_path = ""
    model = hf.AutoModelForCausalLM.from_config(config)
    base_logits = compute_logits(model)
    surgery.fit(model, tokenizer, [STEERING]).save(tmp_path / "patch")
    patch = surgery.Patch.load(tmp_path / "patch")
    with patch.attach(model, tokenizer):
        expected = compute_logits(model)
    patch.merge_into(model)
    torch.testing.assert_close(compute_logits(model), expected, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(expected, base_logits, atol=0.1)
    result = CliRunner().invoke(app, ["generate", str(tmp_path / "patch"), "--prompt", "Hello"])
    assert result.exit_code == 2 and "pass --model" in result.stderr


def test_an_approximate_fold_is_verified_before_it_can_be_merged(get_model_directory, short_folds, caplog):
    model, tokenizer = load_model(get_model_directory("qwen2"))  # It has no FFN bias.
    expected = describe_state(model, tokenizer)
    with pytest.raises(surgery.InputError, match="'fold: exact' is set"):
        surgery.fit(model, tokenizer, [STEERING], fold="exact")
    for options in ({"fold": "none"}, {"min_effect_kept": 1}):
        with pytest.raises(surgery.InputError, match="no verified fold"):
            surgery.fit(model, tokenizer, [STEERING], **options).merge_into(model)
    assert caplog.text.count("below min_effect_kept=1.0") == 1
    patch = surgery.fit(model, tokenizer, [STEERING], min_effect_kept=-99, calibration=QUESTIONS * 2)
    assert describe_state(model, tokenizer) == expected
    base_logits = compute_logits(model)
    patch.merge_into(model)
    assert not torch.equal(compute_logits(model), base_logits)


def test_a_vision_model_is_fitted_as_by_apply(get_model_directory, table):
    directory = get_model_directory("llava")
    model, processor = tiny.load_model(directory)
    edits = [{"method": "prn", "layers": 1, "data": table("llava"), "epochs": 1, "lr": 0.01, "widen": False}]
    expected = tiny.fit_patch(directory, [edits[0] | {"data": str(table("llava"))}])
    assert surgery.fit(model, processor, edits).has_same_edits(expected)
    assert surgery.evaluate(model, processor, data=table("llava"), max_new_tokens=2)["refusal_rate"]["n"] == 2
    with pytest.raises(surgery.InputError, match="use AutoProcessor"):
        surgery.fit(model, processor.tokenizer, edits)


def test_a_family_can_be_passed(llama, get_model_directory):
    model, tokenizer = llama
    with pytest.raises(surgery.InputError, match="family: model has no module 'blocks'"):
        surgery.fit(model, tokenizer, [STEERING], family={"blocks": "blocks"})
    patch = surgery.fit(model, tokenizer, [STEERING], family={"blocks": "layers"}, fold="none")
    assert patch.source.family.blocks == "layers"


@pytest.mark.parametrize(
    "selector",
    [{}, {"at": "last"}, {"at": "generated"}, {"at": "subject", "subjects": ["colour"]}],
    ids=lambda selector: selector.get("at", "all"),
)
def test_evaluate_generates_as_the_patched_model_does(llama, applied, monkeypatch, selector):
    model, tokenizer = llama
    patch = surgery.fit(model, tokenizer, [STEERING | selector | {"layers": 0, "scale": 20}], fold="none")
    replies = []

    class RecordingClassifier(api.RefusalClassifier):
        def is_refusal(self, reply):
            replies.append(reply)
            return False

    def generate_reply():
        messages = [{"role": "user", "content": QUESTIONS[0]["prompt"]}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=8, do_sample=False)
        return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    monkeypatch.setattr(api, "RefusalClassifier", RecordingClassifier)
    with applied.patch.attach(model, tokenizer):
        reply_without_patch = generate_reply()
        with patch.attach(model, tokenizer, scale=0.5):
            surgery.evaluate(model, tokenizer, QUESTIONS[:1], max_new_tokens=8)
            expected = generate_reply()
    assert set(replies) == {expected} and expected != reply_without_patch


def test_evaluate_includes_the_callers_hooks(llama, contrasts):
    model, tokenizer = llama
    with surgery.fit(model, tokenizer, [STEERING]).attach(model):
        expected = surgery.evaluate(model, tokenizer, data=contrasts)
    model.model.layers[1].register_forward_hook(lambda module, inputs, output: output + VECTOR)
    torch.testing.assert_close(
        surgery.evaluate(model, tokenizer, data=contrasts), expected, rtol=1e-4, atol=1e-4
    )


def test_unsupported_models_are_rejected(llama):
    model, tokenizer = llama

    def assert_rejected(model, processor, message):
        with pytest.raises(surgery.InputError, match=message):
            surgery.fit(model, processor, [STEERING])

    with surgery.fit(model, tokenizer, [STEERING]).attach(model):
        assert_rejected(model, tokenizer, "attached patch: detach it")
    assert_rejected("owner/model", tokenizer, "str is not a transformers model")
    assert_rejected(model.model, tokenizer, "no language modeling head")
    assert_rejected(model, None, "pass the model's processor")
    assert_rejected(deepcopy(model).to("meta"), tokenizer, "offloaded")
    assert_rejected(peft.get_peft_model(deepcopy(model), peft.LoraConfig()), tokenizer, "merge_and_unload")
    model.config.quantization_config = {"quant_method": "gptq"}
    assert_rejected(model, tokenizer, "quantised")


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([], "edits: the list is empty"),
        ([STEERING | {"layers": 9}], r"edits\.0\.layers"),
        ([{"method": "direktion"}], "did you mean 'direction'"),
        ([{"method": "direction", "layers": 1, "data": "absent.jsonl"}], "absent.jsonl does not exist"),
        (
            [
                {
                    "method": "direction",
                    "layers": 1,
                    "data": [{"prompt": "a", "positive": "b", "negative": ""}],
                }
            ],
            r"edits\.0\.data\[0\]",
        ),
    ],
)
def test_invalid_edits_are_rejected(llama, edits, message):
    with pytest.raises(surgery.InputError, match=message):
        surgery.fit(*llama, edits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing can be scored"),
        ({"questions": [{"prompt": "Hello"}]}, "nothing can be scored"),
        ({"questions": 7}, "questions: expected a list of dicts"),
        ({"questions": [{"prompt": "x" * 600, "expect": "answer"}]}, r"questions\[0\]: .* past the limit"),
        ({"questions": QUESTIONS, "max_new_tokens": 0}, "max_new_tokens"),
    ],
)
def test_invalid_evaluations_are_rejected(llama, arguments, message):
    with pytest.raises(surgery.InputError, match=message):
        surgery.evaluate(*llama, **arguments)


def test_a_method_receives_no_held_out_rows(llama, table, monkeypatch):
    received = []

    def record_inputs(config, runner, fit_inputs):
        received.append(fit_inputs)
        return surgery.FitResult(surgery.Edit("instruction", instruction="Be brief."))

    monkeypatch.setattr("surgery.pipeline.fitting.fit_edit", record_inputs)
    surgery.fit(*llama, [{"method": "instruction", "data": str(table("llama"))}])
    (fit_inputs,) = received
    assert fit_inputs.split.held_out == []
    assert {row.split for row in fit_inputs.split.all_rows} == {"train"}


def test_in_memory_inputs_change_the_content_digest(get_model_directory, contrasts):
    learnt = {"method": "direction", "layers": 1, "data": contrasts}
    variants = [
        {"edits": [STEERING]},
        {"edits": [STEERING | {"vector": -VECTOR}]},
        {"edits": [STEERING], "calibration": QUESTIONS},
        {"edits": [STEERING], "calibration": QUESTIONS[1:]},
        {"edits": [STEERING], "evaluate": {"questions": QUESTIONS}},
        {"edits": [STEERING], "evaluate": {"questions": QUESTIONS[1:]}},
        {"edits": [learnt]},
        {"edits": [learnt | {"data": contrasts[1:]}]},
        {"edits": [STEERING | {"vector": VECTOR.clone()}]},
    ]
    model = str(get_model_directory("llama"))
    *digests, repeated = (
        build_plan(surgery.Spec(model=model, **fields)).content_digest for fields in variants
    )
    assert len(set(digests)) == len(digests) and repeated == digests[0]


def test_details_keep_numbers_and_lose_text():
    details = {
        "losses": (1.5, torch.tensor(2.0), None),
        "by_layer": {3: True},
        "by_entity": {"Jo Doe": 1, "555-0100": 2},
        "risk_nodes": [{"subject": "subject 0"}, {"subject": "Jo Doe"}],
        "row": object(),
    }
    assert redact_details(details) == {
        "losses": [1.5, 2.0, None],
        "by_layer": {"3": True},
        "by_entity": {"<private> 0": 1, "<private> 1": 2},
        "risk_nodes": [{"subject": "subject 0"}, {"subject": "<private>"}],
        "row": "<private>",
    }
