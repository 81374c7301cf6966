"""Weighted losses at target positions, without materializing all their logits.

`targets` is either token ids, for cross-entropy, or a teacher's final hidden states, for KL(teacher ‖ model).
With `margins`, token ids get a softplus margin loss instead, which pushes their log-odds above a positive
margin or below a negative one.
"""

from dataclasses import dataclass
from typing import Any

import torch
from einops import einsum
from torch import Tensor

from surgery_kernels.devices import can_fuse

BLOCK_ELEMENTS = {"cpu": 2**23}
ACCELERATOR_BLOCK_ELEMENTS = 2**25
_UPCAST_ROW_COUNT = 4096


@dataclass(frozen=True, eq=False)
class Head:
    weight: Tensor
    cap: float | None = None
    """The tanh soft cap on the logits, as in Gemma 2."""

    def split_tokens(self, token_count: int) -> list[slice]:
        """Split the tokens into blocks whose logits fit in the element budget."""
        element_count = BLOCK_ELEMENTS.get(self.weight.device.type, ACCELERATOR_BLOCK_ELEMENTS)
        block_size = max(1, element_count // len(self.weight))
        return [slice(start, start + block_size) for start in range(0, token_count, block_size)]

    def compute_logits(self, states: Tensor) -> Tensor:
        """Return logits in the dtype of `states`. A lower-precision weight is upcast in chunks."""
        if states.dtype == self.weight.dtype:
            logits = states @ self.weight.T
        else:
            logits = torch.cat(
                [states @ rows.to(states).T for rows in self.weight.split(_UPCAST_ROW_COUNT)], -1
            )
        return (logits / self.cap).tanh() * self.cap if self.cap else logits

    def compute_log_probs(self, states: Tensor) -> Tensor:
        return self.compute_logits(states).log_softmax(-1, dtype=torch.float32)


def target_loss_reference(
    hidden: Tensor,
    head: Head,
    targets: Tensor,
    weights: Tensor,
    margins: Tensor | None = None,
    teacher: Head | None = None,
) -> Tensor:
    def compute_log_probs(states: Tensor, head: Head) -> Tensor:
        logits = einsum(states, head.weight, "token dim, vocab dim -> token vocab")
        return ((logits / head.cap).tanh() * head.cap if head.cap else logits).float().log_softmax(-1)

    log_probs = compute_log_probs(hidden, head)
    if targets.is_floating_point():
        teacher_log_probs = compute_log_probs(targets, teacher or head).detach()
        losses = einsum(
            teacher_log_probs.exp(), teacher_log_probs - log_probs, "token vocab, token vocab -> token"
        )
    elif margins is not None:
        ids = targets[:, None]
        log_odds = log_probs.gather(1, ids)[:, 0] - log_probs.scatter(1, ids, -torch.inf).logsumexp(-1)
        losses = torch.nn.functional.softplus(margins.sign() * (margins - log_odds))
    else:
        losses = -log_probs[torch.arange(len(targets)), targets]
    return einsum(losses, weights, "token, token ->")


def target_loss(
    hidden: Tensor,
    head: Head,
    targets: Tensor,
    weights: Tensor,
    margins: Tensor | None = None,
    teacher: Head | None = None,
) -> Tensor:
    """Return the loss of `hidden` [token, dim], summed with `weights` [token].

    `teacher` is the head for teacher states in `targets`, and defaults to `head`.
    """
    if not torch.is_grad_enabled():
        hidden, head = hidden.detach(), Head(head.weight.detach(), head.cap)
    return _TargetLoss.apply(hidden, head.weight, head, teacher or head, targets, weights, margins)


class _TargetLoss(torch.autograd.Function):
    """Computes each block's gradient in the forward pass, so that no logits are saved for backward."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head_weight: Tensor,
        head: Head,
        teacher: Head,
        targets: Tensor,
        weights: Tensor,
        margins: Tensor | None,
    ) -> Tensor:
        loss = hidden.new_zeros((), dtype=torch.float32)
        hidden_gradient, weight_gradient = (
            torch.zeros_like(tensor, dtype=torch.float32) if needs_gradient else None
            for tensor, needs_gradient in zip((hidden, head_weight), ctx.needs_input_grad, strict=False)
        )
        for block in head.split_tokens(len(hidden)):
            logits = head.compute_logits(hidden[block])
            losses, logit_gradients = _compute_token_losses(
                logits,
                targets[block],
                teacher,
                None if margins is None else margins[block, None],
            )
            loss += losses @ weights[block]
            if head.cap:
                logit_gradients *= 1 - (logits / head.cap).square()
            if hidden_gradient is not None:
                hidden_gradient[block] = (logit_gradients.to(head_weight.dtype) @ head_weight) * weights[
                    block, None
                ]
            if weight_gradient is not None:
                weight_gradient.addmm_(logit_gradients.T.float(), hidden[block] * weights[block, None])
        ctx.save_for_backward(hidden_gradient, weight_gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if tensor is None else tensor * output_gradient for tensor in ctx.saved_tensors), *[
            None
        ] * 5


def _compute_token_losses(
    logits: Tensor, targets: Tensor, teacher: Head, margins: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return each token's loss and its gradient with respect to `logits`."""
    if can_fuse(logits):
        from surgery_kernels import fused

        return fused.compute_token_losses(
            logits, teacher.compute_logits(targets) if targets.is_floating_point() else targets, margins
        )
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    if targets.is_floating_point():
        teacher_log_probs = teacher.compute_log_probs(targets)
        log_ratios = teacher_log_probs - log_probs
        teacher_probs = teacher_log_probs.exp_()
        return log_ratios.mul_(teacher_probs).sum(-1), log_probs.exp_().sub_(teacher_probs)
    ids = targets[:, None]
    target_log_probs = log_probs.gather(1, ids)
    if margins is None:
        return -target_log_probs[:, 0], log_probs.exp_().scatter_(1, ids, target_log_probs.exp() - 1)
    other_logsumexp = log_probs.scatter_(1, ids, -torch.inf).logsumexp(-1, keepdim=True)
    violations = margins.sign() * (margins - target_log_probs + other_logsumexp)
    logit_gradients = (
        log_probs.sub_(other_logsumexp)
        .exp_()
        .scatter_(1, ids, -1)
        .mul_(margins.sign() * violations.sigmoid())
    )
    return torch.nn.functional.softplus(violations[:, 0]), logit_gradients
