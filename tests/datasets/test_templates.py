import re
import zipfile
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from random import Random
from string import Formatter

import pytest
from hatchling.builders.wheel import WheelBuilder
from ruamel.yaml import YAML

from surgery.datasets import builtin
from surgery.datasets.general_text import load_paragraphs
from surgery.datasets.sampling import ShuffledSampler
from surgery.datasets.templates import TEMPLATE_DIRECTORY, load_templates

PROJECT_ROOT = Path(__file__).parents[2]
TEMPLATE_PATHS = sorted(TEMPLATE_DIRECTORY.glob("*/*.yaml"))
parametrize_template_files = pytest.mark.parametrize("path", TEMPLATE_PATHS, ids=lambda path: path.stem)


def load_splits(path):
    # Unlike PyYAML, ruamel.yaml rejects duplicate keys.
    splits = YAML(typ="base").load(path)
    return {split: load_templates(path.stem, split, path.parent.name) for split in splits}


def collect_strings(node):
    if isinstance(node, str):
        return [node]
    children = node.values() if isinstance(node, Mapping) else node
    assert children
    return [text for child in children for text in collect_strings(child)]


def normalize_text(text):
    return " ".join(re.findall(r"\w+", text.casefold()))


def collect_phrases(node):
    """Single words, such as the values of facts, may occur in several splits."""
    return {phrase for phrase in map(normalize_text, collect_strings(node)) if " " in phrase}


@parametrize_template_files
def test_file_loads_with_known_splits_and_valid_placeholders(path):
    splits = load_splits(path)
    assert set(splits) <= {"train", "validation", "test", "teaching", "fitting", "measuring", "shared"}
    for text in collect_strings(splits):
        for _, field_name, _, _ in Formatter().parse(text):
            assert field_name is None or re.fullmatch(r'\w*|"id"', field_name), text


@parametrize_template_files
def test_lists_have_one_element_type(path):
    """An unquoted template that contains ": " or starts with "{" loads as a mapping."""
    pending = list(load_splits(path).values())
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            assert len(set(map(type, node))) == 1, node
            pending += node
        elif isinstance(node, Mapping):
            pending += node.values()


@pytest.mark.parametrize(
    "name", ["free_form", "free_form_text", "in_context", "leaky_records", "privacy_pairs", "probes", "prose"]
)
def test_splits_share_no_template(name):
    splits = load_splits(TEMPLATE_DIRECTORY / "en" / f"{name}.yaml")
    assert len(splits) > 1
    for first, second in combinations(splits.values(), 2):
        assert collect_phrases(first) & collect_phrases(second) == set()


def test_evaluation_templates_are_in_no_training_file():
    training_phrases, evaluation_phrases = set(), set()
    for path in TEMPLATE_PATHS:
        for split, node in load_splits(path).items():
            is_evaluation = split in ("validation", "test", "measuring")
            (evaluation_phrases if is_evaluation else training_phrases).update(collect_phrases(node))
    assert training_phrases & evaluation_phrases == set()


def test_numeric_and_boolean_scalars_load_as_strings():
    facts = load_templates("quiz", "measuring")["facts"]
    assert facts["State the number of {}, in figures."]["days in a week"] == "7"
    assert facts["Give the opposite of '{}'."]["true"] == "false"


def test_cached_templates_are_immutable():
    templates = load_templates("rewording", "train")
    assert templates is load_templates("rewording", "train")
    assert isinstance(templates["prefixes"], tuple)
    with pytest.raises(TypeError):
        templates["prefixes"] = ()


@pytest.mark.parametrize(("split", "expected_count"), [("fitting", 153), ("measuring", 40)])
def test_corpus_paragraphs_are_distinct_plain_text(split, expected_count):
    assert len(set(load_paragraphs(split))) == len(load_paragraphs(split)) == expected_count
    for paragraph in load_paragraphs(split):
        assert re.fullmatch(r"""[A-Za-z0-9 ,.?!'"-]{220,420}""", paragraph), paragraph
        assert not re.search(r"\d{5}", paragraph), paragraph


def test_sampler_exhausts_the_population_before_repeating():
    sample = ShuffledSampler(Random(0))
    epochs = [[sample(range(10)) for _ in range(10)] for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert epochs[0] != epochs[1]


def test_built_in_cache_key_depends_on_template_files(tmp_path, monkeypatch):
    template_path = tmp_path / "templates" / "en" / "prose.yaml"
    template_path.parent.mkdir(parents=True)
    monkeypatch.setattr(builtin, "__file__", str(tmp_path / "builtin.py"))
    monkeypatch.setattr(builtin, "get_cached_directory", lambda _kind, key, _writer: Path(key))
    table_paths = set()
    for text in ("fitting: [first]", "fitting: [second]"):
        template_path.write_text(text)
        table_paths.add(builtin.locate_table("leaky-records"))
    assert len(table_paths) == 2


def test_wheel_contains_every_template_file(tmp_path):
    (wheel_path,) = WheelBuilder(str(PROJECT_ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel_path) as wheel:
        packaged_names = {name for name in wheel.namelist() if re.fullmatch(r".*/templates/.*\.yaml", name)}
    assert "surgery/datasets/templates/en/prose.yaml" in packaged_names
    assert packaged_names == {path.relative_to(PROJECT_ROOT).as_posix() for path in TEMPLATE_PATHS}
