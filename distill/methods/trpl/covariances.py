"""Algebra on batches of covariances: full, [batch, k, k], or diagonal, [batch, k]."""

from typing import Any

import torch
from torch import Tensor


def is_full(a: Tensor) -> bool:
    return a.ndim == 3


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b if is_full(a) else a * b


def inverse(a: Tensor) -> Tensor:
    return torch.linalg.inv_ex(a)[0] if is_full(a) else a.reciprocal()


def square_root(a: Tensor) -> Tensor:
    """The symmetric square root."""
    return _SquareRoot.apply(a) if is_full(a) else a.sqrt()


def log_determinant(a: Tensor) -> Tensor:
    return a.logdet() if is_full(a) else a.log().sum(-1)


def squared_norm(a: Tensor) -> Tensor:
    return a.square().flatten(1).sum(-1)


def relative_eigenvalues(a: Tensor, b: Tensor) -> Tensor:
    """The eigenvalues of b⁻¹a, [batch, k]."""
    if not is_full(a):
        return a / b
    whiten = inverse(torch.linalg.cholesky_ex(b)[0])
    return torch.linalg.eigvalsh(whiten @ a @ whiten.mT)


def mahalanobis(shift: Tensor, a: Tensor) -> Tensor:
    """shiftᵀa⁻¹shift, [batch]."""
    weighted = (inverse(a) @ shift[..., None])[..., 0] if is_full(a) else shift / a
    return (shift * weighted).sum(-1)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """[batch] shaped to multiply `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


class _SquareRoot(torch.autograd.Function):
    """The matrix square root. eigh's gradient is infinite where eigenvalues repeat, as at first."""

    @staticmethod
    def forward(context: Any, a: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh((a + a.mT) / 2)
        roots = values.sqrt()
        context.save_for_backward(roots, vectors)
        return vectors * roots[:, None] @ vectors.mT

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        roots, vectors = context.saved_tensors
        rotated = vectors.mT @ (gradients[0] + gradients[0].mT) / 2 @ vectors
        return vectors @ (rotated / (roots[:, None] + roots[..., None])) @ vectors.mT
