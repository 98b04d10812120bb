"""Principal components that come out alike for data that is alike."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def whitening(centred: Tensor, count: int) -> Tensor:
    """(N, D) -> the matrix (D, count) that gives the first principal components, at variance 1.

    Where the data has fewer directions, the remaining columns are zero. Each component's sign
    makes its third moment positive, so a run that starts from another finds the same ones.
    """
    vectors, gains = _axes(centred)
    basis = (vectors * gains).flip(1)[:, :count]
    basis = torch.where((centred @ basis).pow(3).sum(0) < 0, -basis, basis)
    return pad(basis, (0, count - basis.shape[1]))


def decorrelating(centred: Tensor) -> Tensor:
    """(N, D) -> the whitening matrix (D, D) that changes the data least."""
    vectors, gains = _axes(centred)
    return vectors * gains @ vectors.T


def _axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The principal axes as columns, the weakest first, and the inverse spread along each."""
    values, vectors = torch.linalg.eigh(centred.T @ centred / len(centred))
    return vectors, torch.where(values > 1e-6 * values[-1:] + 1e-12, values.rsqrt(), 0)
