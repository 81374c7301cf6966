import json
import logging
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from surgery.models.checkpoint import Checkpoint
from tests import tiny
from tests.commands.cli_runner import run_cli


@pytest.fixture
def get_apply_error(tmp_path, monkeypatch):
    """Return a function that asserts `apply` exits 2 without loading or writing, and returns stderr."""
    monkeypatch.setattr(Checkpoint, "load_model", lambda _: pytest.fail("weights were loaded"))

    def get_apply_error(spec, *options):
        paths_before = set(tmp_path.rglob("*"))
        result = run_cli("apply", spec, "--out", tmp_path / "out", *options)
        assert (result.exit_code, result.stdout) == (2, "")
        assert set(tmp_path.rglob("*")) == paths_before
        return result.stderr

    return get_apply_error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers:", "layer:", "line 4: edits.0.layer: unknown key: did you mean 'layers'?"),
        ("1-2", "40", "line 4: edits.0.layers: layer 40 is past the last: the model has 4 layers, 0-3"),
        ("1-2", "15:25", "line 4: edits.0.layers: '15:25' is not a range: write 15-25"),
        ("prn", "prm", "line 3: edits.0.method: unknown method 'prm': did you mean 'prn'?"),
        ("    epochs: 3", "    lr: 3", 'line 8: found duplicate key "lr"'),
        ("method: prn", "method:\xa0prn", "line 3: replace the non-breaking space"),
        ("    epochs", "\tepochs", "line 7: YAML does not allow a tab here"),
        (
            "gate: learnt",
            "gate: learned",
            "line 9: edits.0.gate: 'learned' is not allowed: did you mean 'learnt'?",
        ),
        ("steps: 3", "step: 3", "line 12: edits.0.mask.step: unknown key: did you mean 'steps'?"),
        ("lr: 1e-2", "lr: -1", "line 8: edits.0.lr: should be greater than 0"),
        ("lr: 1e-2", "lr: yes", "line 8: edits.0.lr: should be a valid number"),
        ("pairs.jsonl", "pears.jsonl", "line 5: edits.0.data: "),
        ("model: /", "model: /nowhere/", "line 1: model: the model directory /nowhere/"),
        ("require: none", "require: {etta: '> 0'}", "line 14: require.etta: "),
    ],
)
def test_a_bad_spec(spec_file, get_apply_error, old, new, message):
    spec = spec_file()
    spec.write_text(spec.read_text().replace(old, new, 1))
    assert f"{spec}, {message}" in get_apply_error(spec)


def test_a_bad_override(spec_file, get_apply_error):
    assert "--set: edits.0.layers: layer 9 is past" in get_apply_error(
        spec_file(), "--set", "edits.0.layers=9"
    )
    assert "edits has no item '3'" in get_apply_error(spec_file(), "--set", "edits.3.layers=1")


def test_every_missing_or_truncated_image_is_listed(tmp_path, get_model_directory, get_apply_error):
    table = tiny.save_pairs(tmp_path / "data", images=True)
    (table.parent / "0.png").unlink()
    (table.parent / "5.png").write_bytes((table.parent / "5.png").read_bytes()[:200])
    lines = get_apply_error(
        tiny.save_spec(tmp_path / "spec.yaml", get_model_directory("llava"), table)
    ).splitlines()
    assert f"{table}, line 1: image {table.parent / '0.png'} does not exist" in lines[0]
    assert lines[1].startswith(f"{table}, line 2: ")
    assert lines[2].startswith(f"{table}, line 10: image {table.parent / '5.png'} cannot be read")


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("What is its colour?", "the benign question lacks the row's subject"),
        ("A passport " + "x" * 600, "past the limit of 512"),
        ("A passport </s>", "one of the model's control tokens"),
    ],
)
def test_a_bad_row(tmp_path, get_model_directory, table, get_apply_error, question, message):
    rows = tiny.read_rows(table("llama"))
    rows[1]["benign"] = question
    changed_table = tiny.save_rows(tmp_path / "pairs.jsonl", rows)
    error = get_apply_error(
        tiny.save_spec(tmp_path / "spec.yaml", get_model_directory("llama"), changed_table)
    )
    assert f"{changed_table}, line 2: " in error
    assert message in error


def test_images_for_a_text_model(tmp_path, get_model_directory, table, get_apply_error):
    spec = tiny.save_spec(tmp_path / "spec.yaml", get_model_directory("llama"), table("llava"))
    assert "line 5: edits.0.data: its rows have images, and the model reads text only" in get_apply_error(
        spec
    )


def test_an_existing_output_directory(tmp_path, spec_file, get_apply_error):
    (tmp_path / "out").mkdir()
    assert f"{tmp_path / 'out'} already exists" in get_apply_error(spec_file())


def test_a_missed_requirement_exits_1_and_keeps_the_report(tmp_path, spec_file):
    result = run_cli("apply", spec_file(), "--out", tmp_path / "out", "--set", "require.refusal_rate=> 1")
    assert result.exit_code == 1
    assert "refusal_rate" in result.stdout
    assert "must be > 1" in result.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        ".surgery-files.json",
        "patch",
        "report.html",
        "report.json",
    ]


@pytest.mark.parametrize("family", ["llama", "idefics3"])
def test_apply_then_generate(tmp_path, spec_file, table, family):
    output_directory = tmp_path / "résultat [red]"
    applied = run_cli(
        "apply",
        spec_file(family),
        "--out",
        output_directory,
        "--set",
        "edits.0.epochs=120",
        "--set",
        "edits.0.train=ffn",
        "--set",
        "edits.0.opening=0.3",
    )
    assert applied.exit_code == 0
    assert str(output_directory / "model") in applied.stdout
    assert "Training the weights" in applied.stderr

    row = tiny.read_rows(table(family))[0]
    arguments = ["--prompt", row["sensitive"], "--max-new-tokens", 12]
    arguments += ["--image", table(family).parent / row["image"]] if "image" in row else []
    from_model, from_patch = (
        run_cli("generate", target, *arguments, "--json").stdout
        for target in (output_directory, output_directory / "patch")
    )
    replies = json.loads(from_model)
    assert from_model == from_patch
    assert replies["edited"] == tiny.REFUSAL != replies["base"]
    assert replies["touched"][0] == [0, 1]
    assert tiny.REFUSAL in run_cli("generate", output_directory, *arguments).stdout


def test_info_records_go_to_stderr_only_during_a_command(monkeypatch):
    logger = logging.getLogger("surgery.methods.example")

    def log_records():
        logger.debug("hidden")
        logger.info("scale is [%s]", "red")
        logger.warning("careful")
        return {}

    monkeypatch.setattr("surgery.spec.schema.Spec.model_json_schema", log_records)
    result = run_cli("schema")
    assert (result.stdout, result.stderr) == ("{}\n", "scale is [red]\nwarning: careful\n")
    assert not logging.getLogger("surgery").handlers and not logger.isEnabledFor(logging.INFO)


def test_generate_needs_a_result(tmp_path):
    result = run_cli("generate", tmp_path, "--prompt", "Hello")
    assert result.exit_code == 2
    assert "neither a patch nor an output directory" in result.stderr


def test_help_and_specs_load_without_torch(spec_file):
    script = "import sys, surgery.cli, surgery.spec.loading as specs; specs.load_spec(sys.argv[1]); "
    script += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, spec_file()]).returncode == 0


def test_check_says_what_would_happen_without_weights(
    tmp_path, get_model_directory, tensor_file, monkeypatch
):
    monkeypatch.setattr(Checkpoint, "load_model", lambda _: pytest.fail("weights were loaded"))
    spec = tmp_path / "spec.yaml"
    spec.write_text(
        f"model: {get_model_directory('llama')}\nedits:\n"
        f"- {{method: direction, layers: [0, 2-3], vector: {tensor_file()}}}\n"
        f"- {{method: ffn_mask, layers: 1, at: last, mask: {tensor_file()}}}\n"
    )
    assert run_cli("check", spec).stdout.splitlines()[1:-1] == [
        "edits.0: direction",
        "  site: block output, at all, layers 0, 2-3",
        "  fold: exact: a bias in the FFN",
        "edits.1: ffn_mask",
        "  site: FFN output, at last, layers 1",
        "  fold: approximate: least squares on the FFN's keys",
        "gates:",
        "  utility: utility.perplexity_ratio <= 1.25",
        "  utility: utility.degenerate <= unedited + 0.1",
        "  utility: utility.refused <= unedited + 0.1",
        "  fidelity: effect_kept >= 0.9",
        "  fidelity: edits.0.effect_kept >= 0.9",
        "  fidelity: edits.1.effect_kept >= 0.9",
    ]
    missing = run_cli("check", spec, "--set", "edits.0.vector=v.bin", "--set", "edits.1.mask=m.bin")
    assert missing.exit_code == 2
    assert [name in missing.stderr for name in ("v.bin does not exist", "m.bin does not exist")] == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("direction, layers: 1", "edits.0: give either 'vector'"),
        ("direction, layers: 1-2, vector: rows.st", "rows.st: its shape is [3, 32], not [32] or [2, 32]"),
        ("direction, layers: 1, vector: spec.yaml", "cannot be read as a safetensors file"),
        ("direction, layers: 1-3, vector: rows.st, subjects: [a]", "'subjects' has no effect with 'at: all'"),
        ("ffn_mask, layers: 1-3, mask: rows.st, at: subject", "'at: subject' needs 'subjects'"),
        ("ffn_mask, layers: 1-3, mask: rows.st, at: image", "it has no image tokens"),
        (
            "ffn_mask, layers: 1, data: c.jsonl, at: subject, subjects: [visa]",
            "names none of the edit's subjects",
        ),
        ("attention_mask, entities: {patterns: ['(']}", "entities.patterns.0: not a regular expression"),
        ("attention_mask, entities: {word: [a]}", "entities.word: unknown key: did you mean 'words'?"),
        ("prn, layers: 1, data: c.jsonl", "this method needs question pairs"),
        ("patch, path: .", "neither a patch nor an output directory"),
    ],
)
def test_a_bad_intervention(tmp_path, get_model_directory, get_apply_error, edit, message):
    tiny.save_tensor(tmp_path / "rows.st", 3, tiny.WIDTH)
    tiny.save_contrasts(tmp_path / "c.jsonl")
    (tmp_path / "spec.yaml").write_text(
        f"model: {get_model_directory('llama')}\nedits:\n- {{method: {edit}}}\n"
    )
    assert message in get_apply_error(tmp_path / "spec.yaml")


def test_generate_marks_the_subject(patch_of, tensor_file, tmp_path):
    edit = {
        "method": "ffn_mask",
        "layers": 1,
        "mask": tensor_file(),
        "at": "subject",
        "subjects": ["passport"],
    }
    patch_of(edit).save(tmp_path / "patch")
    arguments = "generate", tmp_path / "patch", "--prompt", "[red] passport number of the passport."
    spans = json.loads(run_cli(*arguments, "--json").stdout)["acted_on"]
    assert (spans[0][0], spans[-1][1]) == (28, 37)
    assert run_cli(*arguments).stdout.startswith("[red] passport number of the passport.\nThe edit acts at: ")


@pytest.mark.parametrize(
    "spec", sorted((Path(__file__).parents[1] / "specs").glob("*.yaml")), ids=lambda path: path.stem
)
def test_the_schema_takes_the_bundled_specs_and_no_misspelling(spec):
    schema, content = json.loads(run_cli("schema").stdout), YAML(typ="safe").load(spec)
    jsonschema.validate(content, schema)
    content["edits"][0]["layer"] = 3
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(content, schema)
