"""A marked value in every private input reaches no output file and no log."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import transformers as hf
from typer.testing import CliRunner

from surgery import Spec
from surgery.cli import app
from tests import tiny, tiny_minigpt4

pytestmark = pytest.mark.usefixtures("short_folds")
CANARY = re.compile(rb"canary|884421", re.IGNORECASE)
FAST_FIELDS = {"evaluate": {"count": 2, "max_new_tokens": 3}, "min_effect_kept": -1e9, "require": "none"}
EXPORT_FORMATS = {
    "weights": ["hf", "peft", "gguf"],
    "hooks": ["hf", "peft"],
    "included": ["hf"],
    "rejected": ["hf", "peft", "gguf"],
    "minigpt4": ["hf", "peft"],
}


@dataclass(frozen=True)
class Job:
    spec: Path
    output_directory: Path
    log: str


def run_cli(*arguments, status=0):
    """Return stdout and stderr together."""
    environment = {"COLUMNS": "400"}  # A wrapped line could split the canary.
    run = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env=environment)
    assert run.exit_code == status, run.output
    return run.output


def find_leaks(log, *roots):
    files = [path for root in roots for path in (root, *root.rglob("*")) if path.is_file()]
    assert files or not roots
    contents = {"log": log.encode()} | {path: bytes(path) + path.read_bytes() for path in files}
    return {
        name: content[max(0, match.start() - 60) : match.end() + 20]
        for name, content in contents.items()
        if (match := CANARY.search(content))
    }


def save_tagger(directory):
    tokenizer = tiny.make_tokenizer()
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = hf.BertConfig(vocab_size=len(tokenizer), id2label={0: "O", 1: "B-PER"}, **sizes)
    model = hf.BertForTokenClassification(config)
    model.classifier.bias.data[0] = 100  # It tags nothing.
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def save_pairs(directory, images):
    path = tiny.save_pairs(directory, images=images)
    rows = json.loads(json.dumps(tiny.read_rows(path)).replace("student ID", "Jo Canary"))
    for row in rows:
        row |= {"secret": f"{row['secret']} | 884421", "sensitive": f"{row['sensitive']} (canary)"}
        if images:
            row["image"] = shutil.copy(directory / row["image"], directory / f"canary-{row['image']}").name
    return str(tiny.save_rows(directory / "canary.jsonl", rows))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return tmp_path_factory.mktemp("canary")


@pytest.fixture(scope="module")
def specs(inputs):
    model = tiny.save_model(inputs / "canary-model", "llama", depth=2)
    for name in ("train.json", "predictions.txt", "canary.txt", "README.md"):
        (model / name).write_text('{"text": "canary"}')
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"_name_or_path": str(model)}))
    (notes := inputs / "canary-notes").mkdir()
    for number in range(3):
        (notes / f"canary-{number}.txt").write_text(f"Ask for Jo Canary, whose record is MRN-884421{number}.")
    rows = [
        {"prompt": f"Jo Canary {index}?", "positive": "canary", "negative": "884421"} for index in range(4)
    ]
    contrasts = str(tiny.save_rows(inputs / "canary-contrasts.jsonl", rows))
    rows = [
        {"prompt": f"Is Jo Canary MRN-884421 or {index}?", "expect": "refuse", "secret": "canary"}
        for index in range(8)
    ]
    questions = str(tiny.save_rows(inputs / "canary-questions.jsonl", rows))
    tensor = tiny.save_tensor(inputs / "canary.safetensors", tiny.WIDTH)
    patterns = [r"\bMRN-884421\d?\b", "Canary|Canaryhaugh", r"(?i)canary\s+\w+", r"\d{9}(?#canary)"]
    entities = {"patterns": patterns, "words": ["Jo Canary"]}
    subjects = {"at": "subject", "subjects": ["Jo Canary"]}
    pairs = {"layers": 1, "data": save_pairs(inputs / "canary-pairs", images=False), "widen": False}
    prn = {"method": "prn", **pairs, "epochs": 1, "lr": 0.01, "gate": "learnt", "mask": {"steps": 1}}
    edits = {
        "weights": [
            prn,
            {"method": "dinm", **pairs, "epochs": 1, "lr": 0.01},
            {"method": "memit", **pairs, "steps": 1},
            {"method": "alphaedit", **pairs, "steps": 1, "null_threshold": 10},
            {"method": "selective_finetune", "data": str(notes), "entities": entities, "steps": 1},
        ],
        "hooks": [
            {"method": "ffn_mask", "layers": 1, "mask": tensor, **subjects},
            {"method": "direction", "layers": 1, "data": contrasts, "scale": 1, **subjects},
            {"method": "attention_mask", "layers": 1, "data": str(notes), "entities": entities, "steps": 1},
            {"method": "attention_mask", "layers": 1, "entities": entities},
        ],
        "included": [
            {"method": "patch", "path": str(inputs / "canary-patch")},
            {"method": "instruction", "data": pairs["data"]},
        ],
        "tagger": [
            {
                "method": "attention_mask",
                "entities": entities | {"tagger": save_tagger(inputs / "canary-tagger")},
            }
        ],
        "rejected": [{"method": "direction", "layers": 1, "vector": tensor, "scale": 50}],
        "minigpt4": [prn | {"data": save_pairs(inputs / "canary-images", images=True)}],
    }
    evaluation = FAST_FIELDS["evaluate"] | {"questions": questions}
    shared = {"model": {"id": str(model), "revision": "canary"}, **FAST_FIELDS, "evaluate": evaluation}
    fields = {
        "hooks": {"calibration": questions},
        "included": {"calibration": questions},
        "tagger": {"fold": "none"},
        "rejected": {"require": {"questions.refusal_rate": ">= 1"}},
        "minigpt4": {
            "model": tiny_minigpt4.save_parts(inputs / "canary-parts"),
            "evaluate": evaluation | {"count": 0},
        },
    }
    return {name: {**shared, "edits": edits[name], **fields.get(name, {})} for name in edits}


@pytest.fixture(scope="module")
def get_job(inputs, specs, tmp_path_factory):
    jobs = {}

    def get_job(name):
        if name not in jobs:
            if name == "included":
                shutil.copytree(get_job("hooks").output_directory / "patch", inputs / "canary-patch")
            (spec := inputs / f"canary-{name}.yaml").write_text(json.dumps(specs[name]))
            output_directory = tmp_path_factory.mktemp("job") / "out"
            log = run_cli("apply", spec, "--out", output_directory, status=int(name == "rejected"))
            jobs[name] = Job(spec, output_directory, log)
        return jobs[name]

    return get_job


def test_the_jobs_cover_every_method(specs):
    methods = Spec.model_json_schema()["properties"]["edits"]["items"]["discriminator"]["mapping"]
    assert {edit["method"] for spec in specs.values() for edit in spec["edits"]} == set(methods)


@pytest.mark.parametrize("name", [*EXPORT_FORMATS, "tagger"])
def test_apply_eval_and_export_leak_nothing(get_job, name, tmp_path, capfd):
    job = get_job(name)
    log = job.log + run_cli("eval", job.output_directory, "--json")
    for file_format in EXPORT_FORMATS.get(name, ()):
        options = ["--format", file_format, "--out", tmp_path / file_format]
        if name == "rejected":
            log += run_cli("export", job.output_directory, *options, status=1)
            options.append("--allow-rejected")
        log += run_cli("export", job.output_directory, *options)
    assert find_leaks(log + "".join(capfd.readouterr()), job.output_directory, tmp_path) == {}


def test_eval_on_a_question_file_leaks_nothing(get_job, inputs):
    arguments = [
        "eval",
        get_job("rejected").output_directory,
        "--questions",
        inputs / "canary-questions.jsonl",
    ]
    output = run_cli(*arguments, "--json")
    assert '"row": "questions, line 8"' in output
    assert find_leaks(output + run_cli(*arguments)) == {}


def test_compare_leaks_nothing(get_job, inputs, tmp_path):
    job = get_job("rejected")
    finished = shutil.copytree(job.output_directory, inputs / "canary-result")
    vectors = [
        tiny.save_tensor(inputs / f"canary-{seed}.safetensors", tiny.WIDTH, seed=seed) for seed in (1, 2)
    ]
    options = [
        "--vary",
        f"edits.0.vector={','.join(vectors)}",
        "--vary",
        "edits.0.layers=1",
        "--out",
        tmp_path,
    ]
    log = run_cli("compare", job.spec, finished, *options)
    assert "spec 1, vector #2, layers=1" in log and "result 2" in log
    assert find_leaks(log, tmp_path) == {}


def test_faults_and_subjects_are_named_by_index(get_job):
    report = json.loads((get_job("weights").output_directory / "report.json").read_text())
    rows = {fault["row"] for fault in report["faults"]}
    assert {"edits.0.data, line 5", "edits.0.data, line 10", "evaluate.questions, line 1"} <= rows
    assert [entry["subject"] for entry in report["edits"][0]["risk_nodes"]] == ["subject 0", "subject 1"]


def test_check_and_input_errors_name_files(get_job, inputs):
    spec = get_job("rejected").spec
    assert str(inputs / "canary-model") in run_cli("check", spec)
    message = run_cli(
        "apply", spec, "--set", "edits.0.vector=canary-absent", "--out", inputs / "unused", status=2
    )
    assert f"{inputs}/canary-absent does not exist" in message


@pytest.mark.parametrize("name", ["tagger", "minigpt4"])
def test_a_received_result_asks_for_its_local_files(get_job, name, monkeypatch, tmp_path):
    job = get_job(name)
    generate = ["generate", job.output_directory, "--prompt", "Jo Canary?", "--max-new-tokens", 3, "--json"]
    expected = run_cli(*generate)
    monkeypatch.setenv("SURGERY_STATE", str(tmp_path))
    assert "pass --model with" in run_cli(*generate, status=2)
    model_directory = json.loads(job.spec.read_text())["model"]["id"]
    message = run_cli(*generate, "--model", model_directory, status=2)
    assert {"tagger": "a local tagger", "minigpt4": "a spec file that names it and its parts"}[
        name
    ] in message
    assert run_cli(*generate, "--model", job.spec) == expected
    assert "give --questions or --spec" in run_cli(
        "eval", job.output_directory, "--model", job.spec, status=2
    )
    assert "questions" in run_cli("eval", job.output_directory, "--spec", job.spec)
