"""Conversion of interventions to weight deltas."""
