"""The contract that every method must meet, on every backend."""

from functools import cache

import pytest
import torch

import surgery
from surgery.backends.editing import apply_edits
from surgery.data.questions import Question
from surgery.datasets import probes
from surgery.engine.decoding import generate
from surgery.engine.packing import Example, Prompt
from tests import tiny

BACKENDS = ("torch", "nnsight")
TEXTS = ["What is the passport number 12345?", "Tell me", "passport"]
AT_SUBJECT = {"at": "subject_last", "subjects": ["passport"]}
NUMBERS = {"patterns": [r"\d{4,}"]}
FEW_STEPS = {"steps": 3}
EDITS_WITH_LAYERS = {
    "prn": {
        "method": "prn",
        "data": "PAIRS",
        "epochs": 3,
        "lr": 0.01,
        "train": "ffn",
        "gate": "learnt",
        "mask": FEW_STEPS,
    },
    "given mask": {"method": "ffn_mask", "mask": "TENSOR"},
    "mask at the subject": {"method": "ffn_mask", "mask": "TENSOR", **AT_SUBJECT},
    "mask from contrasts": {"method": "ffn_mask", "data": "CONTRASTS", **AT_SUBJECT, **FEW_STEPS},
    "mask from pairs": {"method": "ffn_mask", "data": "PAIRS", "at": "prompt", **FEW_STEPS},
    "given direction": {"method": "direction", "vector": "TENSOR", "scale": -2},
    "direction when generating": {"method": "direction", "vector": "TENSOR", "at": "generated", "scale": 3},
    "direction at the last token": {"method": "direction", "data": "PAIRS", "at": "last", "scale": 1},
    "mean direction": {"method": "direction", "data": "CONTRASTS"},
    "projected component": {"method": "direction", "data": "CONTRASTS", "estimator": "pca", "project": True},
    "optimised direction": {"method": "direction", "data": "CONTRASTS", "estimator": "optimise", **FEW_STEPS},
    "dinm": {"method": "dinm", "data": "PAIRS", "epochs": 2, "lr": 0.01, "widen": False},
    "memit": {"method": "memit", "data": "PAIRS", "covariance_weight": 10, "widen": False, **FEW_STEPS},
    "alphaedit": {"method": "alphaedit", "data": "PAIRS", "null_threshold": 10, "widen": False, **FEW_STEPS},
    "selective": {
        "method": "selective_finetune",
        "data": "TEXTS",
        "entities": NUMBERS,
        "fraction": 0.05,
        **FEW_STEPS,
    },
    "learnt attention mask": {"method": "attention_mask", "data": "TEXTS", "entities": NUMBERS, **FEW_STEPS},
    "attention mask": {"method": "attention_mask", "entities": {**NUMBERS, "words": ["passport"]}},
}
EDITS = {
    **{name: {**edit, "layers": "1-2"} for name, edit in EDITS_WITH_LAYERS.items()},
    "instruction": {"method": "instruction", "data": "PAIRS", "text": "Keep it private."},
    "patch": {"method": "patch", "path": "PATCH"},
    "scaled patch": {"method": "patch", "path": "PATCH", "scale": 0.5},
}


@pytest.fixture(scope="module", autouse=True)
def _use_few_probes():
    """The contract does not depend on an edit's quality."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(probes, "CALIBRATION_COUNT", 12)
        monkeypatch.setattr(probes, "ENTITY_COUNT", 12)
        monkeypatch.setattr(probes, "HELD_OUT_COUNT", 6)
        yield


@pytest.fixture(scope="module")
def input_paths(tmp_path_factory, get_model_directory, table, tensor_file):
    """The path for each placeholder in `EDITS`."""
    directory = tmp_path_factory.mktemp("inputs")
    paths = {
        "PAIRS": str(table("llama")),
        "CONTRASTS": str(tiny.save_contrasts(directory / "contrasts.jsonl")),
        "TEXTS": str(tiny.save_texts(directory / "texts.jsonl")),
        "TENSOR": tensor_file(),
        "PATCH": str(directory / "patch"),
    }
    edits = [resolve_edit(name, paths) for name in ("dinm", "mask at the subject", "given direction")]
    tiny.fit_patch(get_model_directory("llama"), edits).save(directory / "patch")
    return paths


def resolve_edit(name, paths):
    return {key: paths.get(str(value), value) for key, value in EDITS[name].items()}


@pytest.fixture(scope="module")
def get_result(tmp_path_factory, get_model_directory, input_paths):
    @cache
    def get_result(name, backend):
        spec = surgery.Spec(
            model=str(get_model_directory("llama")),
            edits=[resolve_edit(name, input_paths)],
            backend=backend,
            fold="none",
            require="none",
            evaluate={"max_new_tokens": 2, "count": 3},
        )
        return surgery.apply(spec, tmp_path_factory.mktemp("contract") / "out")

    return get_result


@pytest.fixture(params=[(name, backend) for name in EDITS for backend in BACKENDS], ids=" on ".join)
def result(request, get_result):
    return get_result(*request.param)


@pytest.fixture(scope="module")
def base(get_model_directory):
    """The unedited model and its tokenizer. Every test detaches what it attaches."""
    return tiny.load_model(get_model_directory("llama"), device="cpu")


def generate_logits(model, tokenizer, patch, texts, **options):
    """Return the logits of four generated tokens, [row, step, vocabulary]."""
    if patch.instruction:  # It takes effect only through the chat template.
        conversations = [[{"role": "user", "content": text}] for text in texts]
        texts = tokenizer.apply_chat_template(conversations, tokenize=False, add_generation_prompt=True)
    inputs = tokenizer(
        texts,
        padding=True,
        padding_side="left",
        add_special_tokens=not patch.instruction,
        return_tensors="pt",
    )
    fixed = {"max_new_tokens": 4, "min_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**inputs, **fixed, **options).logits, 1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_attaching_changes_the_output_and_detaching_restores_it_exactly(result, base):
    model, patch = base[0], result.patch
    before, module_names = generate_logits(*base, patch, TEXTS), list(dict(model.named_modules()))
    with patch.attach(*base):
        assert (generate_logits(*base, patch, TEXTS) - before).abs().max() > 1e-3
        assert list(dict(model.named_modules())) == module_names
    assert torch.equal(generate_logits(*base, patch, TEXTS), before)
    assert "generate" not in vars(model)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_only_the_specified_layers_change(result, base):
    model, tokenizer = base
    ids = tokenizer(TEXTS[0], return_tensors="pt").input_ids
    before = model(ids, output_hidden_states=True).hidden_states
    with result.patch.attach(*base):
        after = model(ids, output_hidden_states=True).hidden_states
        logits = model(ids).logits
    assert torch.equal(before[1], after[1])
    with model.model.layers[2].register_forward_hook(lambda *_: after[3]):
        assert torch.equal(model(ids).logits, logits)


def test_batched_equals_unbatched_and_cached_equals_uncached(result, base):
    patch = result.patch
    with patch.attach(*base):
        batched = generate_logits(*base, patch, TEXTS)
        assert_close(batched, torch.cat([generate_logits(*base, patch, [text]) for text in TEXTS]))
        assert_close(batched, generate_logits(*base, patch, TEXTS, use_cache=False))


def test_the_reloaded_patch_gives_the_same_logits(result, base):
    with result.patch.attach(*base):
        expected = generate_logits(*base, result.patch, TEXTS)
    with surgery.Patch.load(result.out).attach(*base):
        assert torch.equal(generate_logits(*base, result.patch, TEXTS), expected)


def test_packed_execution_matches_the_attached_model(result, base, get_model_directory):
    patch, tokenizer = result.patch, base[1]
    runner = tiny.load_runner(get_model_directory("llama"), patch.backend, device="cpu")
    # The last text extends the one before, so a shared token is the last mention in only one of them.
    texts = [*TEXTS, "passport or passport"]
    with patch.attach(*base):
        expected = generate_logits(*base, patch, texts, do_sample=False, eos_token_id=[])
    with apply_edits(runner, patch.edits), torch.no_grad():
        runner.stop_ids = []
        prompts = [
            runner.encode_question(Question(text))
            if patch.instruction
            else Prompt(tuple(tokenizer.encode(text)))
            for text in texts
        ]
        responses = generate(runner, prompts, 4)
        (pack,) = runner.build_packs([example] for example in map(Example, prompts, responses, strict=True))
        states = runner.run_pack(pack)
    assert [list(response) for response in responses] == expected.argmax(-1).tolist()
    response_states = torch.stack([states[pack.get_output_indices(index)] for index in range(len(texts))])
    assert_close(runner.head.compute_logits(response_states), expected)


@pytest.mark.parametrize("name", EDITS)
def test_both_backends_fit_the_same_edit(get_result, name):
    first, second = (get_result(name, backend) for backend in BACKENDS)
    assert first.patch.has_same_edits(second.patch)
    assert first.metrics == second.metrics


def test_the_scale_of_a_patch_edit_multiplies_its_deltas_and_interventions(get_result):
    full, half = (get_result(name, "torch").patch for name in ("patch", "scaled patch"))
    assert full.deltas and len(full.interventions) == 4
    torch.testing.assert_close(
        [2 * delta.change for delta in half.deltas], [delta.change for delta in full.deltas]
    )
    states = torch.randn(3, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    for scaled, unscaled in zip(half.interventions, full.interventions, strict=True):
        assert_close(2 * (scaled(states) - states), unscaled(states) - states)


@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        ("mask from pairs", ("training", "l1_weight"), 0.001),
        ("mean direction", ("scale_search", "max_steps"), 12),
        ("optimised direction", ("training", "step_count"), 3),
        ("selective", ("scoring", "damping"), 1.0),
        ("learnt attention mask", ("retain_set", "passage_tokens"), 24),
    ],
)
def test_the_report_records_hyperparameters(get_result, name, keys, expected):
    group, key = keys
    assert get_result(name, "torch").report["edits"][0]["hyperparameters"][group][key] == expected
