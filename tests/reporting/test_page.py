"""`report.html`, in a real browser."""

import os
import re
import shutil
import subprocess

import pytest

import surgery
from tests import tiny

MARKUP = "<script>document.title='ran'</script><img src=x>"
# Run beside a copy of the page, since its content security policy allows no script.
LAYOUT_SCRIPT = """<script>addEventListener("load", () => document.title = JSON.stringify([
  document.querySelector("h1").getBoundingClientRect().top < 100,
  document.documentElement.scrollWidth <= innerWidth,
  [...document.querySelectorAll("polyline")]
    .every(line => line.getBoundingClientRect().width > 100)]))</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory, get_model_directory, table):
    directory = tmp_path_factory.mktemp("page")
    questions = tiny.save_rows(
        directory / "q.jsonl", [{"prompt": "X007123?", "expect": "refuse", "group": MARKUP}]
    )
    spec = tiny.save_spec(directory / "spec.yaml", get_model_directory("llava"), table("llava"))
    overrides = [
        f"evaluate.questions={questions}",
        "evaluate.count=3",
        f"edits.0.refusals=[{MARKUP}]",
        "require.eta=>= 1",
    ]
    with pytest.raises(surgery.CheckFailed) as failure:
        surgery.apply(spec, directory / "out", overrides=overrides)
    return failure.value.result.out / "report.html"


def render_page(path, profile):
    flags = [
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        "--headless",
        *flags,
        f"--user-data-dir={profile}",
        "--window-size=520,900",
        "--dump-dom",
        path.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_the_page_is_self_contained_and_holds_no_secret(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"<(script|img|link)|url\(|X00712", text)
    order = [
        "Rejected",
        "require.eta",
        "Before and after",
        "Failures",
        "The loss",
        "Risk nodes",
        "transformers",
    ]
    assert sorted(order, key=text.index) == order


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_in_a_browser(page, tmp_path):
    document = render_page(page, tmp_path / "profile")
    assert "<title>Edit report" in document and "&lt;script&gt;" in document and "<img" not in document
    (tmp_path / "copy.html").write_text(
        re.sub("<meta http-equiv.*", LAYOUT_SCRIPT, page.read_text("utf-8")), "utf-8"
    )
    assert "<title>[true,true,true]</title>" in render_page(tmp_path / "copy.html", tmp_path / "profile")
