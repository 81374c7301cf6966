"""Least-squares deltas of the linear modules that write to edited sites."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from surgery.backends.editing import apply_edits
from surgery.edits.deltas import DenseDelta
from surgery.edits.edit import Edit, get_interventions
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.folding.config import FfnFoldConfig
from surgery.folding.exact import FoldPlanner
from surgery.sites.site import Site
from surgery.training.preconditioning import InputCovariance
from surgery.utils import distributed
from surgery_kernels.solves import ridge_solve


class LeastSquaresFold:
    """Regresses the change that `edits` make at each of `sites` on the input of the site's projection."""

    def __init__(
        self, config: FfnFoldConfig, runner: ModelRunner, edits: Sequence[Edit], sites: Sequence[Site]
    ) -> None:
        family = runner.family
        self._config, self._runner, self._edits, self._sites = config, runner, edits, sites
        self._exact_interventions = list(
            filter(FoldPlanner(runner.model, family).is_exact, get_interventions(edits))
        )
        self._paths = list(dict.fromkeys(map(family.get_projection_path, sites)))
        self.covariance = InputCovariance(runner, self._paths, config.preconditioner)
        self._projection_inputs: dict[str, Tensor] = {}
        self._projection_rms: dict[str, Tensor] = {}
        self._unedited_outputs: dict[Site, Tensor] = {}
        self._products = {
            path: module.weight.new_zeros(family.get_feature_counts(module.weight), dtype=torch.float32)
            for path, module in zip(self._paths, self.covariance.modules, strict=True)
        }

    @torch.no_grad()
    def solve(self, examples: Sequence[Example]) -> list[DenseDelta]:
        runner, get_path, sites = self._runner, self._runner.family.get_site_path, self._sites
        pre_hooks = [
            Hook(path, partial(self._record_projection, path), reads_input=True) for path in self._paths
        ]
        pre_hooks += [Hook(get_path(site), partial(self._record_output, site)) for site in sites]
        post_hooks = [Hook(get_path(site), partial(self._accumulate_products, site)) for site in sites]
        with (
            runner.install_hooks(pre_hooks),
            apply_edits(runner, self._edits),
            runner.install_hooks(post_hooks),
            runner.compute_in_float32(),
        ):
            self.covariance.record_examples(
                examples, max(site.layer for site in sites) + 1, "Fitting the fold"
            )
        self.covariance.finish()
        distributed.all_reduce_sum(self._products.values())
        deltas = []
        for path, gram in zip(self._paths, self.covariance.sums, strict=True):
            solution = ridge_solve(gram, self._products[path], self._config.ridge)
            delta = solution if runner.family.inputs_first else solution.T.contiguous()
            deltas.append(DenseDelta(f"{path}.weight", delta))
        return deltas

    def _record_projection(self, path: str, inputs: Any, output: Tensor, token_masks: TokenMasks) -> Tensor:
        self._projection_inputs[path] = inputs[0]
        self._projection_rms[path] = output[0].square().mean(-1, keepdim=True).sqrt()
        return output

    def _record_output(self, site: Site, inputs: Any, output: Tensor, token_masks: TokenMasks) -> Tensor:
        self._unedited_outputs[site] = output[0]
        return output

    def _accumulate_products(
        self, site: Site, inputs: Any, output: Tensor, token_masks: TokenMasks
    ) -> Tensor:
        family = self._runner.family
        folded_output, path = self._unedited_outputs.pop(site), family.get_projection_path(site)
        for intervention in self._exact_interventions:
            if intervention.site == site:
                folded_output = intervention(folded_output)
        targets = output[0] - folded_output
        if site.point == "block" and family.ffn_norm:  # Invert the post-FFN norm, to first order.
            norm = self._runner.model.get_submodule(f"{family.get_block_path(site.layer)}.{family.ffn_norm}")
            gains = norm.forward(torch.ones_like(targets[0]))
            damped_squares = gains.square() + self._config.gain_ridge * gains.square().mean()
            targets = targets * self._projection_rms[path] * gains / damped_squares
        self._products[path].addmm_(self._projection_inputs[path].T, targets)
        return output
