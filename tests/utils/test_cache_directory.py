"""The cache deletes only what surgery wrote."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from surgery.commands import cache
from surgery.utils.storage import (
    CACHES,
    get_cache_directory,
    get_cache_root,
    get_cached_directory,
    write_atomically,
)

NAMES = [*CACHES, "locks"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_user_files(directory):
    for name in NAMES:
        (directory / name / "key").mkdir(parents=True)
        (directory / name / "key" / "weights.safetensors").write_text(name)
    return read_files(directory)


def write_entry(directory):
    with write_atomically(directory) as staging_path:
        staging_path.mkdir()
        (staging_path / "entry").write_text("12345")


def fill_cache():
    for name in CACHES:
        assert (get_cached_directory(name, "key", write_entry) / "entry").read_text() == "12345"


def test_clear_deletes_every_entry_and_no_user_file(empty_cache):
    expected = write_user_files(empty_cache)
    fill_cache()
    assert cache.get_cache_sizes() == dict.fromkeys(CACHES, 5 + 64)
    cache.clear()
    assert [path.name for path in get_cache_root().iterdir()] == ["CACHEDIR.TAG"]
    assert {path: data for path, data in read_files(empty_cache).items() if path.suffix != ".TAG"} == expected


@pytest.mark.parametrize("kind", ["directory", "other program's cache", "symlink"])
def test_a_user_directory_with_the_cache_name_is_unchanged(empty_cache, tmp_path, caplog, kind):
    directory = tmp_path if kind == "symlink" else get_cache_root()
    write_user_files(directory)
    if kind == "symlink":
        get_cache_root().symlink_to(directory)
    if kind == "other program's cache":
        (directory / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    expected = read_files(directory)
    fill_cache()
    cache.clear()
    assert read_files(directory) == expected
    assert cache.get_cache_sizes() == dict.fromkeys(CACHES, 0)
    assert caplog.text.count(f"{get_cache_root()} cannot be used (surgery did not create it)") == 1


@pytest.mark.parametrize("link", ["models", "models/key"])
def test_a_symlink_in_the_cache_is_not_followed(empty_cache, tmp_path, link):
    expected = write_user_files(tmp_path)
    get_cache_directory("images")
    (get_cache_root() / link).parent.mkdir(exist_ok=True)
    (get_cache_root() / link).symlink_to(tmp_path / link)
    fill_cache()
    cache.clear()
    assert read_files(tmp_path) == expected


def test_cache_files_are_owner_only(empty_cache):
    fill_cache()
    assert {path.stat().st_mode & 0o777 for path in empty_cache.rglob("*")} == {0o600, 0o700}


def test_concurrent_first_uses_share_one_cache(empty_cache):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(get_cache_directory, ["images"] * 8)) == {get_cache_root() / "images"}
