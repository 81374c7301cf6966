"""Creating a `ModelRunner` for a loaded model."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from surgery.engine.hooks import Backend, Hook, TokenMasks
from surgery.engine.packing import Example, Prompt
from surgery.engine.runner import ModelRunner
from surgery.engine.vision import ImageEncoder, ImageFeatureCache, StockEncoder
from surgery.models.checkpoint import Checkpoint
from surgery.models.info import ModelInfo
from surgery.models.minigpt4 import EvaEncoder
from surgery.sites.site import Site
from surgery.utils import distributed
from surgery.utils.errors import InputError
from surgery.utils.hardware import compute_pack_token_budget


def load_checkpoint_runner(checkpoint: Checkpoint, backend: Backend) -> ModelRunner:
    return create_runner(replace(checkpoint.info, model=checkpoint.load_model()), backend)


def create_runner(info: ModelInfo, backend: Backend) -> ModelRunner:
    """`info.model` must have its weights."""
    model, family, source = info.model, info.family, info.source
    device = model.get_input_embeddings().weight.device
    encoder: ImageEncoder = (
        EvaEncoder(source.parts, info.chat.placeholder_id, device, model.dtype)
        if source.parts
        else StockEncoder(model, info.chat.processor, family)
    )
    feature_count = sum(sum(model.get_submodule(path).weight.shape) for path in family.get_linear_paths(0))
    token_bytes = info.layer_count * feature_count * model.dtype.itemsize
    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    token_budget = compute_pack_token_budget(source.activation_memory, weight_bytes, token_bytes, device)
    # Every rank must build the same packs, whatever its device.
    runner = ModelRunner(
        info, ImageFeatureCache(encoder), backend, min(distributed.all_gather([token_budget]))
    )
    if source.family:
        validate_forward_pass(runner)
    return runner


@torch.no_grad()
def validate_forward_pass(runner: ModelRunner) -> None:
    """Check that sites output [batch, token, hidden], and that a packed pass gives the stock logits."""
    ids = runner.chat.tokenizer.encode("A short probe, to check the paths.")
    examples = [Example(Prompt((*ids[:2], *suffix))) for suffix in (ids[:1:-1], ids[2:])]
    pack, layer = next(runner.build_packs([examples])), len(runner.blocks) // 2

    def check_shape(inputs: Tensor | None, output: Any, token_masks: TokenMasks) -> Tensor:
        actual = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if actual != (expected := [1, len(pack), runner.hidden_size]):
            raise InputError(f"family: a block or its FFN gives {actual}, and {expected} is needed")
        return output

    paths = [runner.family.get_site_path(Site(layer, point)) for point in ("ffn", "block")]
    try:
        with runner.install_hooks(Hook(path, check_shape) for path in paths):
            hidden_states = runner.run_from_layer(pack, runner.compute_layer_input(pack, layer), layer)
            packed_logits = runner.head.compute_logits(hidden_states[pack.paths[1]])
    except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as error:
        raise InputError(f"family: the model cannot be run through these paths: {error}") from error
    stock_logits = runner.model(input_ids=pack.tokens[pack.paths[1]][None]).logits[0].to(packed_logits)
    tolerance = max(1e-3, 8 * torch.finfo(packed_logits.dtype).eps)
    if (packed_logits - stock_logits).norm() > tolerance * stock_logits.norm():
        raise InputError(
            "family: through these paths the model does not give its own logits, so it cannot be edited"
        )
