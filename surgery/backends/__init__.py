"""Backends that install interventions and deltas in a model."""

from surgery.backends.torch_hooks import TorchBackend
from surgery.engine.hooks import Backend


def create_backend(name: str) -> Backend:
    if name == "torch":
        return TorchBackend()
    from surgery.backends.nnsight_trace import NnsightBackend  # Slow to import.

    return NnsightBackend()
