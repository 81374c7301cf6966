from dataclasses import replace

import pytest

from surgery.datasets import probes
from surgery.folding import approximate


@pytest.fixture(scope="module")
def short_folds():
    """Shrink approximate folds, for tests that do not depend on their quality."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probes, "CALIBRATION_COUNT", 12)
        patch.setattr(probes, "ENTITY_COUNT", 12)
        patch.setattr(probes, "HELD_OUT_COUNT", 6)
        for name in ("DEFAULT_FFN_FOLD", "DEFAULT_ATTENTION_FOLD"):
            patch.setattr(
                approximate, name, replace(getattr(approximate, name), max_regression_examples=12, steps=1)
            )
        yield
