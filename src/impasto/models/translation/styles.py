"""The multimodal translator of MUNIT, which has a result for each style."""

from functools import partial
from typing import Annotated

from torch import Tensor, nn

from impasto.core.errors import UserError
from impasto.core.model import Pictures
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.values import normalized
from impasto.data.pairs.spec import PairSpec
from impasto.data.pixels.arguments import as_batch
from impasto.inference.tiling import Track
from impasto.models.translation.model import Scale, Translating
from impasto.nn.limits import Width
from impasto.nn.resampling import resized


class StyleTranslator(Translating):
    """An autoencoder for each domain. One's content is decoded by the other, in a style."""

    class Config(Settings):
        network: Annotated[Choice, one_of("style autoencoder")] = default("munit")
        """styled, munit, or your own class."""
        style_width: Width = 8
        """Width of the style code."""

    is_two_way = True
    has_styles = True
    config: Config

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.a, self.b = self._network("a"), self._network("b")

    def _network(self, domain: str) -> nn.Module:
        channels = self.spec.shape_of(domain)[0]
        network = self.config.network.build(channels=channels, style_width=self.config.style_width)
        self._suit_range(network, domain)
        return network

    def draw(self, images: Tensor, styles: Tensor, *, reverse: bool = False) -> Tensor:
        """Images (B, C, H, W) in [-1, 1], each in its style (B, D), or all in one (1, D)."""
        source, target = (getattr(self, end) for end in self.ends(reverse))
        drawn = target.decoder(source.content(images), styles.expand(images.shape[0], -1))
        return drawn[:, :, : images.shape[2], : images.shape[3]]

    def random_style(self, seed: int) -> Tensor:
        """A standard normal style code (1, D)."""
        noise = Noise(seed, "style", rows=range(1), total=1, device=self.device, portable=True)
        return noise.normal(self.config.style_width)

    def translate(
        self,
        images: Pictures,
        *,
        reverse: bool = False,
        style: Pictures | None = None,
        seed: int | None = None,
        resize: bool = False,
        tile: int | None = None,
        native: bool = False,
        strength: float = 1.0,
        track: Track = iter,
    ) -> Tensor:
        """Translate images (N, C, H, W) in [0, 1], all in one style.

        The style is that of `style`, a picture from the domain to draw; or else a random one, which
        `seed` decides. The other options are described at `Translator.translate`.
        """
        ends = self.ends(reverse)
        if style is not None and seed is not None:
            raise UserError("A style comes from a picture or from a seed. Leave one of them out.")
        code = self.random_style(seed or 0) if style is None else self._style_of(style, ends.target)
        network = partial(self.draw, styles=code, reverse=reverse)
        scale = Scale(resize, native, tile, track, strength)
        return self.apply_network(network, images, ends, scale)

    def _style_of(self, style: Pictures, domain: str) -> Tensor:
        values = self.spec.values_of(domain)
        picture = as_batch(style, self.spec, self.spec.shape_of(domain)[0], values, fitted=False)
        if len(picture) != 1:
            raise UserError(f"A style comes from one picture, not {len(picture)}. Give one.")
        small = resized(picture.cpu().float(), self.training_size(*picture.shape[2:]))
        with self.inferring():
            return getattr(self, domain).style(normalized(small.to(self.device), values))
