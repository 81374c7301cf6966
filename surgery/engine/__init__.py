"""Packed forward passes through a loaded model."""
