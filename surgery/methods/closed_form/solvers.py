"""The closed-form updates. ΔW is the residuals [hidden, edit] times the returned factor [edit, input]."""

import torch
from torch import Tensor


def solve_memit(keys: Tensor, covariance: Tensor, covariance_weight: float) -> Tensor:
    """Return Kᵀ(λC + KKᵀ)⁻¹, for `keys` [edit, input] and `covariance` [input, input]."""
    return torch.linalg.solve(covariance_weight * covariance + keys.T @ keys, keys.T).T


def solve_alphaedit(keys: Tensor, covariance: Tensor, null_threshold: float, ridge: float) -> Tensor:
    """Return the ridge solution within the eigenspace of `covariance` that is below `null_threshold`."""
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    null_basis = eigenvectors[:, eigenvalues < null_threshold]
    projected_keys = keys @ null_basis
    gram = projected_keys @ projected_keys.T + ridge * torch.eye(len(keys)).to(keys)
    return torch.linalg.solve(gram, projected_keys) @ null_basis.T
