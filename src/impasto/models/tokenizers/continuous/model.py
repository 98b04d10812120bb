"""A continuous autoencoder."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec, Grid
from impasto.inference.coder import ContinuousCoder
from impasto.models.tokenizers import TokenizerFamily
from impasto.models.tokenizers.autoencoders import Rate
from impasto.nn.convolutions import PointConv
from impasto.nn.limits import Width


class ContinuousAutoencoder(ContinuousCoder):
    """Each latent vector has a mean square of 1.

    With the noise that training adds, that bounds what a vector can carry, as the KL term of a
    variational autoencoder does, but with no weight to tune.
    """

    class Config(Settings):
        network: Annotated[Choice, one_of("autoencoder")] = default("smooth")
        """smooth, compact, or your own class."""
        rate: Rate = 8
        """Pixels from one latent vector to the next."""
        latent_width: Annotated[Width, Field(ge=2)] = 8
        """Numbers in each latent vector."""

    family = TokenizerFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        network = config.network.build()
        self.levels = (Grid(stride=config.rate, codes=0, width=config.latent_width),)
        self.encoder: nn.Module = network.encoder(spec.channels, config.rate)
        self.bottleneck = PointConv(network.width, config.latent_width)
        self.decoder: nn.Module = network.decoder(config.latent_width, spec.channels, config.rate)

    def to_latents(self, images: Tensor) -> Tensor:
        vectors = self.bottleneck(self.encoder(images)).to(images.dtype)
        return normalize(vectors, dim=1, eps=1e-4) * self.config.latent_width**0.5

    def from_latents(self, latents: Tensor) -> Tensor:
        return self.decoder(latents).to(latents.dtype)
