"""Evaluation sets and metrics."""
