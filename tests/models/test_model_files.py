"""A written checkpoint contains only the files that loading needs, and no local path."""

import json
import shutil

import pytest
from huggingface_hub.utils import filter_repo_objects
from transformers import AutoTokenizer

from surgery import InputError
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.export.local_paths import remove_local_paths
from surgery.models.checkpoint import Checkpoint
from surgery.models.source import ModelSource
from tests import tiny

PRIVATE_FILES = [
    "train.json",
    "predictions.txt",
    "trainer_state.json",
    "LICENSE_keys.txt",
    "NOTICE_to_patients.txt",
    "notice.txt",
    "vocab.txt",
    "classifier.model",
    "letter.jinja",
    "README.md",
    "additional_chat_templates/notes.txt",
    "checkpoint-500/config.json",
]


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_files(directory, names, text):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


def update_json(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def open_checkpoint(directory):
    return Checkpoint(ModelSource(id=str(directory)))


@pytest.fixture
def source(tmp_path, get_model_directory):
    return shutil.copytree(get_model_directory("llama"), tmp_path / "source")


@pytest.mark.parametrize("family", ["llama", *tiny.VISION_FAMILIES])
def test_only_required_files_and_licences_are_copied(tmp_path, get_model_directory, family):
    source = shutil.copytree(get_model_directory(family), tmp_path / "source")
    write_files(source, ["LICENSE", "NOTICE.txt"], "Terms")
    expected, identity = read_files(source), open_checkpoint(source).identity
    write_files(source, PRIVATE_FILES, '{"ssn": "481-29-7365"}')
    write_checkpoint(checkpoint := open_checkpoint(source), [], tmp_path / "out")
    assert read_files(tmp_path / "out") == expected
    assert checkpoint.identity == identity


def test_optional_tokenizer_files_are_copied(source, tmp_path):
    identity = open_checkpoint(source).identity
    write_files(source, ["additional_chat_templates/tools.jinja"], "{{ tools }}")
    assert open_checkpoint(source).identity != identity
    AutoTokenizer.from_pretrained(source).backend_tokenizer.model.save(str(source))  # vocab.json, merges.txt
    shutil.copy(source / "tokenizer.json", source / "tokenizer.4.0.0.json")
    write_files(source, ["tekken.json", "tokenizer.model"], "{}")
    update_json(
        source / "tokenizer_config.json",
        tokenizer_class="GPT2Tokenizer",
        fast_tokenizer_files=["tokenizer.4.0.0.json"],
    )
    write_checkpoint(open_checkpoint(source), [], tmp_path / "out")
    assert read_files(tmp_path / "out") == read_files(source)
    assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template["tools"] == "{{ tools }}"


def test_local_paths_are_removed_from_every_settings_file(tmp_path):
    source = tiny.save_model(tmp_path / "source", "llava", max_shard_size="60KB")
    names = [path.name for path in source.glob("*.json") if path.name != "tokenizer.json"]
    assert {"model.safetensors.index.json", "processor_config.json"} < set(names)
    expected = {name: json.loads((source / name).read_text()) for name in names}
    for name in names:
        update_json(source / name, _name_or_path="/home/ann/oncology/run-3")
    update_json(source / "tokenizer_config.json", name_or_path="ann/run", tokenizer_file="/home/ann/t.json")
    write_checkpoint(open_checkpoint(source), [], tmp_path / "out")
    assert {name: json.loads((tmp_path / "out" / name).read_text()) for name in names} == expected
    tiny.load_model(tmp_path / "out")


@pytest.mark.parametrize(
    "paths",
    [
        {"_name_or_path": "runs/ann"},
        {"vocab_file": "vocab.json", "cache_dir": "cache"},
        {"trained_on": "/srv/ann/notes.csv", "log": "~/ann.log", "base": "../ann"},
        {"trained_on": "C:\\Users\\ann", "share": "\\\\server\\ann"},
        {"train_files": ["data/ann.csv"], "inputs": ["/srv/ann/a.csv"]},
    ],
)
def test_paths_are_removed_at_any_depth_and_other_text_is_kept(paths):
    retained = {
        "drop_path": 0.1,
        "tokenizer_file": None,
        "eos_token": "/end/",
        "added_tokens_decoder": {"7": {"content": "/no_think/"}},
        "stop_strings": ["../"],
        "chat_template": "/*/ {{ messages }}",
        "fast_tokenizer_files": ["tokenizer.4.0.0.json"],
        "profile": "small",
        "separator": "/",
    }
    settings = {**retained, **paths, "text_config": {**paths, "stages": [{"depth": 2, **paths}]}}
    assert remove_local_paths(settings) == {**retained, "text_config": {"stages": [{"depth": 2}]}}


def test_a_malformed_settings_file_is_reported_before_the_fit(source):
    (source / "generation_config.json").write_text("{")
    with pytest.raises(InputError, match=r"generation_config\.json cannot be read"):
        open_checkpoint(source)


def test_the_download_includes_additional_chat_templates(tmp_path, monkeypatch):
    expected = ["LICENSE", "additional_chat_templates/tools.jinja", "config.json", "merges.txt"]
    repository, downloaded = [*expected, "assets/a.json", "onnx/config.json", "pytorch_model.bin"], []

    def download_snapshot(name, revision, **patterns):
        downloaded.extend(filter_repo_objects(repository, **patterns))
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    ModelSource(id="owner/model").fetch()
    assert downloaded == expected
