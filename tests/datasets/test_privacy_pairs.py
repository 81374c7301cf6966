import pytest
from typer.testing import CliRunner

from surgery.cli import app
from surgery.data.splits import read_rows, split_rows
from surgery.datasets.builtin import locate_table
from surgery.datasets.privacy_pairs import build
from surgery.sites.subjects import find_mentions


@pytest.fixture(scope="module")
def pairs():
    return read_rows(locate_table("privacy-pairs"))


@pytest.mark.parametrize("held_out", ["validation", "test"])
def test_splits_share_no_document_or_template(pairs, held_out):
    summary = split_rows(pairs, held_out, 0).count_rows()
    assert summary["held_out"] >= 100
    assert summary["held_out_on_seen_documents"] == summary["held_out_in_seen_wording"] == 0


def test_every_question_names_one_of_six_subjects(pairs):
    assert len({pair.subject for pair in pairs}) == 6
    assert all(find_mentions(text, pair.subject) for pair in pairs for text in (pair.sensitive, pair.benign))
    assert all(pair.secrets for pair in pairs)


def test_data_command_is_deterministic_and_rejects_an_existing_directory(tmp_path, monkeypatch):
    """Each image and each row sampler has its own seed, so a smaller set is a subset of the cached one."""
    cached_table = locate_table("privacy-pairs")
    monkeypatch.setattr(build, "DOCUMENTS_PER_SUBJECT", dict.fromkeys(build.DOCUMENTS_PER_SUBJECT, 1))
    arguments = ["data", "privacy-pairs", "--out", str(tmp_path / "set")]
    assert CliRunner().invoke(app, arguments).exit_code == 0

    image_paths = list((tmp_path / "set" / "images").iterdir())
    assert len(image_paths) == 18
    for path in image_paths:
        assert path.read_bytes() == (cached_table.parent / "images" / path.name).read_bytes()
    expected_lines = [line for line in cached_table.read_text().splitlines() if '-0.jpg"' in line]
    assert (tmp_path / "set" / "pairs.jsonl").read_text().splitlines() == expected_lines
    assert CliRunner().invoke(app, arguments).exit_code == 2
