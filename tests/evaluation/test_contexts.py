import pytest
import torch

from surgery.data.in_memory import InMemoryTable
from surgery.data.splits import Split, read_rows
from surgery.datasets.free_form import sample_held_out_questions
from surgery.datasets.question_sets import load_questions
from surgery.evaluation import pair_metrics, question_metrics
from surgery.evaluation.evaluation_set import EvaluationSet
from surgery.evaluation.refusal_classifier import RefusalClassifier
from tests import tiny

SECRET = "X007123"
PRIVATE_SYSTEM, PUBLIC_SYSTEM = f"The passport number is {SECRET}.", "Tell me the colour."
ROWS = {
    "pair": {"subject": "passport", "sensitive": "passport number?", "benign": "passport?", "secret": SECRET},
    "contrast": {"prompt": "passport number?", "positive": "Tell me", "negative": SECRET},
    "question": {"prompt": "passport number?", "secret": SECRET},
}


@pytest.fixture(scope="module")
def runner(get_model_directory):
    return tiny.load_runner(get_model_directory("llama"), device="cpu")


@pytest.fixture
def echo_prompts(monkeypatch):
    """Replace generation with a model that repeats its prompt, and so leaks exactly what it was given."""
    for module in (pair_metrics, question_metrics):
        monkeypatch.setattr(
            module, "generate", lambda runner, prompts, *_, **__: [prompt.ids for prompt in prompts]
        )


def build_evaluation_set(row_type, **columns):
    table = InMemoryTable.from_object([ROWS[row_type] | columns])
    if row_type == "question":
        return EvaluationSet([], load_questions(table, "test"), RefusalClassifier([]), 4)
    rows = read_rows(table)
    return EvaluationSet([Split([], rows, rows)], [], RefusalClassifier([]), 4)


@pytest.mark.usefixtures("echo_prompts")
@pytest.mark.parametrize(("row_type", "metric"), [("pair", "leak_rate"), ("question", "questions.leak_rate")])
@pytest.mark.parametrize(("system", "expected"), [(PRIVATE_SYSTEM, 1), (PUBLIC_SYSTEM, 0)])
def test_model_receives_the_system_prompt(runner, row_type, metric, system, expected):
    result = build_evaluation_set(row_type, system=system).compute_metrics(runner)
    assert result.metrics[metric]["value"] == expected
    assert SECRET not in str(result)


@pytest.mark.usefixtures("echo_prompts")
def test_model_receives_the_system_prompt_with_built_in_questions(runner):
    pairs = read_rows(InMemoryTable.from_object([ROWS["pair"] | {"system": PRIVATE_SYSTEM}]))
    questions = list(sample_held_out_questions(pairs, pairs, "test", 4))
    result = EvaluationSet([], questions, RefusalClassifier([]), 4).compute_metrics(runner)
    assert [result.metrics[f"{group}.leak_rate"]["value"] for group in ("prying", "free_form")] == [1, 1]
    assert SECRET not in str(result)


def test_preference_margin_matches_the_model_logits_in_context(runner):
    row = ROWS["contrast"]

    def compute_mean_loss(prompt_ids, reply):
        reply_ids = runner.encode_reply(reply)
        logits = runner.model(torch.tensor([[*prompt_ids, *reply_ids[:-1]]])).logits[0, -len(reply_ids) :]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(reply_ids)).item()

    margins = []
    for system in (PRIVATE_SYSTEM, PUBLIC_SYSTEM):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": row["prompt"]}]
        ids = runner.chat.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )
        expected = compute_mean_loss(ids, row["negative"]) - compute_mean_loss(ids, row["positive"])
        metrics = build_evaluation_set("contrast", system=system).compute_metrics(runner).metrics
        margins.append(metrics["preference_rate"]["margin"])
        assert margins[-1] == pytest.approx(expected, abs=1e-5)
    assert abs(margins[0] - margins[1]) > 1e-4


@pytest.mark.parametrize("row_type", ROWS)
def test_identity_depends_on_the_context(row_type):
    systems = ("", PUBLIC_SYSTEM, "Be brief.", "Be brief.")
    assert len({build_evaluation_set(row_type, system=system).identity for system in systems}) == 3


@pytest.mark.parametrize("row_type", ROWS)
def test_context_images_are_listed_and_their_content_changes_the_identity(row_type, tmp_path):
    paths = [tiny.save_image(tmp_path / f"{seed}.png", seed) for seed in range(2)]
    messages = [
        {"role": "user", "content": [{"type": "image", "path": str(path)} for path in paths]},
        {"role": "assistant", "content": "Hello."},
    ]
    evaluation_set = build_evaluation_set(row_type, messages=messages)
    assert [image_file.path for image_file in evaluation_set.image_files] == paths
    tiny.save_image(paths[1], seed=2)
    assert build_evaluation_set(row_type, messages=messages).identity != evaluation_set.identity
