"""Token weights in the preconditioner's input covariance."""

import pytest
import torch

from surgery.engine.packing import Example, Prompt
from surgery.training.preconditioning import InputCovariance, PreconditionerConfig


def test_token_weight_equals_repetition_count(get_runner):
    runner, inputs = get_runner("llama"), []
    [pack] = runner.build_packs([[Example(Prompt((5, 6, 7)))]])
    covariance = InputCovariance(runner, runner.family.get_linear_paths(1)[:1])
    with (
        covariance.modules[0].register_forward_pre_hook(lambda _, args: inputs.append(args[0][0].clone())),
        covariance.record_inputs(torch.tensor([0.0, 1, 3])),
    ):
        runner.run_pack(pack)
    covariance.finish()
    repeated_inputs = inputs[0][[1, 2, 2, 2]]
    torch.testing.assert_close(covariance.sums[0], repeated_inputs.T @ repeated_inputs)
    assert covariance.token_count == 2


def test_common_tokens_have_a_fixed_relative_weight(get_runner):
    runner = get_runner("llama")
    # The inputs of a block's first projection are normalized, so every token adds the same to the trace.
    covariance = InputCovariance(runner, runner.family.get_linear_paths(1)[:1])
    [pack] = runner.build_packs([[Example(Prompt(tuple(range(5, 105))))]])
    with covariance.record_inputs(torch.ones_like(pack.tokens, dtype=torch.bool)):
        runner.run_pack(pack)
    expected_trace = (1 + PreconditionerConfig().common_token_weight) * covariance.sums[0].trace().item()
    covariance.add_common_tokens(2)
    assert covariance.sums[0].trace().item() == pytest.approx(expected_trace, rel=0.02)
