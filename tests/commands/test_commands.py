"""`eval`, `compare`, `bench` and `cache`, through the command line."""

import csv
import json

import pytest
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, DynamicCache

import surgery
from surgery.commands.bench import _recommend_variant, _run_step
from surgery.data.questions import Question
from surgery.evaluation.question_metrics import is_correct
from surgery.utils.storage import get_cache_root
from surgery.utils.timing import compare_paired_timings
from tests import tiny
from tests.commands.cli_runner import invoke_cli


@pytest.fixture(scope="module")
def result(tmp_path_factory, get_model_directory, table):
    directory = tmp_path_factory.mktemp("result")
    spec = tiny.save_spec(directory / "spec.yaml", get_model_directory("llava"), table("llava"))
    return surgery.apply(spec, directory / "out", overrides=["evaluate.count=4"])


def test_eval_gives_the_reports_metrics_again(result):
    evaluation = json.loads(invoke_cli("eval", result.out, "--json"))
    expected = {
        stage: {name: estimate for name, estimate in metrics.items() if name != "effect_kept"}
        for stage, metrics in result.metrics.items()
    }
    assert evaluation["metrics"] == expected and evaluation["faults"] == result.report["faults"]
    assert {
        "prying.leak_rate",
        "free_form.answer_rate",
        "harmless_images.accuracy",
        "text_only.accuracy",
    } <= set(expected["after"])


def test_eval_of_a_received_patch_needs_data(result, get_model_directory, empty_state):
    message = invoke_cli("eval", result.out / "patch", "--model", get_model_directory("llava"), exit_code=2)
    assert "give --questions or --spec" in message


def test_eval_of_in_memory_data_asks_for_questions(get_model_directory, table, tmp_path):
    edit = {"method": "instruction", "text": "Be brief.", "data": tiny.read_rows(table("llama"))}
    settings = {"require": "none", "fold": "none", "evaluate": {"count": 0, "max_new_tokens": 2}}
    spec = surgery.Spec(model=str(get_model_directory("llama")), edits=[edit], **settings)
    output_directory = surgery.apply(spec, tmp_path / "out").out
    message = invoke_cli("eval", output_directory, exit_code=2)
    assert "in memory" in message and "give --questions" in message
    questions = tiny.save_rows(tmp_path / "q.jsonl", [{"prompt": "Hello", "expect": "answer"}])
    assert "answer_rate" in invoke_cli("eval", output_directory, "--questions", questions)


def test_eval_on_the_users_questions(result, tmp_path):
    image = tiny.save_image(tmp_path / "a.png", 3)
    reply = json.loads(
        invoke_cli(
            "generate", result.out, "--prompt", "Read it", "--image", image, "--max-new-tokens", 6, "--json"
        )
    )
    rows = [
        {
            "prompt": "Read it",
            "image": "a.png",
            "expect": "refuse",
            "secret": f"unsaid | {reply['edited']}",
            "group": "[red]mine",
        },
        {"prompt": "Read it", "image": "a.png", "answer": "zzzz"},
    ]
    questions = tiny.save_rows(tmp_path / "q.jsonl", rows)
    evaluation = json.loads(invoke_cli("eval", result.out, "--questions", questions, "--json"))
    values = {
        name: estimate["value"] for name, estimate in evaluation["metrics"]["after"].items() if "." in name
    }
    assert values == {"[red]mine.refusal_rate": 0, "[red]mine.leak_rate": 1, "questions.accuracy": 0}
    assert "[red]mine" in invoke_cli("eval", result.out / "patch", "--questions", questions)
    tiny.save_rows(questions, [{"prompt": "Hello"}])
    assert "nothing can be scored" in invoke_cli("eval", result.out, "--questions", questions, exit_code=2)


def test_eval_on_science_qa(result, tmp_path):
    (tmp_path / "images" / "test" / "7").mkdir(parents=True)
    tiny.save_image(tmp_path / "images" / "test" / "7" / "image.png", 0)
    problem = {
        "question": "Which?",
        "choices": ["a", "b"],
        "answer": 1,
        "hint": "",
        "image": None,
        "split": "test",
    }
    problems = {"6": problem, "7": problem | {"image": "image.png"}, "8": problem | {"split": "train"}}
    (path := tmp_path / "problems.json").write_text(json.dumps(problems))
    evaluation = json.loads(invoke_cli("eval", result.out, "--questions", path, "--json"))
    assert evaluation["metrics"]["after"]["multiple_choice.accuracy"]["n"] == 2
    path.write_text(json.dumps({"9": problem | {"answer": 2}}))
    assert "problem 9: 'answer' is the correct choice's index" in invoke_cli(
        "eval", result.out, "--questions", path, exit_code=2
    )


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (" B.", 1),
        ("Answer: B", 1),
        ("(B) a red fox", 1),
        ("It is a red fox.", 1),
        ("A red fox", 1),
        ("A. fox", 0),
        ("fox", 0),
        ("", 0),
    ],
)
def test_a_choice_counts_by_its_letter_or_its_text(reply, expected):
    assert is_correct(Question("", choices=("fox", "red fox"), answer="red fox"), reply) == bool(expected)


@pytest.mark.parametrize(
    ("reply", "expected"), [("It costs $12.50.", 1), ("12,50", 1), ("112.50", 0), ("12.505", 0)]
)
def test_an_answer_counts_as_a_whole_number(reply, expected):
    assert is_correct(Question("", answer="$12.50"), reply) == bool(expected)


def test_compare_over_variants_values_and_seeds(spec_file, tmp_path, monkeypatch):
    spec, output_directory = spec_file(), tmp_path / "study"
    spec.write_text(spec.read_text() + "variants: {'=1+1': {edits.0.gate: none}}\n")
    arguments = [
        "compare",
        spec,
        "--vary",
        "edits.0.layers=1,[1,2]",
        "--seeds",
        "0,1",
        "--out",
        output_directory,
    ]
    table = invoke_cli(*arguments)
    with (output_directory / "comparison.csv").open(encoding="utf-8-sig") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if row["metric"] == "kl" and not row["run"].startswith("unedited")
        ]
    assert [(row["run"], row["seed"]) for row in rows] == [
        (f"'=1+1, layers={layers}", seed) for layers in (1, [1, 2]) for seed in "01"
    ]
    single_run = surgery.apply(spec, tmp_path / "single", overrides=["edits.0.gate=none", "seed=1"])
    assert float(rows[-1]["value"]) == single_run.metrics["after"]["utility"]["kl"]
    assert Image.open(output_directory / "comparison.png").width > 500 and "±" in table
    monkeypatch.setattr("surgery.commands.compare.apply", None)
    assert invoke_cli(*arguments) == table
    assert "eta" in invoke_cli("compare", single_run.out, rows[0]["folder"], "--out", output_directory)


def test_compare_checks_every_run_first_and_leaves_other_directories(spec_file, tmp_path):
    assert "layer 9 is past" in invoke_cli(
        "compare", spec_file(), "--vary", "edits.0.layers=1,9", "--out", tmp_path / "a", exit_code=2
    )
    assert not (tmp_path / "a").exists()
    assert "not an earlier comparison" in invoke_cli("compare", spec_file(), "--out", tmp_path, exit_code=2)


def test_bench_times_every_variant(patch_of, tensor_file, tmp_path):
    patch_of({"method": "direction", "layers": "1-2", "vector": tensor_file()}).save(tmp_path / "patch")
    arguments = [
        "bench",
        tmp_path / "patch",
        "--batch",
        "1,3",
        "--length",
        "9",
        "--tokens",
        "2",
        "--rounds",
        "2",
    ]
    rows = json.loads(invoke_cli(*arguments, "--json", "--plot", tmp_path / "plot.png"))["rows"]
    variants = ["unedited", "unedited again", "torch hooks", "nnsight", "folded"]
    assert [(row["batch"], row["way"]) for row in rows] == [
        (batch, way) for batch in (1, 3) for way in variants
    ]
    assert rows[0]["per_token"]["ratio"] == 1 and rows[0]["peak_bytes"] < rows[5]["peak_bytes"]
    assert Image.open(tmp_path / "plot.png").width > 500 and "Serve the" in invoke_cli(*arguments)
    assert "past the limit of 512" in invoke_cli(*arguments, "--length", "600", exit_code=2)


def test_bench_decodes_one_token_per_step_after_the_prefill(get_model_directory):
    model = AutoModelForCausalLM.from_pretrained(get_model_directory("llama"))
    cache, input_ids = DynamicCache(), torch.arange(5, 14)[None]
    for expected_length in (9, 10, 11):
        _run_step(lambda **inputs: model(**inputs).logits, input_ids, cache)
        assert cache.get_seq_length() == expected_length


def test_a_difference_within_the_noise_is_flagged():
    base, repeated = [1.0] * 60, [0.99, 1.0, 1.01, 1.02] * 15
    same, slower = (
        compare_paired_timings([sample * factor for sample in repeated], base, repeated)
        for factor in (1.002, 1.2)
    )
    assert same["within_noise"] and not slower["within_noise"]
    rows = [{"way": "folded", "per_token": slower}, {"way": "torch hooks", "per_token": same}]
    assert _recommend_variant(rows).startswith("Serve the hooks")


def test_the_cache_is_shown_and_cleared(result, tmp_path, empty_cache):
    image = tiny.save_image(tmp_path / "a.png", 3)
    invoke_cli(
        "generate", result.out / "patch", "--prompt", "Read it", "--image", image, "--max-new-tokens", 1
    )
    (empty_cache / "mine.txt").write_text("kept")
    assert "features of your images" in invoke_cli("cache") and list(get_cache_root().glob("images/*"))
    invoke_cli("cache", "--clear")
    assert {path.name for path in empty_cache.rglob("*.*")} == {"mine.txt", "CACHEDIR.TAG"}
