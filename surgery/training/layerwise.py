"""Weight gradients computed one block at a time, so that only one block's are in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from surgery.engine.runner import ModelRunner
from surgery.training.objective import Objective
from surgery.utils.progress import track_progress
from surgery.utils.tensor_stores import TensorOffloadStore

# Block inputs beyond this budget are offloaded to disk.
OFFLOAD_BUDGET_BYTES = 2**27
Gradients = Iterator[dict[str, Tensor]]
"""For each objective in order, its gradients by weight name."""


def compute_layer_gradients(
    runner: ModelRunner, objectives: Sequence[Objective], names: Sequence[str], label: str | None = None
) -> Iterator[Gradients]:
    """Yield the gradients of the weights `names`, from the head down. Exhaust each item before the next.

    A forward pass stores the block inputs. Backpropagation then recomputes one block at a time for all
    `objectives`, which costs one forward pass more than ordinary training.
    """
    layer_count, offload_store = len(runner.blocks), TensorOffloadStore(OFFLOAD_BUDGET_BYTES)
    embedding_name, head_name = runner.vocabulary
    layers_by_name = {
        name: runner.family.get_execution_index(name.removesuffix(".weight"))[0]
        for name in names
        if runner.family.is_in_block(name)
    }
    first_layer = 0 if embedding_name in names else min(layers_by_name.values(), default=layer_count)
    passes = [_BackwardPass(runner, objective, first_layer, offload_store) for objective in objectives]
    head_names = [head_name] if head_name in names else []
    yield (backward_pass.backpropagate(layer_count, head_names) for backward_pass in passes)
    for layer in track_progress(range(first_layer, layer_count)[::-1], label):
        layer_names = [name for name in layers_by_name if layers_by_name[name] == layer]
        if layer == 0 and embedding_name in names:
            layer_names.append(embedding_name)
        yield (backward_pass.backpropagate(layer, layer_names) for backward_pass in passes)


class _BackwardPass:
    """One objective's block inputs, and the gradient at the output of the next block to backpropagate."""

    @torch.no_grad()
    def __init__(
        self, runner: ModelRunner, objective: Objective, first_layer: int, offload_store: TensorOffloadStore
    ) -> None:
        self._runner, self._objective, self._pack = runner, objective, objective.cached_forward.pack
        self._input_loaders: dict[int, Callable[[], dict[str, Tensor]]] = {}
        self._output_gradient: Tensor | None = None
        states = runner.compute_layer_input(self._pack, first_layer)
        for layer in range(first_layer, len(runner.blocks) + 1):
            self._input_loaders[layer] = offload_store.put({"states": states})
            states = self._run_layer(states, layer) if layer < len(runner.blocks) else states

    def _run_layer(self, states: Tensor, layer: int) -> Tensor:
        """Run block `layer`, or the final norm if `layer` is the block count."""
        stop = layer + 1 if layer < len(self._runner.blocks) else None
        return self._runner.run_from_layer(self._pack, states, layer, stop)

    @torch.enable_grad()
    def backpropagate(self, layer: int, names: Sequence[str]) -> dict[str, Tensor]:
        runner, objective = self._runner, self._objective
        embedding_name, _ = runner.vocabulary
        with _enable_gradients(runner, names) as weights:
            states = self._input_loaders.pop(layer)()["states"].detach().requires_grad_()
            if embedding_name in names:
                states = runner.embed(self._pack)
            output = self._run_layer(states, layer)
            if self._output_gradient is None:
                output = objective.compute_losses(output[objective.cached_forward.output_indices]).total
            self._output_gradient, *gradients = torch.autograd.grad(
                output, [states, *weights], self._output_gradient
            )
        return dict(zip(names, gradients, strict=True))


@contextmanager
def _enable_gradients(runner: ModelRunner, names: Sequence[str]) -> Iterator[list[Tensor]]:
    # Separate leaves give a tied embedding and head one gradient each.
    vocabulary = {
        name: weight.detach().requires_grad_() for name, weight in runner.vocabulary.items() if name in names
    }
    weights = [
        vocabulary[name] if name in vocabulary else runner.model.get_parameter(name).requires_grad_()
        for name in names
    ]
    try:
        with runner.install_hooks((), vocabulary):
            yield weights
    finally:
        for weight in weights:
            weight.requires_grad_(False)
