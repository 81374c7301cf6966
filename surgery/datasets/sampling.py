"""Sampling without replacement, with a reshuffle after each epoch."""

from collections.abc import Sequence
from random import Random
from typing import Any


class ShuffledSampler:
    """Samples every element of a population once before repeating any. Equal populations share state."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._remaining: dict[tuple[Any, ...], list[Any]] = {}

    def __call__[T](self, population: Sequence[T]) -> T:
        key = tuple(population)
        if not self._remaining.get(key):
            self._remaining[key] = self._rng.sample(key, len(key))
        return self._remaining[key].pop()
