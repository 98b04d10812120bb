"""A continuous autoencoder."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from impasto.core.errors import UserError
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec, Grid
from impasto.inference.coder import ContinuousCoder
from impasto.models.tokenizers import TokenizerFamily
from impasto.models.tokenizers.autoencoders import Rate
from impasto.nn.convolutions import PointConv
from impasto.nn.limits import Width
from impasto.nn.sketcher import CELL, colours_of


class ContinuousAutoencoder(ContinuousCoder):
    """Its latents are a sketch, or else free, with a mean square of 1 in each vector.

    With the noise that training adds, that length bounds what a free vector can carry, as the KL
    term of a variational autoencoder does, but with no weight to tune.
    """

    class Config(Settings):
        network: Annotated[Choice, one_of("autoencoder")] = default("smooth")
        """smooth, compact, or your own class."""
        rate: Rate = 8
        """Pixels from one latent vector to the next."""
        latent_width: Annotated[Width, Field(ge=2)] = 8
        """Numbers in each latent vector."""
        sketch: bool = False
        """Latents are each cell's colour and the critic's features, which diffusion learns far
        sooner. With false they are whatever restores the picture best."""

    family = TokenizerFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        network = config.network.build()
        self.levels = (Grid(stride=config.rate, codes=0, width=config.latent_width),)
        learned = config.latent_width - (spec.channels if config.sketch else 0)
        if learned < 1:
            raise UserError(
                f"A sketch's colours take {spec.channels} numbers of each vector. Raise "
                "model.latent_width above that, or set model.sketch=false."
            )
        self._shrinking = max(1, config.rate // CELL) if config.sketch else 1
        self.encoder: nn.Module = network.encoder(spec.channels, config.rate // self._shrinking)
        self.bottleneck = PointConv(network.width, learned)
        self.decoder: nn.Module = network.decoder(config.latent_width, spec.channels, config.rate)

    def to_latents(self, images: Tensor) -> Tensor:
        seen = avg_pool2d(images, self._shrinking) if self._shrinking > 1 else images
        vectors = self.bottleneck(self.encoder(seen)).to(images.dtype)
        if self.config.sketch:
            return torch.cat([colours_of(images, self.config.rate), vectors], 1)
        return normalize(vectors, dim=1, eps=1e-4) * self.config.latent_width**0.5

    def from_latents(self, latents: Tensor) -> Tensor:
        return self.decoder(latents).to(latents.dtype)
