"""Triton kernels for CUDA. They compute in float32 and write no intermediate tensors to memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE_ROWS, _TILE_COLUMNS, _TILE_RANK = 64, 128, 16
_BLOCK_SIZE = 4096


def add_low_rank_(weight: Tensor, left: Tensor, right: Tensor) -> None:
    row_count, column_count = weight.shape
    left, right = (tensor.to(weight.device, torch.float32).contiguous() for tensor in (left, right))
    grid = triton.cdiv(column_count, _TILE_COLUMNS), triton.cdiv(row_count, _TILE_ROWS)
    with torch.cuda.device_of(weight):
        _add_low_rank[grid](
            weight,
            left,
            right,
            *weight.stride(),
            row_count,
            column_count,
            len(right),
            _TILE_ROWS,
            _TILE_COLUMNS,
            _TILE_RANK,
        )


@triton.jit
def _add_low_rank(
    weight, left, right, row_stride, column_stride, row_count, column_count, rank,
    tile_rows: tl.constexpr, tile_columns: tl.constexpr, tile_rank: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(1).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)[:, None]
    column = tl.program_id(0) * tile_columns + tl.arange(0, tile_columns)[None, :]
    pointers, in_bounds = (
        weight + row * row_stride + column * column_stride,
        (row < row_count) & (column < column_count),
    )
    original = tl.load(pointers, in_bounds)
    delta = tl.zeros((tile_rows, tile_columns), tl.float32)
    for start in range(0, rank, tile_rank):
        inner = start + tl.arange(0, tile_rank)
        left_tile = tl.load(
            left + row * rank + inner[None, :], (row < row_count) & (inner[None, :] < rank), 0.0
        )
        right_tile = tl.load(
            right + inner[:, None] * column_count + column,
            (inner[:, None] < rank) & (column < column_count),
            0.0,
        )
        delta = tl.dot(left_tile, right_tile, delta, input_precision="ieee")
    tl.store(pointers, original.to(tl.float32) + delta, in_bounds)


def scale_add(
    activations: Tensor, factors: Tensor | None, shift: Tensor | None, token_mask: Tensor
) -> Tensor:
    activations, feature_count = activations.contiguous(), activations.shape[-1]
    output, token_mask = (
        torch.empty_like(activations),
        token_mask.to(activations.device).expand_as(activations[..., :1]),
    )
    factors, shift = (None if tensor is None else tensor.contiguous() for tensor in (factors, shift))
    with torch.cuda.device_of(activations):
        _scale_add[token_mask.numel(), triton.cdiv(feature_count, _BLOCK_SIZE)](
            output,
            activations,
            factors,
            shift,
            token_mask.contiguous(),
            feature_count,
            _BLOCK_SIZE,
            enable_fp_fusion=False,
        )
    return output


@triton.jit
def _scale_add(output, activations, factors, shift, token_mask, feature_count, block_size: tl.constexpr):
    token, feature = tl.program_id(0).to(tl.int64), tl.program_id(1) * block_size + tl.arange(0, block_size)
    values = tl.load(activations + token * feature_count + feature, feature < feature_count)
    if tl.load(token_mask + token):
        if factors is not None:
            values = (values.to(tl.float32) * tl.load(factors + feature, feature < feature_count)).to(
                values.dtype
            )
        if shift is not None:
            values = (values.to(tl.float32) + tl.load(shift + feature, feature < feature_count)).to(
                values.dtype
            )
    tl.store(output + token * feature_count + feature, values, feature < feature_count)


def compute_token_losses(logits: Tensor, targets: Tensor, margins: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return each token's loss and its gradient with respect to `logits` [token, vocab].

    `targets` holds token ids [token] or teacher logits [token, vocab].
    """
    logits, targets = logits.contiguous(), targets.contiguous()
    losses, logit_gradients = logits.new_empty(len(logits), dtype=torch.float32), torch.empty_like(logits)
    common_arguments = losses, logit_gradients, logits, logits.shape[1], _BLOCK_SIZE
    with torch.cuda.device_of(logits):
        if targets.is_floating_point():
            _compute_kl[(len(logits),)](targets, *common_arguments, num_warps=16)
        else:
            margins = None if margins is None else margins.contiguous()
            _compute_margin_loss[(len(logits),)](targets, margins, *common_arguments, num_warps=16)
    return losses, logit_gradients


@triton.jit
def _logsumexp(row, vocab_size, excluded_id, block_size: tl.constexpr):
    maximum, total = -1e30, 0.0
    for start in range(0, vocab_size, block_size):
        ids = start + tl.arange(0, block_size)
        logits = tl.load(row + ids, ids < vocab_size).to(tl.float32)
        logits = tl.where((ids < vocab_size) & (ids != excluded_id), logits, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(logits))
        total = total * tl.exp(maximum - new_maximum) + tl.sum(tl.exp(logits - new_maximum))
        maximum = new_maximum
    return maximum + tl.log(total)


@triton.jit
def _compute_margin_loss(
    targets, margins, losses, logit_gradients, logits, vocab_size, block_size: tl.constexpr
):
    """Without `margins` this is cross-entropy, the limit of a positive margin approaching 0."""
    token = tl.program_id(0).to(tl.int64)
    row, target = logits + token * vocab_size, tl.load(targets + token)
    other_logsumexp = _logsumexp(row, vocab_size, target, block_size)
    violation, sign = other_logsumexp - tl.load(row + target).to(tl.float32), 1.0
    if margins is not None:
        margin = tl.load(margins + token)
        sign = (margin > 0).to(tl.float32) - (margin < 0).to(tl.float32)
        violation = sign * (margin + violation)
    tl.store(losses + token, tl.maximum(violation, 0.0) + tl.log(1 + tl.exp(-tl.abs(violation))))
    slope = sign * tl.sigmoid(violation)
    for start in range(0, vocab_size, block_size):
        ids = start + tl.arange(0, block_size)
        probabilities = tl.exp(tl.load(row + ids, ids < vocab_size).to(tl.float32) - other_logsumexp)
        tl.store(
            logit_gradients + token * vocab_size + ids,
            slope * tl.where(ids == target, -1.0, probabilities),
            ids < vocab_size,
        )


@triton.jit
def _compute_kl(teacher_logits, losses, logit_gradients, logits, vocab_size, block_size: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    offset = token * vocab_size
    student_logsumexp = _logsumexp(logits + offset, vocab_size, -1, block_size)
    teacher_logsumexp = _logsumexp(teacher_logits + offset, vocab_size, -1, block_size)
    loss = 0.0
    for start in range(0, vocab_size, block_size):
        ids = start + tl.arange(0, block_size)
        student_log_probs = (
            tl.load(logits + offset + ids, ids < vocab_size).to(tl.float32) - student_logsumexp
        )
        teacher_log_probs = (
            tl.load(teacher_logits + offset + ids, ids < vocab_size).to(tl.float32) - teacher_logsumexp
        )
        loss += tl.sum(
            tl.where(
                ids < vocab_size, tl.exp(teacher_log_probs) * (teacher_log_probs - student_log_probs), 0.0
            )
        )
        tl.store(
            logit_gradients + offset + ids,
            tl.exp(student_log_probs) - tl.exp(teacher_log_probs),
            ids < vocab_size,
        )
    tl.store(losses + token, loss)
