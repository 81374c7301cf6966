"""The preconditioned optimizer and its input covariance, against their equations in plain torch."""

import pytest
import torch

from surgery.engine.packing import Example, Prompt
from surgery.training.preconditioning import InputCovariance, PreconditionedSGD, PreconditionerConfig
from tests import tiny

SEQUENCES = [tuple(range(10, 50)), tuple(range(90, 60, -1))]


@pytest.mark.parametrize("inputs_first", [False, True])
@pytest.mark.parametrize(
    ("momentum", "scale_decay", "weight_decay"), [(0.8, 0.95, 0), (0.8, 0.95, 0.1), (0, 0.5, 0.3)]
)
def test_steps_follow_the_update_equations(inputs_first, momentum, scale_decay, weight_decay):
    torch.manual_seed(0)
    peak_lr, shapes = 0.2, [(3, 5), (4, 4)]
    expected = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    inputs = [torch.randn(20, input_size, dtype=torch.float64) for _, input_size in shapes]
    inverses = [torch.linalg.inv(rows.T @ rows) for rows in inputs]
    gradients = [torch.randn(4, *shape, dtype=torch.float64) for shape in shapes]

    def to_layout(matrix):
        return (matrix.T if inputs_first else matrix).clone()

    parameters = [to_layout(matrix).requires_grad_() for matrix in expected]
    config = PreconditionerConfig(momentum=momentum, scale_decay=scale_decay)
    optimizer = PreconditionedSGD(parameters, inverses, inputs_first, peak_lr, weight_decay, config)
    for step, lr in enumerate([0.1, 0.2, 0.15, 0.05]):
        for parameter, history in zip(parameters, gradients, strict=True):
            parameter.grad = to_layout(history[step])
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()

        # A bias-corrected moving average is a weighted mean, with geometrically decaying weights.
        ages = torch.arange(step, -1, -1, dtype=torch.float64)
        for index, inverse in enumerate(inverses):
            history = gradients[index][: step + 1]
            directions = history @ inverse
            mean = torch.einsum("s,soi->oi", momentum**ages, directions) / (momentum**ages).sum()
            square = (scale_decay**ages) @ (directions * history).mean((1, 2)) / (scale_decay**ages).sum()
            expected[index] = expected[index] * (1 - weight_decay * lr / peak_lr) - lr * mean / square.sqrt()
        torch.testing.assert_close(parameters, list(map(to_layout, expected)))


def test_a_zero_gradient_leaves_the_parameter_unchanged():
    parameter = torch.ones(2, 3, requires_grad=True)
    parameter.grad = torch.zeros(2, 3)
    PreconditionedSGD([parameter], [torch.eye(3)], False, 0.1).step()
    assert torch.equal(parameter, torch.ones(2, 3))


@pytest.fixture(params=["llama", "gpt2"])
def recorded(request, get_model_directory):
    """A runner, the covariance of one projection, and that projection's inputs in stock forward passes."""
    runner = tiny.load_runner(get_model_directory(request.param), device="cpu")
    (name,) = runner.family.get_ffn_weight_names(1, down_only=True)
    covariance = InputCovariance(runner, [name.removesuffix(".weight")])
    inputs = []
    with covariance.modules[0].register_forward_pre_hook(lambda _, args: inputs.append(args[0][0].clone())):
        for ids in SEQUENCES:
            runner.model(torch.tensor([ids]))
    covariance.record_examples([Example(Prompt(ids)) for ids in SEQUENCES], 2, "Recording")
    covariance.finish()
    return runner, covariance, torch.cat(inputs)


def test_the_covariance_and_its_damped_inverse(recorded):
    _, covariance, inputs = recorded
    (token_count, input_size), gram = inputs.shape, inputs.T @ inputs
    assert covariance.token_count == token_count
    torch.testing.assert_close(covariance.sums, [gram], rtol=1e-4, atol=1e-4)

    ridge, median = 0.5 * input_size / (input_size + token_count), gram.diagonal().median()
    damped = gram + torch.diag(1e-4 * gram.diagonal() + ridge * median)
    expected = (median * torch.linalg.inv(damped.double())).float()
    torch.testing.assert_close(covariance.invert_in_place(), [expected], rtol=1e-3, atol=1e-4)


def test_the_whitened_rms_measures_the_change_in_outputs(recorded):
    runner, covariance, inputs = recorded
    delta = torch.randn(covariance.modules[0].weight.shape, generator=torch.Generator().manual_seed(0))
    outputs = inputs @ (delta if runner.family.inputs_first else delta.T)
    expected = (outputs.square().sum(0).mean() / inputs.shape[1] / inputs.square().sum(0).median()).sqrt()
    assert covariance.compute_whitened_rms([delta]) == pytest.approx(expected.item(), rel=1e-4)
