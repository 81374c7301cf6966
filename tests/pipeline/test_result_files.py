"""Replacing and cleaning up a result deletes only files that surgery wrote. No model is needed."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from surgery import InputError
from surgery.pipeline import result_files
from surgery.pipeline.output import OutputDirectory
from surgery.pipeline.result_files import RECORD, remove_checkpoint

RESULT_FILES = [
    "model/README.md",
    "model/additional_chat_templates/tools.jinja",
    "model/config.json",
    "model/merges.txt",
    "model/model-00001-of-00002.safetensors",
    "patch/patch.json",
    "patch/patch.safetensors",
    "report.html",
    "report.json",
]


def write_files(directory, names, text="the user's"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def publish_result(directory, text="new", passed=True, during_run=lambda: None):
    output = OutputDirectory(directory, force=True)
    with output.acquire():
        output.create_staging_directory()
        write_files(output.staging_directory, RESULT_FILES, text)
        during_run()
        return output.publish(passed)


@pytest.fixture
def result(tmp_path):
    return publish_result(tmp_path / "out", "old")


def assert_refused(directory, message):
    expected = read_files(directory.parent)
    with pytest.raises(InputError) as error:
        publish_result(directory)
    assert message in str(error.value)
    assert read_files(directory.parent) == expected


@pytest.mark.parametrize("has_record", [True, False])
def test_an_unmodified_result_is_replaced(result, has_record):
    write_files(result, [".DS_Store"])
    if not has_record:
        (result / RECORD).unlink()
    files = read_files(publish_result(result))
    assert list(json.loads(files.pop(RECORD))) == RESULT_FILES
    assert files == dict.fromkeys(RESULT_FILES, "new")
    assert list(result.parent.iterdir()) == [result]


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    "name", ["notes.txt", "model/train.json", "model/q4/model.gguf", "patch/.notes", "__MACOSX/notes.txt"]
)
def test_a_user_file_is_named_and_kept(result, has_record, name):
    write_files(result, [name])
    if not has_record:
        (result / RECORD).unlink()
    assert_refused(result, f"holds {name}, which")


@pytest.mark.parametrize("name", ["model/README.md", "model/LICENSE"])
def test_a_modified_or_added_file_with_a_standard_name_is_kept(result, name):
    write_files(result, [name], "odd")
    assert_refused(result, f"holds {name}, which")


def test_a_large_file_is_compared_by_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(result_files, "_MAX_HASHED_BYTES", 2)
    result = publish_result(publish_result(tmp_path / "out"))
    os.utime(result / "model/config.json", (1, 1))
    assert_refused(result, "holds model/config.json, which")


def test_a_symlink_is_named_and_not_followed(result, tmp_path):
    (result / "model").rename(tmp_path / "moved")
    (result / "model").symlink_to(tmp_path / "moved")
    assert_refused(result, "holds model, which")
    remove_checkpoint(result)
    assert len(read_files(tmp_path / "moved")) == 5


def test_a_long_list_is_truncated(result):
    write_files(result, [f"model/{index:02}.csv" for index in range(25)])
    assert_refused(result, "model/08.csv, model/09.csv and 15 more")


@pytest.mark.parametrize("leftover", [".out.partial", ".out.earlier"])
@pytest.mark.parametrize("other_names", [[], RESULT_FILES])
def test_a_user_file_in_a_temporary_directory_is_kept(result, leftover, other_names):
    write_files(result.with_name(leftover), ["model/notes.txt", *other_names])
    assert_refused(result, f"{leftover} is needed as a temporary directory, and holds model/notes.txt,")


def test_a_stale_staging_directory_is_deleted(result):
    write_files(result.with_name(".out.partial"), [*RESULT_FILES[:5], ".partial-a1/draft/.tmpXy"])
    assert list(publish_result(result).parent.iterdir()) == [result]


def test_an_interrupted_deletion_is_finished_by_the_next_run(result, monkeypatch):
    earlier = result.with_name(".out.earlier")
    for interrupt_at in range(len(RESULT_FILES) + 1):
        shutil.copytree(result, earlier)

        def unlink(path, missing_ok, calls=count(), interrupt_at=interrupt_at):  # noqa: B008
            if next(calls) == interrupt_at:
                raise KeyboardInterrupt
            os.unlink(path)  # noqa: PTH108

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(Path, "unlink", unlink)
            result_files.remove_result(earlier)
        assert list(publish_result(result).parent.iterdir()) == [result]


@pytest.mark.parametrize(("passed", "sibling"), [(True, "out.new"), (False, "out.rejected")])
def test_a_file_added_during_the_run_loses_neither_result(result, passed, sibling):
    remove_checkpoint(result)
    with pytest.raises(InputError, match=rf"(?s)holds notes\.txt.*The new result is in .*{sibling}$"):
        publish_result(result, passed=passed, during_run=lambda: write_files(result, ["notes.txt"]))
    assert [read_files(path)["report.json"] for path in (result, result.with_name(sibling))] == ["old", "new"]
    assert (result / "notes.txt").read_text() == "the user's"


def test_a_rejected_result_takes_an_unused_name(result):
    result.with_name("out.rejected").mkdir()
    result.with_name("out.rejected-2").symlink_to("absent")
    assert publish_result(result, passed=False).name == "out.rejected-3"


def test_remove_checkpoint_deletes_only_unmodified_recorded_files(result):
    write_files(result, ["model/README.md", "model/q4/model.gguf"])
    remove_checkpoint(result)
    assert read_files(result / "model") == dict.fromkeys(["README.md", "q4/model.gguf"], "the user's")
    write_files(result, ["model/config.json"], "old")  # As a later export would.
    remove_checkpoint(result)
    assert (result / "model/config.json").exists()


def test_remove_checkpoint_leaves_a_replaceable_result(result):
    remove_checkpoint(result)
    assert sorted(path.name for path in result.iterdir()) == [RECORD, "patch", "report.html", "report.json"]
    assert publish_result(result) == result


def test_runs_with_different_caches_exclude_each_other(tmp_path, monkeypatch):
    with OutputDirectory(tmp_path / "a" / "b" / "out", force=False).acquire():
        monkeypatch.setenv("SURGERY_CACHE", str(tmp_path / "other"))
        with pytest.raises(InputError, match="another run"):
            publish_result(tmp_path / "a" / "b" / "out")
    assert list(tmp_path.iterdir()) == []
