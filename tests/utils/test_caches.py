import shutil

import pytest
import torch

from surgery.data.image_files import ImageFile
from surgery.utils.storage import get_cache_root
from surgery.utils.tensor_stores import DiskCache
from tests import tiny


def runs_vision_encoder(directory, image, **fields):
    runner = tiny.load_runner(directory, **fields)
    runner.vision.get_features(ImageFile.open(image))
    return bool(runner.vision.images_encoded)


def test_image_features_are_cached_by_content(tmp_path, get_model_directory, empty_cache):
    directory, image = get_model_directory("idefics3"), tiny.save_image(tmp_path / "a.png", 0)
    assert runs_vision_encoder(directory, image)
    assert not runs_vision_encoder(
        shutil.copytree(directory, tmp_path / "moved"), shutil.copy(image, tmp_path / "b.png")
    )
    assert runs_vision_encoder(tiny.save_model(tmp_path / "other", "idefics3", seed=1), image)
    assert runs_vision_encoder(directory, image, image_processor={"do_normalize": False})
    assert runs_vision_encoder(directory, image, dtype="bfloat16")
    assert runs_vision_encoder(directory, tiny.save_image(image, 1))


def test_a_damaged_entry_is_computed_again(empty_cache):
    cache = DiskCache("test")
    cache.get("key", lambda: {"x": torch.zeros(9)})
    (entry,) = (get_cache_root() / "test").iterdir()
    assert entry.stat().st_mode & 0o077 == entry.parent.stat().st_mode & 0o077 == 0
    entry.write_bytes(entry.read_bytes()[:-4])
    assert cache.get("key", lambda: {"x": torch.ones(9)})["x"].all()
    assert cache.get("key", pytest.fail)["x"].all()


def test_the_cache_stays_within_its_limit(empty_cache):
    cache = DiskCache("test", limit=5000)
    for key in range(20):
        cache.get(str(key), lambda: {"x": torch.zeros(200)})
    assert 3000 < sum(entry.stat().st_size for entry in (get_cache_root() / "test").iterdir()) <= 5000
