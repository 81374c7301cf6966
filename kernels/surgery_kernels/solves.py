"""Ridge regression from Gram matrices. `ridge` is relative to the median of the diagonal."""

import torch
from einops import einsum
from torch import Tensor

# Dominates the float32 rounding error of the outlier activations in some layers.
_RELATIVE_RIDGE = 1e-4
_BLOCK_SIZE = 512


def gram_reference(keys: Tensor) -> Tensor:
    return einsum(keys.float(), keys.float(), "token key, token other -> key other")


def add_gram_(gram: Tensor, keys: Tensor) -> Tensor:
    """Add KᵀK to the lower block triangle of `gram`, at about half the cost. `mirror_` fills the rest."""
    if keys.is_cuda and keys.itemsize == 2:
        # 16-bit products are exact in float32, and tensor cores compute the full matrix much faster.
        return torch.addmm(gram, keys.T, keys, out_dtype=gram.dtype, out=gram)
    keys = keys.to(gram)
    for start in range(0, len(gram), _BLOCK_SIZE):
        stop = start + _BLOCK_SIZE
        gram[start:stop, :stop].addmm_(keys[:, start:stop].T, keys[:, :stop])
    return gram


def mirror_(gram: Tensor) -> Tensor:
    """Copy the lower block triangle of `gram` to the upper one."""
    for start in range(_BLOCK_SIZE, len(gram), _BLOCK_SIZE):
        gram[:start, start : start + _BLOCK_SIZE] = gram[start : start + _BLOCK_SIZE, :start].T
    return gram


def matmul_tf32(left: Tensor, right: Tensor) -> Tensor:
    """Multiply in TF32 on CUDA, to use tensor cores. The precision suffices for an optimizer step."""
    settings = torch.backends.cuda.matmul
    previous_precision, settings.fp32_precision = settings.fp32_precision, "tf32"
    try:
        return left @ right
    finally:
        settings.fp32_precision = previous_precision


def get_median_diagonal(gram: Tensor) -> float:
    return max(gram.diagonal().median().item(), 1e-12)


def copy_to_float64(matrix: Tensor) -> Tensor:
    """Copy `matrix` on its device, or to the CPU from MPS, which has no float64."""
    return matrix.to("cpu" if matrix.is_mps else matrix.device, torch.float64, copy=True)


def _add_ridge(gram: Tensor, ridge: float) -> Tensor:
    damped = copy_to_float64(gram)
    damped.diagonal().mul_(1 + _RELATIVE_RIDGE).add_(ridge * get_median_diagonal(gram))
    return damped


def _compute_cholesky_factor(gram: Tensor, ridge: float) -> Tensor:
    # LAPACK works in place on column-major memory, which a symmetric matrix's transpose is.
    damped = _add_ridge(gram, ridge).T
    return torch.linalg.cholesky(damped, out=damped)


def ridge_solve_reference(gram: Tensor, products: Tensor, ridge: float) -> Tensor:
    inverse = torch.linalg.inv(_add_ridge(gram, ridge))
    return einsum(inverse, products.to(inverse), "key other, other out -> key out").to(products)


def ridge_solve(gram: Tensor, products: Tensor, ridge: float) -> Tensor:
    """Return the W that minimises ‖KW − T‖, given `gram` = KᵀK and `products` = KᵀT."""
    factor = _compute_cholesky_factor(gram, ridge)
    return torch.cholesky_solve(products.to(factor), factor).to(products)


def ridge_invert_(gram: Tensor, ridge: float) -> Tensor:
    """Replace `gram` with its damped inverse times its median diagonal, using one float64 copy."""
    median_diagonal, factor = get_median_diagonal(gram), _compute_cholesky_factor(gram, ridge)
    return gram.copy_(torch.cholesky_inverse(factor, out=factor).mul_(median_diagonal).T)
