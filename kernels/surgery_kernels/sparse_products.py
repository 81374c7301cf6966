"""A sparse linear map, with gradients for its stored entries only."""

import torch
from einops import einsum, rearrange
from torch import Tensor
from torch.nn.functional import embedding_bag


def sparse_linear_reference(
    inputs: Tensor, rows: Tensor, columns: Tensor, values: Tensor, output_size: int
) -> Tensor:
    matrix = values.new_zeros(output_size, inputs.shape[-1]).index_put((rows, columns), values)
    return einsum(inputs.float(), matrix, "... input, output input -> ... output").to(inputs.dtype)


def add_sparse_linear(
    output: Tensor, inputs: Tensor, rows: Tensor, columns: Tensor, values: Tensor
) -> Tensor:
    """Return `output + inputs @ W.T`, where W has `values` at (`rows`, `columns`), without building W."""
    return _SparseLinear.apply(output, inputs, rows, columns, values)


def _multiply_sparse(
    inputs: Tensor, rows: Tensor, columns: Tensor, values: Tensor, output_size: int
) -> Tensor:
    """Map `inputs` [input, token] to [output, token]."""
    order = rows.argsort(stable=True)
    row_offsets = torch.searchsorted(rows[order], torch.arange(output_size, device=rows.device))
    return embedding_bag(
        columns[order], inputs, row_offsets, mode="sum", per_sample_weights=values[order].to(inputs)
    )


def _transpose_to_feature_major(activations: Tensor) -> Tensor:
    return rearrange(activations, "... feature -> feature (...)").contiguous()


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, output, inputs, rows, columns, values):  # type: ignore[no-untyped-def]
        ctx.save_for_backward(inputs, rows, columns, values)
        return output + _multiply_sparse(
            _transpose_to_feature_major(inputs), rows, columns, values, output.shape[-1]
        ).T.view(output.shape)

    @staticmethod
    def backward(ctx, output_gradient):  # type: ignore[no-untyped-def]
        inputs, rows, columns, values = ctx.saved_tensors
        transposed_gradient, input_gradient, value_gradient = (
            _transpose_to_feature_major(output_gradient),
            None,
            None,
        )
        if ctx.needs_input_grad[1]:
            input_gradient = _multiply_sparse(
                transposed_gradient, columns, rows, values, inputs.shape[-1]
            ).T.view(inputs.shape)
        if ctx.needs_input_grad[4]:
            value_gradient = (transposed_gradient[rows] * _transpose_to_feature_major(inputs)[columns]).sum(
                -1, dtype=values.dtype
            )
        return output_gradient, input_gradient, None, None, value_gradient
