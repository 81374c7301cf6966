from functools import cache

import pytest

from surgery.data.splits import read_rows, split_rows
from tests import tiny


@pytest.fixture(scope="package")
def get_runner(get_model_directory):
    """Return a family's runner. It is shared, so tests change it only through `monkeypatch`."""
    return cache(lambda family: tiny.load_runner(get_model_directory(family)))


@pytest.fixture(scope="package")
def get_split(table):
    return cache(lambda family: split_rows(read_rows(table(family)), "test", 0))
