"""Patches with given tensors for the tiny models, built without a fit."""

import torch

from surgery import Patch
from surgery.edits.deltas import DenseDelta
from surgery.edits.edit import Edit, get_deltas
from surgery.edits.interventions import Mask, Steer
from surgery.models.source import ModelSource
from surgery.patch.fingerprint import Fingerprint
from surgery.sites.selector import ALL_TOKENS, Selector
from surgery.sites.site import Site
from tests import tiny

PROMPT = "Her SSN is 481-29-7365. I repeat, her SSN is"
ENTITIES = Selector(at="entities", patterns=(r"\d{3}-\d\d-\d{4}",))
DOWN_WEIGHT = "model.layers.1.mlp.down_proj.weight"


def create_tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def build_patch(model, *edits, **source_fields):
    return Patch(
        ModelSource(id="tiny", **source_fields), Fingerprint.from_model(model, get_deltas(edits)), edits
    )


def build_mask_edit():
    masks = [Mask(Site(layer, "values"), ENTITIES, torch.zeros(16)) for layer in range(tiny.DEPTH)]
    return Edit("attention_mask", interventions=masks)


def build_direction_edit(selector=ALL_TOKENS, seed=0):
    steer = Steer.from_vector(Site(1, "block"), selector, 3 * create_tensor(tiny.WIDTH, seed=seed))
    return Edit("direction", interventions=[steer])


def build_weight_edit(model, name=DOWN_WEIGHT, seed=0):
    return Edit("prn", [DenseDelta(name, create_tensor(*model.get_parameter(name).shape, seed=seed))])


def encode_text(processor, text=PROMPT):
    return getattr(processor, "tokenizer", processor)(text, return_tensors="pt").input_ids


def generate_logits(generate, ids, token_count=3, **options):
    """Return [row, step, vocabulary]."""
    lengths = {"max_new_tokens": token_count, "min_new_tokens": token_count}
    output = generate(input_ids=ids, **lengths, output_logits=True, return_dict_in_generate=True, **options)
    return torch.stack(output.logits, 1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4)
