"""Record block outputs for the positive and the negative side of each contrast."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from surgery.data.splits import Split
from surgery.engine.hooks import Hook, TokenMasks
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.utils import distributed
from surgery.utils.progress import track_progress


def compute_contrast_states(
    runner: ModelRunner, split: Split, layers: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the positive and the negative states of the training rows, each [layer, row, hidden].

    A contrast pair gives the mean over each response. A question pair gives the last token of its sensitive
    prompt and of its benign prompt.
    """
    example_pairs = []
    for row in split.train:
        if split.pairs:
            questions = map(row.build_question, (row.sensitive, row.benign))
            example_pairs.append([Example(runner.encode_question(question)) for question in questions])
        else:
            prompt = runner.encode_question(row.build_question(row.prompt))
            responses = map(runner.encode_reply, (row.positive, row.negative))
            example_pairs.append([Example(prompt, response_ids) for response_ids in responses])
    return compute_response_states(runner, example_pairs, layers)


@torch.no_grad()
def compute_response_states(
    runner: ModelRunner, example_pairs: Sequence[Sequence[Example]], layers: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the mean response states of each pair's first and second example, each [layer, pair, hidden]."""
    outputs: dict[int, Tensor] = {}

    def record_output(layer: int, inputs: Any, output: Tensor, token_masks: TokenMasks) -> Tensor:
        outputs[layer] = output[0].to(runner.device)
        return output

    hooks = [Hook(runner.family.get_block_path(layer), partial(record_output, layer)) for layer in layers]
    means_by_pack = []
    with runner.install_hooks(hooks):
        packs = distributed.shard_by_rank(list(runner.build_packs(example_pairs)))
        for pack in track_progress(packs, "Reading the contrasts"):
            runner.run_pack(pack, stop=layers[-1] + 1)
            states = torch.stack([outputs[layer] for layer in layers]).float()
            output_indices = map(pack.get_output_indices, range(len(pack.examples)))
            # The first index is the prompt's last token, which counts only if there is no other.
            response_indices = (indices[1:] if len(indices) > 1 else indices for indices in output_indices)
            means_by_pack.append([states[:, indices].mean(1).cpu() for indices in response_indices])
    means = [mean for pack_means in distributed.all_gather(means_by_pack) for mean in pack_means]
    positive, negative = rearrange(means, "(row side) layer hidden -> side layer row hidden", side=2)
    return positive, negative


def compute_first_component(differences: Tensor) -> Tensor:
    """Return the first uncentred principal axis of `differences`, scaled by their mean projection on it."""
    axis = torch.linalg.svd(differences, full_matrices=False).Vh[0]
    return axis * (differences @ axis).mean()
