"""Trained translators: from a picture of domain A to one of B, and perhaps back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Model, Pictures, evaluating
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec, Domains
from impasto.core.values import normalized, restored
from impasto.data.pixels.given import as_batch
from impasto.models.translation import TranslationFamily
from impasto.models.translation.networks.blocks import OutputLayer
from impasto.nn.resampling import resized
from impasto.nn.tiling import Network, Tiler, Track

_SURELY_FITS = 256**2
_USUAL_STRIDE = 32


class Translating(Model):
    """Base class of translators: it checks input and output, and tiles large pictures."""

    family = TranslationFamily()
    is_two_way: ClassVar[bool]
    has_styles: ClassVar[bool] = False
    is_uncertain: ClassVar[bool] = False
    """Its results for several seeds are all plausible, so their mean and spread say something."""

    def __init__(self, config: Settings, spec: DataSpec) -> None:
        if spec.domains is None:
            raise UserError("A translator needs two domains. Derive its recipe from Translation.")
        super().__init__(config, spec)

    def ends(self, reverse: bool) -> tuple[str, str]:
        """The source domain and the target domain."""
        if reverse and not self.is_two_way:
            raise UserError(
                "This model translates only from A to B. For the other way, train one with "
                "data.reverse=true; cyclegan, ugatit and munit learn both."
            )
        return ("b", "a") if reverse else ("a", "b")

    @property
    def is_tied_to_size(self) -> bool:
        return any(getattr(part, "is_tied_to_size", False) for part in self.children())

    @property
    def is_random(self) -> bool:
        return self.has_styles or self.is_uncertain

    @property
    def domains(self) -> Domains:
        assert self.spec.domains is not None
        return self.spec.domains

    def redrawn(
        self,
        images: Tensor,
        network: Network,
        *,
        resize: bool,
        tile: int | None,
        track: Track,
        native: bool = False,
        reverse: bool = False,
    ) -> Tensor:
        """`images` in [0, 1] through `network`, which works in [-1, 1].

        They go one by one, so that a result does not depend on its company, even by rounding.
        """
        if tile is not None and (tile < 1 or resize or self.is_tied_to_size):
            raise UserError(
                f"A tile of {tile} pixels is not possible. Give 1 or more, and only where the "
                "picture is not resized."
            )
        if resize and (native or self.domains.patches or self.domains.factor > 1):
            why = "Give only one." if native else "This model has learned at that. Leave it out."
            raise UserError(f"--resize does not go with the pictures' own resolution. {why}")
        resize |= self.is_tied_to_size or (self.domains.shrunk and not (native or tile))
        given, wanted = map(self.spec.values_of, self.ends(reverse))
        height, width = size = tuple(side * self.domains.factor for side in images.shape[2:])
        results = None
        for number, image in enumerate(images.split(1)):
            image = image.to("cpu", torch.float32)
            whole = normalized(image, given) if given else image.mul(2).sub_(1)
            x = resized(whole, self.training_size(height, width) if resize else size)
            if not (drawn := self._forward(x, network, tile, track)).sum().isfinite():
                raise NotFinite()
            drawn = resized(drawn, size)
            if resize and self.domains.input == "grey":  # its detail is the input's own
                drawn[:, :3] += whole - resized(x, size)
            drawn = restored(drawn, wanted) if wanted else drawn.add_(1).div_(2).clamp_(0, 1)
            if len(images) == 1:
                return drawn.contiguous()
            results = drawn.new_empty(len(images), *drawn.shape[1:]) if results is None else results
            results[number] = drawn[0]
        assert results is not None
        return results

    def _suit_range(self, network: nn.Module, domain: str) -> None:
        """On a linear scale, the rare values of the `domain` that it draws lie beyond [-1, 1]."""
        values = self.spec.values_of(domain)
        for layer in network.modules():
            if isinstance(layer, OutputLayer):
                layer.is_bounded = values is None or values.bounded

    def training_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which training would have seen a picture, before cropping it."""
        if self.is_tied_to_size:
            return self.spec.height, self.spec.width
        if self.domains.patches:
            return height, width
        rows, columns = (side + self.domains.margin for side in self.spec.shape[1:])
        if self.domains.fit == "stretch":
            return rows, columns
        scale = max(rows / height, columns / width)
        return round(height * scale), round(width * scale)

    def _forward(self, x: Tensor, network: Network, tile: int | None, track: Track) -> Tensor:
        pixels = x[0, 0].numel()
        if not self.is_tied_to_size and (tile or pixels > _SURELY_FITS):
            stride = max(getattr(part, "stride", _USUAL_STRIDE) for part in self.children())
            tiler = Tiler(network, channels=x.shape[1], stride=stride, device=self.device)
            if (max(x.shape[2:]) > tile) if tile else (pixels > tiler.most_pixels):
                return tiler(x, tile, track, exact=tile is not None)
        return network(x.to(self.device)).cpu()

    @contextmanager
    def reading(self, images: Pictures, domain: str) -> Iterator[Tensor]:
        channels, values = self.spec.shape_of(domain)[0], self.spec.values_of(domain)
        batch = as_batch(images, self.spec, channels, values, fitted=False)
        weights = torch.stack([weight.detach().sum() for weight in self.parameters()])
        if not weights.isfinite().all():
            raise NotFinite()
        with torch.no_grad(), evaluating(self):
            yield batch


class Translator(Translating):
    """A one-way translator. Its network `a_to_b` takes and gives batches in [-1, 1]."""

    class Config(Settings):
        network: Annotated[Choice, one_of("translation network")] = default("resnet")
        """resnet, unet, restorer, ugatit, or your own class."""

    is_two_way = False

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.a_to_b = self._network("a", "b")

    def _network(self, source: str, target: str) -> nn.Module:
        shape_of = self.spec.shape_of
        network = self.config.network.build(shape=shape_of(source), channels=shape_of(target)[0])
        self._suit_range(network, target)
        if self.domains.patches and getattr(network, "is_tied_to_size", False):
            raise UserError(
                "This network works only on whole pictures of one size. Set data.patch=none, or "
                "model.network.light=true."
            )
        return network

    def translate(
        self,
        images: Pictures,
        *,
        reverse: bool = False,
        resize: bool = False,
        tile: int | None = None,
        native: bool = False,
        track: Track = iter,
    ) -> Tensor:
        """Images (N, C, H, W) of any size, in [0, 1] -> images of that size, on the CPU.

        A model that enlarges gives larger ones. Measured values may lie beyond [0, 1].
        `resize` works at the scale of training, and scales the result back. A model that has seen
        its pictures shrunk does so unless told `native`. A large picture goes in tiles: of `tile`
        pixels, or of what the memory allows. `track` is handed their list.
        """
        source, target = self.ends(reverse)
        network = getattr(self, f"{source}_to_{target}")
        with self.reading(images, source) as batch:
            return self.redrawn(
                batch,
                network,
                resize=resize,
                tile=tile,
                track=track,
                native=native,
                reverse=reverse,
            )


class TwoWayTranslator(Translator):
    """A translator with a second network of the same kind, `b_to_a`, for the way back."""

    class Config(Translator.Config):
        pass

    is_two_way = True

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.b_to_a = self._network("b", "a")
