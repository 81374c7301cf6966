"""Tensor kernels, each with a readable reference implementation."""
