"""Cheaper approximate folds, for tests that do not depend on their quality."""

from dataclasses import replace

from surgery.datasets import probes
from surgery.folding import approximate


def shorten_folds(monkeypatch):
    monkeypatch.setattr(probes, "CALIBRATION_COUNT", 24)
    monkeypatch.setattr(probes, "ENTITY_COUNT", 24)
    for name in ("DEFAULT_FFN_FOLD", "DEFAULT_ATTENTION_FOLD"):
        monkeypatch.setattr(approximate, name, replace(getattr(approximate, name), steps=1))
