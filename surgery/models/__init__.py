"""Describing and loading checkpoints."""
