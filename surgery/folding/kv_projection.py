"""Fold masks on attention values into a rank-one delta on each key and value projection.

The delta's read vector predicts whether a token is masked, and scales its write vector. That cannot zero a
value, but it can divert attention from the token. With a higher rank, training weakens all copying.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from surgery.backends.editing import apply_edits
from surgery.edits.deltas import LowRankDelta
from surgery.edits.edit import Edit
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.folding.config import AttentionFoldConfig
from surgery.sites.site import Site
from surgery.training.preconditioning import InputCovariance, sum_squared_outputs
from surgery.utils import distributed
from surgery_kernels.solves import ridge_invert_, ridge_solve


@dataclass(frozen=True)
class _RankOneUpdate:
    path: str
    initial_read: Tensor
    """[1, input]."""
    whitening: Tensor
    """[input, input]."""
    output_rms: Tensor
    normalized_write: Tensor
    """[output, 1], trainable, in units of `output_rms`."""
    read_correction: Tensor
    """[1, input], trainable, in whitened coordinates."""

    def build_delta(self, inputs_first: bool) -> LowRankDelta:
        write = self.output_rms * self.normalized_write
        read = self.initial_read + self.read_correction @ self.whitening
        return LowRankDelta(f"{self.path}.weight", *((read.T, write.T) if inputs_first else (write, read)))


class KVProjectionFold:
    """Initializes the read vectors by least squares on `examples`. The caller trains `parameters`."""

    @torch.no_grad()
    def __init__(
        self,
        config: AttentionFoldConfig,
        runner: ModelRunner,
        edits: Sequence[Edit],
        sites: Sequence[Site],
        examples: Sequence[Example],
    ) -> None:
        family = runner.family
        self._inputs_first = family.inputs_first
        covariance, products = _record_statistics(runner, edits, sites, examples)
        self._updates: list[_RankOneUpdate] = []
        for site, gram, product in zip(sites, covariance.sums, products, strict=True):
            read = ridge_solve(gram, product, config.ridge).T
            whitening = torch.linalg.cholesky(ridge_invert_(gram.clone(), config.whitening_ridge)).T
            square_ratio = sum_squared_outputs(read, gram).sum() / sum_squared_outputs(whitening, gram).sum()
            whitening *= config.read_learning_rate_scale * square_ratio.sqrt()
            for path in family.get_kv_projection_paths(site.layer):
                weight = runner.model.get_submodule(path).weight.to(gram)
                rows = weight.T if family.inputs_first else weight
                output_rms = (sum_squared_outputs(rows, gram).median() / covariance.token_count).sqrt()
                write = rows.new_zeros(len(rows), 1, requires_grad=True)
                correction = read.new_zeros(read.shape, requires_grad=True)
                self._updates.append(_RankOneUpdate(path, read, whitening, output_rms, write, correction))
        self.parameters = [
            tensor for update in self._updates for tensor in (update.normalized_write, update.read_correction)
        ]

    def build_deltas(self) -> list[LowRankDelta]:
        return [update.build_delta(self._inputs_first) for update in self._updates]


def _record_statistics(
    runner: ModelRunner, edits: Sequence[Edit], sites: Sequence[Site], examples: Sequence[Example]
) -> tuple[InputCovariance, list[Tensor]]:
    """Return the sites' input covariance, and their inputs' products [input, 1] with the masked fraction."""
    paths = list(map(runner.family.get_site_path, sites))
    covariance = InputCovariance(runner, paths)
    products = [gram.new_zeros(len(gram), 1) for gram in covariance.sums]
    site_inputs, unmasked, masked = dict[str, Tensor](), dict[str, Tensor](), dict[str, Tensor]()

    def record_outputs(outputs: dict[str, Tensor]) -> AbstractContextManager[None]:
        def record_output(path: str, inputs: Any, output: Tensor, token_masks: TokenMasks) -> Tensor:
            site_inputs[path], outputs[path] = inputs[0], output[0]
            return output

        return runner.install_hooks(
            Hook(path, partial(record_output, path), reads_input=True) for path in paths
        )

    def accumulate_products() -> None:
        mask_factors = torch.stack([(masked[path] / unmasked[path]).to(runner.device) for path in paths])
        masked_fraction = 1 - mask_factors.float().nan_to_num(1).amin(-1, keepdim=True).mean(0)
        for path, product in zip(paths, products, strict=True):
            product.addmm_(site_inputs[path].T.float(), masked_fraction.to(product))

    stop = max(site.layer for site in sites) + 1
    with record_outputs(unmasked), apply_edits(runner, edits), record_outputs(masked):
        covariance.record_examples(examples, stop, "Recording the mask", accumulate_products)
    covariance.finish()
    distributed.all_reduce_sum(products)
    return covariance, products
