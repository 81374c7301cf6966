"""Timing job stages, and measuring the time and memory of benchmarks."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from time import perf_counter
from typing import Any

import numpy as np
import torch

_RESAMPLE_COUNT = 1000


class Stopwatch:
    def __init__(self) -> None:
        self._start_time = perf_counter()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self._seconds[name] = self._seconds.get(name, 0) + perf_counter() - start

    def get_seconds(self) -> dict[str, float]:
        stages = {**self._seconds, "total": perf_counter() - self._start_time}
        return {name: round(seconds, 2) for name, seconds in stages.items()}


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the wall time of `function(*arguments)`, synchronising the accelerator before and after."""

    def read_clock() -> float:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return perf_counter()

    start = read_clock()
    function(*arguments)
    return read_clock() - start


def compare_paired_timings(
    edited_seconds: Sequence[float], base_seconds: Sequence[float], repeated_base_seconds: Sequence[float]
) -> dict[str, Any]:
    """Return the median ratio of paired timings with its bootstrap interval.

    The ratio is within noise if its interval overlaps that of `repeated_base_seconds` to `base_seconds`.
    """
    ratios = np.divide(edited_seconds, base_seconds)
    low, high = _bootstrap_median(ratios)
    noise_low, noise_high = _bootstrap_median(np.divide(repeated_base_seconds, base_seconds))
    return {
        "seconds": float(np.median(edited_seconds)),
        "added_seconds": float(np.median(np.subtract(edited_seconds, base_seconds))),
        "ratio": float(np.median(ratios)),
        "interval": [low, high],
        "within_noise": low <= max(1, noise_high) and high >= min(1, noise_low),
    }


def _bootstrap_median(samples: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of the median of `samples`."""
    if len(samples) == 1:  # SciPy requires two observations.
        return float(samples[0]), float(samples[0])
    from scipy.stats import bootstrap  # Slow to import.

    result = bootstrap((samples,), np.median, n_resamples=_RESAMPLE_COUNT, method="percentile", rng=0)
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def measure_peak_bytes(function: Callable[[], object], device: torch.device) -> int:
    """Return the peak tensor memory that `function` allocates on `device`, above the initial amount."""
    if device.type != "cpu":
        torch.accelerator.reset_peak_memory_stats(device)
        initial_bytes = torch.accelerator.memory_allocated(device)
        function()
        return torch.accelerator.max_memory_allocated(device) - initial_bytes
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Silences the profiler's start and stop messages.
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(accumulate((size for _, size in changes), initial=0))
