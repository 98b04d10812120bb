"""Anchoring: in training, the noise describes a real picture, whose layout the generator must draw.

A critic alone is content with a few good pictures, and at a small batch the generator settles on
them. An anchored one has to reach every training picture. The description is a few dozen whitened
principal components, so it is distributed much like the noise that sampling draws.
"""

from collections.abc import Iterable
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import one_hot

from impasto.core.errors import UserError
from impasto.core.phases import Batch
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec
from impasto.nn.components import decorrelating, whitening
from impasto.nn.critic import Views, feature_distance

# What is left of the condition in a description teaches the generator to ignore the condition. So
# a class's mean is taken out whole. A sentence has too many numbers to fit without a penalty.
_RIDGE_FOR_CLASSES, _RIDGE_FOR_TEXT = 1e-3, 0.5
# Faint beside the class, or an adversary would learn each picture by its description.
_GAIN_WHEN_TOLD = 0.3

_Share = Annotated[float, Field(ge=0, le=1)]


class Anchor(nn.Module):
    """Describes pictures by a few numbers, leaving out what their class or caption tells.

    It works on descriptors: `layout` numbers that say what is where, such as a thumbnail's pixels,
    and then `look` numbers, which are the critic's features averaged over the picture.
    """

    class Config(Settings):
        layout_weight: NonNegativeFloat = 3.0
        """Weight of the error between the two pictures' thumbnails, or sketches."""
        look_weight: NonNegativeFloat = 0.5
        """Weight of the distance between their features, each averaged over the picture."""
        final: _Share = 0.4
        """Share of the batch that is still anchored at the end of the run."""
        layout: PositiveInt = 24
        """Numbers of the noise that describe the thumbnail, or the sketch."""
        look: NonNegativeInt = 32
        """Numbers of the noise that describe the critic's features, averaged over the picture."""
        noise: _Share = 0.25
        """Share of their variance that stays noise, so that no picture can be drawn exactly."""

        @property
        def width(self) -> int:
            return self.layout + self.look

    basis: Tensor
    explained: Tensor
    offset: Tensor

    def __init__(self, config: Config, spec: DataSpec, layout: int, look: int) -> None:
        super().__init__()
        self.config = config
        self.classes = len(spec.classes)
        self.sizes = [layout, look]
        self.width = config.width
        keys = spec.text.width if spec.text else max(1, self.classes)
        self.register_buffer("basis", torch.zeros(sum(self.sizes), self.width))
        self.register_buffer("explained", torch.zeros(keys, self.width))
        self.register_buffer("offset", torch.zeros(self.width))

    def measure(self, examples: Iterable[tuple[Batch, Tensor]]) -> tuple[Tensor, Tensor]:
        """Find the principal components of training batches, each given with its descriptors.

        Gives the pictures' descriptions (N, `width`), and their classes or captions as numbers.
        """
        pairs = [(descriptors, self.keys(batch)) for batch, descriptors in examples]
        descriptors, keys = (torch.cat(part).cpu().double() for part in zip(*pairs, strict=True))
        centred, centred_keys = descriptors - descriptors.mean(0), keys - keys.mean(0)
        ridge = _RIDGE_FOR_CLASSES if self.classes else _RIDGE_FOR_TEXT
        penalty = ridge * centred_keys.square().sum(1).mean() + 1e-9
        gram = centred_keys.T @ centred_keys + penalty * torch.eye(keys.shape[1])
        regression = torch.linalg.solve(gram, centred_keys.T @ centred)
        residual = centred - centred_keys @ regression

        counts = self.config.layout, self.config.look
        parts = zip(residual.split(self.sizes, 1), counts, strict=True)
        basis = torch.block_diag(*(whitening(part, count) for part, count in parts))
        basis = basis @ decorrelating(residual @ basis)  # the two parts overlap
        explained = regression @ basis
        self.basis.copy_(basis)
        self.explained.copy_(explained)
        self.offset.copy_(descriptors.mean(0) @ basis - keys.mean(0) @ explained)
        return residual @ basis, keys

    def described(self, normal: Tensor, batch: Batch, descriptors: Tensor) -> Tensor:
        """Normal noise (B, D), with its first numbers moved towards each picture's description."""
        with torch.autocast(normal.device.type, enabled=False):
            components = descriptors @ self.basis
            description = components - self.keys(batch) @ self.explained - self.offset
        share = self.config.noise
        mixed = (1 - share) ** 0.5 * description + share**0.5 * normal[:, : self.width]
        return torch.cat([mixed, normal[:, self.width :]], 1)

    def share(self, step: int, total: int | None) -> float:
        """The share of the batch that is anchored at a step. It falls evenly over the run.

        The rest is drawn from plain noise, as samples are, so that the critic also sees what the
        generator makes of the wide gaps between the descriptions.
        """
        progress = min(1.0, step / total) if total else 0.0
        return 1 - (1 - self.config.final) * progress

    def keys(self, batch: Batch) -> Tensor:
        """Each picture's class or caption as numbers (B, D), to regress its description on."""
        images = batch["image"]
        if self.classes:
            return one_hot(batch["label"], self.classes).to(images.dtype)
        return batch["text"]["sentence"] if "text" in batch else images.new_zeros(len(images), 1)


def require_room(description_width: int, noise_width: int) -> None:
    """Refuse descriptions that are wider than the noise of which they are part."""
    if description_width > noise_width:
        raise UserError(
            f"anchor.layout and anchor.look take {description_width} numbers of the noise, but "
            f"model.noise_width is {noise_width}. Raise that, or lower those."
        )


def told(noise: Tensor, width: int, is_anchored: Tensor) -> Tensor:
    """What an adversary is told of the generator's input: its description, or else zeros.

    A spotted leaf must then be answered with spots, not with any leaf (Casanova et al. 2021).
    """
    return _GAIN_WHEN_TOLD * noise[:, :width] * is_anchored


def look_distance(drawn: Views, real: Views) -> Tensor:
    """The distance (B,) between looks. A distance in each place would be answered with a blur."""
    return feature_distance(averaged(drawn), averaged(real))


def averaged(views: Views) -> Views:
    return [view.mean((2, 3), keepdim=True, dtype=torch.float32) for view in views]
