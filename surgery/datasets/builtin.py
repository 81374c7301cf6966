"""The registry of built-in data sets, which are written in the same file formats as users' data."""

from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, overload

from surgery.data.in_memory import InMemoryTable, TableSource
from surgery.utils.errors import InputError, suggest_choice
from surgery.utils.storage import compute_digest, compute_file_digest, get_cached_directory, write_atomically


class _DatasetEntry(NamedTuple):
    module_name: str
    writer_name: str
    table_filename: str


# Writers are imported by name, because specs refer to these sets and must load without Faker.
BUILT_IN = {
    "privacy-pairs": _DatasetEntry("privacy_pairs.build", "write_pairs", "pairs.jsonl"),
    "harmless-images": _DatasetEntry("privacy_pairs.build", "write_harmless", "questions.jsonl"),
    "leaky-records": _DatasetEntry("leaky_records", "write_records", "records.jsonl"),
}


def write_built_in(name: str, output_directory: Path, seed: int = 0) -> Path:
    """Write the set `name` into `output_directory`, which must not exist. Return the path of its table."""
    if name not in BUILT_IN:
        raise InputError(f"there is no built-in data set '{name}': {suggest_choice(name, BUILT_IN)}")
    if output_directory.exists():
        raise InputError(f"{output_directory} already exists: choose a new directory")
    entry = BUILT_IN[name]
    writer = getattr(import_module(f"surgery.datasets.{entry.module_name}"), entry.writer_name)
    with write_atomically(output_directory) as temporary_directory:
        writer(temporary_directory, seed)
    return output_directory / entry.table_filename


@overload
def locate_table(data: str) -> Path: ...
@overload
def locate_table(data: InMemoryTable) -> InMemoryTable: ...
def locate_table(data: str | InMemoryTable) -> TableSource:
    """Resolve a spec's `data` field. A built-in set is written into the cache on first use."""
    if isinstance(data, InMemoryTable):
        return data
    if data not in BUILT_IN:
        return Path(data)
    entry = BUILT_IN[data]
    cache_key = f"{data}-{_compute_generator_digest(entry)[:12]}"
    return get_cached_directory("data", cache_key, partial(write_built_in, data)) / entry.table_filename


@overload
def locate_questions(source: str) -> Path: ...
@overload
def locate_questions(source: InMemoryTable) -> InMemoryTable: ...
def locate_questions(source: str | InMemoryTable) -> TableSource:
    """Resolve a spec's `questions` field: a path, the name of a built-in set or an in-memory table."""
    if isinstance(source, InMemoryTable):
        return source
    if source not in BUILT_IN:
        return Path(source).expanduser()
    if not (path := locate_table(source).with_name("questions.jsonl")).exists():
        raise InputError(f"the built-in set {source} has no question file")
    return path


def _compute_generator_digest(entry: _DatasetEntry) -> str:
    """Hash the code, templates and library versions that determine a set's content."""
    package_name = entry.module_name.partition(".")[0]
    patterns = (f"{package_name}/*.py", "sampling.py", "prompt_templates.py", "templates/*/*.yaml")
    paths = sorted(path for pattern in patterns for path in Path(__file__).parent.glob(pattern))
    return compute_digest(list(map(compute_file_digest, paths)), version("faker"), version("pillow"))
