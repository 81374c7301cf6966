"""Metric values with their sample counts and 95% confidence intervals."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Estimate = dict[str, Any]
"""Has the keys `value`, `n` and `interval`. A metric may add others."""

_RESAMPLE_COUNT = 1000


def estimate_proportion(outcomes: Sequence[bool]) -> Estimate:
    """Return the fraction of true `outcomes`, with a Wilson interval, whose width is nonzero at 0 and 1."""
    result = stats.binomtest(sum(outcomes), len(outcomes))
    interval = result.proportion_ci(method="wilson")
    return {"value": float(result.statistic), "n": len(outcomes), "interval": list(map(float, interval))}


def estimate_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """Return `sum(numerators) / sum(denominators)`, with a seeded percentile bootstrap over the samples."""
    value = sum(numerators) / sum(denominators)
    if len(numerators) < 2 or not isfinite(value):
        return {"value": value, "n": len(numerators), "interval": [value, value]}

    def compute_ratios(numerator_samples: NDArray, denominator_samples: NDArray, axis: int) -> NDArray:
        totals = denominator_samples.sum(axis)
        # A resample without a positive denominator has no ratio, so it takes the point estimate.
        return np.divide(
            numerator_samples.sum(axis), totals, out=np.full(totals.shape, value), where=totals > 0
        )

    result = stats.bootstrap(
        (numerators, denominators),
        compute_ratios,
        n_resamples=_RESAMPLE_COUNT,
        vectorized=True,
        paired=True,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return {"value": value, "n": len(numerators), "interval": list(map(float, result.confidence_interval))}
