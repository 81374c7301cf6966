import json
from math import isnan, nan

import numpy as np
import pytest

from surgery.evaluation.estimates import estimate_proportion, estimate_ratio

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("success_count", "sample_count", "expected"),
    [(8, 10, [0.4902, 0.9433]), (0, 20, [0, 0.1611]), (1, 1, [0.2065, 1])],
)
def test_proportion_has_a_wilson_interval(success_count, sample_count, expected):
    estimate = estimate_proportion([index < success_count for index in range(sample_count)])
    assert (estimate["value"], estimate["n"]) == (success_count / sample_count, sample_count)
    assert estimate["interval"] == pytest.approx(expected, abs=1e-4)
    assert estimate["interval"][0] <= estimate["value"] <= estimate["interval"][1]
    assert json.loads(json.dumps(estimate)) == estimate


def test_ratio_interval_is_deterministic_and_matches_the_normal_approximation():
    values = np.random.default_rng(1).normal(3, 1, 400)
    estimate = estimate_ratio(values.tolist(), [2] * 400)
    mean, radius = values.mean() / 2, 1.96 * values.std() / 20 / 2
    assert estimate["value"] == pytest.approx(mean)
    assert estimate["interval"] == pytest.approx([mean - radius, mean + radius], abs=0.15 * radius)
    assert estimate == estimate_ratio(values.tolist(), [2] * 400)


@pytest.mark.parametrize(
    ("numerators", "denominators"),
    [([1], [2]), ([1, 1, 1], [2, 2, 2]), ([1, 2, 4], [2, 4, 8]), ([1, 0, 0], [2, 0, 0])],
    ids=["one sample", "equal samples", "paired samples", "zero denominators"],
)
def test_ratio_of_a_degenerate_sample_has_a_zero_width_interval(numerators, denominators):
    expected = {"value": 0.5, "n": len(numerators), "interval": [0.5, 0.5]}
    assert estimate_ratio(numerators, denominators) == expected


def test_ratio_propagates_nan():
    assert isnan(estimate_ratio([1, nan], [nan, 1])["value"])
