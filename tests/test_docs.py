"""The commands, specs and code in the manual, run on tiny models under the real ones' names."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from surgery.cli import app
from surgery.datasets.privacy_pairs import build
from surgery.methods import registry
from surgery.models.source import ModelSource
from surgery.spec.loading import load_spec
from surgery.spec.schema import Spec
from surgery.training import weight_trainer
from tests import tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A block after this comment needs real weights or other programs. Its commands are only parsed.
BLOCK = re.compile(r"(<!-- not run -->\n)?```(\w+)(?: (\S+))?\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny-models")
    return {
        SMOLLM: tiny.save_model(directory / "text", "llama", depth=30),
        "HuggingFaceTB/SmolVLM-256M-Instruct": tiny.save_model(directory / "vision", "idefics3", depth=30),
    }


@pytest.fixture
def docs_environment(tiny_models, tmp_path, monkeypatch, empty_cache):
    """Change to a directory with sample images and notes, and shrink the built-in data sets."""
    fetch = ModelSource.fetch
    monkeypatch.setattr(ModelSource, "fetch", lambda source: tiny_models.get(source.id) or fetch(source))
    for name in ("DOCUMENTS_PER_SUBJECT", "TEMPLATE_PAIRS_PER_DOCUMENT", "HARMLESS_PER_KIND"):
        monkeypatch.setattr(build, name, dict.fromkeys(("train", "validation", "test"), 1))
    monkeypatch.setattr(weight_trainer, "AUTO_STEPS", 2)
    # Random weights fail the default gates, and Python blocks take no overrides.
    monkeypatch.setattr(Spec, "uses_default_gates", False)
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))
    monkeypatch.chdir(tmp_path)
    for directory in ("scans", "notes"):
        Path(directory).mkdir()
    for index in range(1, 5):
        tiny.save_image(Path(f"scans/{index}.jpg"), index)
        Path(f"notes/{index}.txt").write_text(f"Please call (415) 155-267{index} about the order.")


def run_command(line, parse_only):
    words = shlex.split(line, comments=True)
    if not words or not words[0].endswith("surgery"):
        return
    # Random weights cannot be held to a real model's metrics.
    overrides = ["evaluate.count=2", "evaluate.max_new_tokens=4", "min_effect_kept=-99", "require=none"]
    extra_arguments = (
        [word for override in overrides for word in ("--set", override)]
        if words[1] in ("apply", "compare")
        else []
    )
    extra_arguments += (
        ["--batch", "1", "--length", "8", "--tokens", "2", "--rounds", "2"] if words[1] == "bench" else []
    )
    result = CliRunner().invoke(
        app, [*words[1:], *(["--help"] if parse_only else extra_arguments)], catch_exceptions=False
    )
    assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order(page, docs_environment, tiny_models):
    namespace = {}
    for block_index, (skipped, language, name, text) in enumerate(
        BLOCK.findall(page.read_text(encoding="utf-8"))
    ):
        if name:
            Path(name).write_text(text, encoding="utf-8")
        if language == "yaml":
            spec_text = text if "edits:" in text else f"{text}edits: [{{method: patch, path: x}}]"
            Path("block.yaml").write_text(spec_text if "model:" in text else f"model: {SMOLLM}\n{spec_text}")
            load_spec("block.yaml")
        elif language == "sh":
            for line in re.split(r"\n| && ", text):
                run_command(line, skipped)
        elif language == "python" and not skipped:
            # nnsight reads a trace's source from its file.
            (script := Path(f"block_{block_index}.py")).write_text(
                text.replace(SMOLLM, str(tiny_models[SMOLLM]))
            )
            with torch.no_grad():
                namespace = runpy.run_path(str(script), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], anchor


def test_the_reference_matches_the_schema():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["build_reference"]()


@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/**/*.yaml")), ids=lambda path: path.name)
def test_every_bundled_spec_and_variant_loads(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = load_spec(name := path.relative_to(ROOT))
    variants = [load_spec(name, (), list(changes.items())).edits for changes in spec.variants.values()]
    assert spec.edits and len(set(variants)) == len(variants)
