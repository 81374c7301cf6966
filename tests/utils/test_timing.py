"""Bootstrap intervals of paired timings."""

import numpy as np
import pytest

from surgery.utils.timing import compare_paired_timings


def test_interval_is_percentile_bootstrap_of_median_ratio():
    edited, base, repeated_base = np.random.default_rng(1).uniform(1, 2, (3, 15))
    resamples = (edited / base)[np.random.default_rng(0).integers(15, size=(1000, 15))]
    expected = np.quantile(np.median(resamples, 1), [0.025, 0.975])
    assert compare_paired_timings(edited, base, repeated_base)["interval"] == pytest.approx(expected)


@pytest.mark.parametrize("sample_count", [1, 5])
@pytest.mark.parametrize(("ratio", "within_noise"), [(1.0, True), (2.0, False)])
def test_constant_timings(sample_count, ratio, within_noise):
    base = [1.0] * sample_count
    result = compare_paired_timings([ratio] * sample_count, base, base)
    assert (result["interval"], result["within_noise"]) == ([ratio, ratio], within_noise)
