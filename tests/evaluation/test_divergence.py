import pytest
import torch

from surgery.backends.editing import apply_deltas, build_delta_hooks
from surgery.backends.torch_hooks import register_hooks
from surgery.edits.deltas import DenseDelta
from surgery.engine.decoding import generate
from surgery.engine.packing import Example
from surgery.evaluation.divergence import (
    compute_agreement,
    compute_effect_fraction,
    compute_effect_kept,
    compute_states,
)
from tests import tiny


def test_metrics_match_those_of_the_model_logits(get_model_directory):
    runner = tiny.load_runner(get_model_directory("llama"), device="cpu")
    change = 0.1 * torch.randn(tiny.WIDTH, 48, generator=torch.Generator().manual_seed(0))
    delta_lists = [[DenseDelta("model.layers.1.mlp.down_proj.weight", change * scale)] for scale in (1, 0.5)]
    with apply_deltas(runner, delta_lists[0]):
        prompts = [runner.encode_text("What is this?"), runner.encode_text("Tell me")]
        examples = list(map(Example, prompts, generate(runner, prompts, 5), strict=True))

    def compute_logits(example):
        input_ids = torch.tensor([example.prompt.ids + example.answer[:-1]])
        return runner.model(input_ids).logits[0, -len(example.answer) :]

    def compute_log_probs(deltas):
        with register_hooks(runner.model, build_delta_hooks(runner.family, deltas), dict):
            return torch.cat(list(map(compute_logits, examples))).log_softmax(-1)

    def compute_edited_states(deltas):
        with apply_deltas(runner, deltas):
            return compute_states(runner, examples)

    full, half, base = map(compute_log_probs, [*delta_lists, []])
    full_states, half_states, base_states = map(compute_edited_states, [*delta_lists, []])

    half_kl, base_kl = ((full.exp() * (full - other)).sum().item() for other in (half, base))
    effect_kept = compute_effect_kept(full_states, base_states, half_states)
    assert effect_kept["value"] == pytest.approx(1 - half_kl / base_kl, abs=1e-4)
    assert compute_effect_kept(full_states, base_states, base_states)["value"] == 0

    expected_agreement = (full.argmax(-1) == base.argmax(-1)).float().mean().item()
    assert compute_agreement(full_states, base_states)["value"] == pytest.approx(expected_agreement)

    weights = full.exp() - base.exp()
    expected_fraction = ((weights * (half - base)).sum() / (weights * (full - base)).sum()).item()
    fraction = compute_effect_fraction((full_states, base_states), (half_states, base_states))
    assert fraction["value"] == pytest.approx(expected_fraction, abs=1e-4)
