"""Full disks, unusable caches and file modes. A file size limit makes the libraries' own writes fail."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest
import torch

import surgery
from surgery.commands.export import export_patch
from surgery.models.source import ModelSource
from surgery.pipeline import job, teach
from surgery.utils.errors import SurgeryError
from surgery.utils.storage import get_cache_root, write_atomically
from surgery.utils.tensor_stores import DiskCache, TensorOffloadStore
from tests import tiny

resource = pytest.importorskip("resource")
# In-memory capture, since the limit would also apply to pytest's capture files.
pytestmark = pytest.mark.usefixtures("capsys")


@contextmanager
def limit_file_size(byte_count):
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


@contextmanager
def expect_write_error(path, byte_count):
    expected = set(path.parent.iterdir())
    with pytest.raises(SurgeryError) as error, limit_file_size(byte_count):
        yield
    assert re.match(rf"{re.escape(str(path))}(/model|/patch)? cannot be written: ", str(error.value))
    assert ".partial" not in str(error.value) and error.value.exit_status == 1
    assert set(path.parent.iterdir()) == expected


@pytest.fixture(scope="module")
def spec(tmp_path_factory, get_model_directory, table):
    return tiny.save_spec(
        tmp_path_factory.mktemp("spec") / "spec.yaml", get_model_directory("llama"), table("llama")
    )


@pytest.fixture
def patch_directory(tmp_path, patch_of, tensor_file):
    patch_of({"method": "direction", "layers": 2, "vector": tensor_file()}).save(tmp_path / "patch")
    return tmp_path / "patch"


@pytest.mark.parametrize("file_format", ["hf", "peft", "gguf"])
def test_a_failed_export_names_its_path(patch_directory, tmp_path, file_format):
    with expect_write_error(tmp_path / "export", 64):
        export_patch(patch_directory, file_format, tmp_path / "export")


def test_a_gguf_file_is_never_truncated(patch_directory, tmp_path):
    export_patch(patch_directory, "gguf", tmp_path / "complete")
    with expect_write_error(tmp_path / "export", (tmp_path / "complete").stat().st_size - 1):
        export_patch(patch_directory, "gguf", tmp_path / "export")


def test_a_failed_patch_save_names_its_path(patch_directory, tmp_path):
    with expect_write_error(tmp_path / "copy", 64):
        surgery.Patch.load(patch_directory).save(tmp_path / "copy")


def test_a_failed_teach_names_its_path(tmp_path, get_model_directory):
    texts = tiny.save_texts(tmp_path / "texts.jsonl")
    with expect_write_error(tmp_path / "out", 64):
        teach.write_finetuned_model(
            ModelSource(id=str(get_model_directory("llama"))), texts, tmp_path / "out", epochs=1
        )


def test_the_edit_survives_a_checkpoint_that_cannot_be_written(
    spec, tmp_path, get_model_directory, empty_cache
):
    with expect_write_error(
        tmp_path / "out", (get_model_directory("llama") / "model.safetensors").stat().st_size - 1
    ):
        surgery.apply(spec, tmp_path / "out")
    assert surgery.apply(spec, tmp_path / "out").report["edits"][0]["resumed"] is True


def test_a_failed_patch_write_in_apply_names_its_path(spec, tmp_path, empty_cache, capsys):
    with expect_write_error(tmp_path / "out", 200):
        surgery.apply(spec, tmp_path / "out", overrides=["fold=none"])
    assert "edits.0 could not be saved for resuming" in capsys.readouterr().err


def test_the_edit_survives_when_the_cache_fails_too(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("SURGERY_CACHE", str(spec))  # A file, so no cache can be created.

    with monkeypatch.context() as patched, pytest.raises(SurgeryError, match="out/model cannot be written"):
        patched.setattr(job, "write_checkpoint", limit_file_size(64)(job.write_checkpoint))
        surgery.apply(spec, tmp_path / "out")
    assert surgery.apply(spec, tmp_path / "out").report["edits"][0]["resumed"] is True
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_a_full_cache_does_not_stop_a_job(tmp_path, spec_file, empty_cache, monkeypatch):
    for module in ("surgery.pipeline.resume_cache", "surgery.utils.tensor_stores"):

        @contextmanager
        def write_to_full_disk(path, private):
            with limit_file_size(8), write_atomically(path, private) as temporary_path:
                yield temporary_path

        monkeypatch.setattr(f"{module}.write_atomically", write_to_full_disk)
    result = surgery.apply(spec_file("llava"), tmp_path / "out")
    assert result.model == tmp_path / "out" / "model"
    assert [path.name for path in empty_cache.rglob("*") if path.is_file()] == ["CACHEDIR.TAG"]


def test_a_full_cache_does_not_repeat_fine_tuning(tmp_path, get_model_directory, empty_cache, monkeypatch):
    calls, write_checkpoint = [], teach.write_checkpoint

    def write_with_full_cache(base, deltas, out):
        (limit_file_size(64)(write_checkpoint) if out.is_relative_to(empty_cache) else write_checkpoint)(
            base, deltas, out
        )

    monkeypatch.setattr(
        teach, "locate_memorized_table", lambda name: tiny.save_texts(tmp_path / "texts.jsonl")
    )
    monkeypatch.setattr(teach, "finetune_model", lambda *arguments: calls.append(arguments) or [])
    monkeypatch.setattr(teach, "write_checkpoint", write_with_full_cache)
    tiny.load_model(
        teach.resolve_taught_model(
            ModelSource(id=str(get_model_directory("llama")), taught="leaky-records")
        ).id
    )
    assert len(calls) == 1


def test_an_unwritten_cache_entry_is_computed_once(empty_cache):
    cache = DiskCache("images")
    with limit_file_size(8):
        cache.get("key", lambda: {"x": torch.arange(9)})
        assert cache.get("key", pytest.fail)["x"].tolist() == list(range(9))


def test_a_cache_that_is_deleted_during_a_run_is_created_again(empty_cache):
    cache = DiskCache("images")
    shutil.rmtree(empty_cache)
    cache.get("key", lambda: {"x": torch.arange(9)})
    assert DiskCache("images").get("key", pytest.fail)["x"].tolist() == list(range(9))
    assert get_cache_root().stat().st_mode & 0o777 == 0o700


def test_the_offload_store_keeps_every_tensor_on_a_full_disk(empty_cache):
    offload_store = TensorOffloadStore(0)
    with limit_file_size(1200):
        fetchers = [offload_store.put({"x": torch.full((50,), index)}) for index in range(6)]
        assert [fetch()["x"].tolist() for fetch in fetchers] == [[index] * 50 for index in range(6)]


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_outputs_have_the_umasks_mode(spec, tmp_path, patch_of, tensor_file, empty_cache, umask):
    previous = os.umask(umask)
    try:
        surgery.apply(spec, tmp_path / "out")
        patch_of({"method": "direction", "layers": 2, "vector": tensor_file()}).save(tmp_path / "patch")
        for file_format in ("hf", "peft", "gguf"):
            export_patch(tmp_path / "patch", file_format, tmp_path / file_format)
    finally:
        os.umask(previous)
    for directory, mask in ((tmp_path, umask), (empty_cache, 0o077)):
        modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in directory.rglob("*")}
        assert modes == {(True, 0o777 & ~mask), (False, 0o666 & ~mask)}
