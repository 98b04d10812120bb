"""The distribution of the anchor's descriptions, as a smooth function of normal noise.

Descriptions of real pictures lie in clusters: close-ups here, meadows there. Normal noise falls
between them, where the generator has been asked for nothing, and comes out as a mere texture.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from impasto.core.condition import Condition
from impasto.nn.blocks import zero_

PICTURES_PER_CENTRE = 8
_STEPS = 12
_ABSENT = -1e4


class Mixture(nn.Module):
    """Gaussians of one covariance, over the first `width` numbers of the noise.

    Each centre is the mean of eight pictures or more, so the model holds no picture's own
    description. A class or a text shifts the odds of the centres. Until `fit` is
    called, noise passes as it is.
    """

    centres: Tensor
    """(K, width), in coordinates where the shared covariance is the identity."""
    spread: Tensor
    """(width, width), from those coordinates to the descriptions'."""
    unspread: Tensor
    """Its inverse."""
    absent: Tensor
    """(K,), added to the log odds. It rules out the centres that the data was too small for."""

    def __init__(self, width: int, centres: int, vector: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("centres", torch.zeros(centres, width))
        self.register_buffer("spread", torch.eye(width))
        self.register_buffer("unspread", torch.eye(width))
        self.register_buffer("absent", torch.zeros(centres))
        self.odds = nn.Linear(vector, centres, bias=False) if vector else None
        if self.odds is not None:
            zero_(self.odds)

    def forward(self, noise: Tensor, condition: Condition) -> Tensor:
        """Carry noise (B, D) along the flow from the standard normal to the mixture.

        If the centres move out from 0 at an even pace, a point's velocity is the mean of the
        centres, each weighted by how likely the point is to be its own. Unlike drawing a centre,
        this is continuous in the noise, so walks and inversion work.
        """
        x = noise[:, : self.width]
        with torch.autocast(noise.device.type, enabled=False):
            log_odds = self._log_odds(condition)
            velocity = log_odds.softmax(-1) @ self.centres
            # The midpoint rule, whose half step reuses the last velocity.
            for step in range(_STEPS):
                midpoint = x + velocity / (2 * _STEPS)
                likelihoods = self._log_likelihoods(midpoint, (step + 0.5) / _STEPS)
                velocity = (log_odds + likelihoods).softmax(1) @ self.centres
                x = x + velocity / _STEPS
            return torch.cat([x @ self.spread, noise[:, self.width :]], 1)

    def error(self, descriptions: Tensor, affinities: Tensor, condition: Condition) -> Tensor:
        """The cross-entropy of the odds that a condition gives to its picture's centre.

        `affinities` (B, K) are the log likelihoods of each picture's class or text at the centres.
        """
        with torch.autocast(descriptions.device.type, enabled=False):
            x = descriptions[:, : self.width] @ self.unspread
            nearest = (self.absent + affinities + self._log_likelihoods(x, 1.0)).argmax(1)
            return cross_entropy(self._log_odds(condition), nearest)

    def _log_odds(self, condition: Condition) -> Tensor:
        if self.odds is None or condition.vector is None:
            return self.absent
        return self.absent + self.odds(condition.vector.to(self.absent.dtype))

    def _log_likelihoods(self, x: Tensor, reach: float) -> Tensor:
        """Of points (B, width) under each centre, at the share `reach` of its way: (B, K)."""
        return reach * x @ self.centres.T - reach**2 / 2 * self.centres.square().sum(1)

    def fit(self, descriptions: Tensor, keys: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """Fit descriptions (N, width), as they are once `noise` is that share of their variance.

        Pictures that differ in their `keys` (N, any), the class or the text, are kept apart.
        Gives the weight (K, any) and the bias (K,) that turn keys into the affinities of `error`.
        """
        points = (1 - noise) ** 0.5 * descriptions
        usual = keys.mean(0)
        gain = (points.square().sum() / ((keys - usual).square().sum() + 1e-9)).sqrt()
        keys = gain * (keys - usual)
        count = min(len(self.centres), max(1, len(points) // PICTURES_PER_CENTRE))
        members, nearest = _even_clusters(torch.cat([points, keys], 1), count)
        centres = points[members].mean(0)
        residuals = points - centres[nearest]
        covariance = residuals.T @ residuals / len(points) + (noise + 1e-3) * torch.eye(self.width)
        spread = torch.linalg.cholesky(covariance).T
        self.spread.copy_(spread)
        self.unspread.copy_(spread.inverse())
        self.centres.zero_()[:count].copy_(centres @ spread.inverse())
        self.absent.fill_(_ABSENT)[:count].zero_()
        places = pad(keys[members].mean(0), (0, 0, 0, len(self.centres) - count))
        return gain * places, -(gain * places @ usual) - places.square().sum(1) / 2


def _even_clusters(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """k-means with clusters of equal size, by Sinkhorn's scaling (Cuturi 2013).

    Gives the members (N // K, K) of each cluster, and the cluster (N,) that suits each point best.
    """
    centres = points[:count]
    temperature = 0.04 * points.var(0, correction=0).sum() + 1e-9
    for _ in range(12):
        logits = -torch.cdist(points, centres).square() / temperature
        for _ in range(20):
            logits = logits.log_softmax(0).log_softmax(1)
        centres = logits.softmax(0).T @ points
    return logits.topk(len(points) // count, 0).indices, logits.argmax(1)
