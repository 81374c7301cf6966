"""The output directory is complete or absent, and no user file is ever deleted."""

import errno
import shutil

import pytest

import surgery
from surgery.pipeline import job
from surgery.pipeline.output import OutputDirectory
from tests import tiny


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished_output(tmp_path_factory, get_model_directory, table):
    directory = tmp_path_factory.mktemp("finished")
    spec = tiny.save_spec(directory / "spec.yaml", get_model_directory("llama"), table("llama"))
    return surgery.apply(spec, directory / "out").out


@pytest.fixture
def previous_output(tmp_path, finished_output, spec_file):
    spec_file()
    return shutil.copytree(finished_output, tmp_path / "out")


def test_force_replaces_a_previous_result(previous_output, spec_file):
    with pytest.raises(surgery.InputError, match="replace it with --force"):
        surgery.apply(spec_file(), previous_output)
    assert (
        surgery.apply(spec_file(), previous_output, overrides=["seed=5"], force=True).report["spec"]["seed"]
        == 5
    )
    assert sorted(path.name for path in previous_output.parent.iterdir()) == ["out", "spec.yaml"]


def test_force_keeps_a_directory_with_a_user_file(previous_output, spec_file):
    (previous_output / "notes.txt").write_text("mine")
    with pytest.raises(surgery.InputError, match=r"holds notes\.txt"):
        surgery.apply(spec_file(), previous_output, force=True)


def test_force_keeps_a_directory_without_a_patch(tmp_path, spec_file):
    (tmp_path / "out" / "model").mkdir(parents=True)
    with pytest.raises(surgery.InputError, match="holds model"):
        surgery.apply(spec_file(), tmp_path / "out", force=True)


@pytest.mark.parametrize("out", [".", "model", "model/inside"])
def test_the_source_model_is_never_the_output(previous_output, table, out):
    spec = tiny.save_spec(previous_output.parent / "again.yaml", previous_output / "model", table("llama"))
    before = read_files(previous_output)
    with pytest.raises(surgery.InputError, match=r"overlaps|already exists"):
        surgery.apply(spec, previous_output / out, force=True)
    assert read_files(previous_output) == before


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_an_interrupted_run_leaves_the_previous_result(previous_output, spec_file, monkeypatch, error):
    def raise_error(*args):
        raise error

    monkeypatch.setattr(job, "write_report", raise_error)
    before = read_files(previous_output.parent)
    with pytest.raises(type(error)):
        surgery.apply(spec_file(), previous_output, force=True)
    assert read_files(previous_output.parent) == before


def test_a_rejected_result_does_not_replace_a_checkpoint(previous_output, spec_file):
    before = read_files(previous_output)
    for name in ("out.rejected", "out.rejected-2"):
        with pytest.raises(surgery.CheckFailed, match=f"{name}$"):
            surgery.apply(spec_file(), previous_output, overrides=["require.eta=> 1"], force=True)
    assert read_files(previous_output) == before


def test_a_kill_between_the_two_renames_loses_nothing(previous_output, spec_file):
    before = read_files(previous_output)
    previous_output.rename(previous_output.with_name(".out.earlier"))
    (previous_output.with_name(".out.partial") / "model").mkdir(parents=True)
    with pytest.raises(surgery.InputError, match="already exists"):
        surgery.apply(spec_file(), previous_output)
    assert read_files(previous_output) == before
    assert not previous_output.with_name(".out.partial").exists()


def test_two_runs_cannot_share_a_directory(tmp_path, spec_file):
    with (
        OutputDirectory(tmp_path / "out", False).acquire(),
        pytest.raises(surgery.InputError, match="another run"),
    ):
        surgery.apply(spec_file(), tmp_path / "out")
