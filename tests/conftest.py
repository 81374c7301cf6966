import gc
from functools import cache

import pytest
from hypothesis import settings

from tests import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Every job calls `gc.collect`, which would otherwise traverse all objects of torch and transformers.
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Triton's bindings report frozen objects as leaks at exit.


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache_and_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SURGERY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SURGERY_STATE", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("SURGERY_CACHE", str(directory))
    return directory


@pytest.fixture
def empty_state(tmp_path_factory, monkeypatch):
    """A state directory without local records, as on a machine that received a patch."""
    directory = tmp_path_factory.mktemp("empty-state")
    monkeypatch.setenv("SURGERY_STATE", str(directory))
    return directory


@pytest.fixture(scope="session")
def get_model_directory(tmp_path_factory):
    """Return the directory of a family's tiny model."""
    return cache(lambda family: tiny.save_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Return a table of question pairs for a family, with images if it reads them."""
    save_table = cache(lambda images: tiny.save_pairs(tmp_path_factory.mktemp("pairs"), images=images))
    return lambda family: save_table(family in tiny.VISION_FAMILIES)


@pytest.fixture
def spec_file(tmp_path, get_model_directory, table):
    return lambda family="llama": tiny.save_spec(
        tmp_path / "spec.yaml", get_model_directory(family), table(family)
    )


@pytest.fixture
def patch_of(get_model_directory):
    """Return a function that fits edits on a tiny model."""
    return lambda *edits, family="llama": tiny.fit_patch(get_model_directory(family), edits)


@pytest.fixture(scope="session")
def tensor_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tensors")
    return cache(lambda seed=0: tiny.save_tensor(directory / f"{seed}.safetensors", tiny.WIDTH, seed=seed))
