"""Timings. Each script prints ratios from one interleaved run."""
