"""How near one set of feature vectors (N, D) is to another (M, D). All work in float64."""

import torch
from torch import Tensor

_BLOCK = 2048
_NEIGHBOURS = 3


def frechet_distance(one: Tensor, other: Tensor) -> float:
    """The Fréchet distance between Gaussians fitted to the two sets (Heusel et al. 2017).

    With covariances R'R and S'S, the trace of the root of their product is the sum of the singular
    values of RS'. So no matrix root is taken, and the result is real for any number of samples.
    """
    means, factors = [], []
    for features in (one.double(), other.double()):
        means.append(features.mean(0))
        factors.append(torch.linalg.qr(features - means[-1], "r").R / (len(features) - 1) ** 0.5)
    shared = torch.linalg.svdvals(factors[0] @ factors[1].T).sum()
    apart = (means[0] - means[1]).square().sum() + sum(f.square().sum() for f in factors)
    return max(0.0, float(apart - 2 * shared))


def kernel_distance(one: Tensor, other: Tensor) -> float:
    """KID (Bińkowski et al. 2018), over all pairs. It is unbiased, so it can fall below 0."""

    def kernel(products: Tensor) -> Tensor:
        return (products / one.shape[1] + 1) ** 3

    def total(x: Tensor, y: Tensor) -> float:
        return sum(float(kernel(rows @ y.T).sum()) for rows in x.split(_BLOCK))

    def within(x: Tensor) -> float:
        return (total(x, x) - float(kernel(x.square().sum(1)).sum())) / (len(x) * (len(x) - 1))

    one, other = one.double(), other.double()
    return within(one) + within(other) - 2 * total(one, other) / (len(one) * len(other))


def coverage(points: Tensor, others: Tensor) -> float:
    """The share of `points` that are nearer to one of `others` than that one's third neighbour is.

    Of samples by real images it is precision, and the other way recall (Kynkäänniemi et al. 2019).
    """
    points, others = points.double(), others.double()
    rank = min(_NEIGHBOURS + 1, len(others))  # each is its own nearest
    radii = torch.cat([torch.cdist(x, others).kthvalue(rank).values for x in others.split(_BLOCK)])
    inside = [(torch.cdist(x, others) < radii).any(1) for x in points.split(_BLOCK)]
    return float(torch.cat(inside).double().mean())


def ridge_predictions(known: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    """A linear map from `known` to `targets`, applied to `queries`, less the targets' mean.

    Its penalty is the one with the least leave-one-out error, which has a closed form.
    """
    known = known.double()
    targets = targets.double() - targets.double().mean(0)
    left, values, right = torch.linalg.svd(known - known.mean(0), full_matrices=False)
    along = left.T @ targets

    def error(penalty: Tensor) -> float:
        kept = values**2 / (values**2 + penalty)
        leverage = left.square() @ kept + 1 / len(known)
        return float(((targets - (left * kept) @ along) / (1 - leverage[:, None])).square().sum())

    penalty = min((values.square().mean() + 1e-12) * 10.0 ** torch.arange(-2, 2.5, 0.5), key=error)
    weights = right.T @ (along * (values / (values**2 + penalty))[:, None])
    return (queries.double() - known.mean(0)) @ weights
