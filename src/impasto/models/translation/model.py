"""Trained translators: from a picture of domain A to one of B, and perhaps back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from impasto.core.errors import NotFinite, UserError
from impasto.core.measurements import Values
from impasto.core.model import Model, Pictures, evaluating
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.values import normalized, restored
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.data.pixels.arguments import as_batch
from impasto.inference.tiling import Network, Tiler, Track
from impasto.models.translation import TranslationFamily, alpha
from impasto.models.translation.detail import with_detail
from impasto.models.translation.networks.blocks import OutputLayer
from impasto.models.translation.resizing import as_channels
from impasto.nn.resampling import resized

_SURELY_FITS = 256**2
_USUAL_STRIDE = 32


class Translating(Model):
    """Base class of translators: it checks input and output, and tiles large pictures."""

    family = TranslationFamily()
    spec: PairSpec
    is_two_way: ClassVar[bool]
    has_styles: ClassVar[bool] = False
    is_uncertain: ClassVar[bool] = False
    """Its results for several seeds are all plausible, so their mean and spread say something."""

    def __init__(self, config: Settings, spec: PairSpec) -> None:
        if not isinstance(spec, PairSpec):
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
    def keeps_detail(self) -> bool:
        """Whether its method ties each result to the fine structure of the input."""
        return not self.domains.in_pairs or self.domains.input == "grey"

    @property
    def domains(self) -> Domains:
        return self.spec.domains

    @property
    def enlargement(self) -> int:
        """How many times the side of its input a result has."""
        return self.domains.factor

    @property
    def result_values(self) -> Values | None:
        """The measured values of domain B. None for ordinary pictures."""
        return self.spec.values_of("b")

    def apply_network(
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
        """Pass `images`, as `reading` gives them, through a network that works in [-1, 1].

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
        source, target = self.ends(reverse)
        channels = self.spec.shape_of(source)[0]
        results = None
        for number, image in enumerate(images.split(1)):
            image, mask = self._without_alpha(image.to("cpu", torch.float32), channels)
            result = self._translated(image, network, (source, target), resize, tile, track)
            if images.shape[1] != channels:
                result = alpha.with_alpha(result, mask, replaces=self.domains.input is not None)
            if len(images) == 1:
                return result.contiguous()
            if results is None:
                results = result.new_empty(len(images), *result.shape[1:])
            results[number] = result[0]
        assert results is not None
        return results

    def _without_alpha(self, image: Tensor, channels: int) -> tuple[Tensor, Tensor]:
        """What a network of so many `channels` reads of a picture, and the alpha of its result."""
        opaque = torch.ones(1, 1, 1, 1)
        if image.shape[1] == channels:
            return image, opaque
        colours, mask = image[:, :3], image[:, 3:]
        fills_in = self.domains.in_pairs and self.domains.input in (None, "edges")
        if fills_in and self.domains.factor == 1 and alpha.is_line_drawing(colours, mask):
            colours, mask = alpha.flattened(colours, mask, self.spec.background), opaque
        return alpha.filled(as_channels(colours, channels), mask), mask

    def _translated(
        self,
        image: Tensor,
        network: Network,
        ends: tuple[str, str],
        resize: bool,
        tile: int | None,
        track: Track,
    ) -> Tensor:
        """The result for one picture (1, C, H, W), in the units of the target domain."""
        source_values, target_values = map(self.spec.values_of, ends)
        height, width = size = tuple(side * self.domains.factor for side in image.shape[2:])
        full = normalized(image, source_values) if source_values else image.mul(2).sub_(1)
        x = resized(full, self.training_size(height, width) if resize else size)
        result = self._forward(x, network, tile, track)
        if not result.sum().isfinite():
            raise NotFinite()
        if x.shape[2] < height or x.shape[3] < width:
            result = with_detail(result, x, full, is_related=self.keeps_detail)
        result = resized(result, size)
        if target_values:
            return restored(result, target_values)
        return result.add_(1).div_(2).clamp_(0, 1)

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

    def passes_alpha(self, domain: str) -> bool:
        """Whether it takes pictures of this domain as RGBA too, and gives their alpha back."""
        if self.spec.shape_of(domain)[0] == 4:
            return False
        shapes = (self.spec.shape_of(end) for end in "ab")
        values = filter(None, map(self.spec.values_of, "ab"))
        are_pictures = all(v.file.rgb or v.file.format == "png" for v in values)
        return are_pictures and all(shape[0] in (1, 3, 4) for shape in shapes)

    def _as_batch(self, images: Pictures, domain: str, *, keeps_alpha: bool) -> Tensor:
        """With the domain's channels; or as RGBA, if any is transparent and it `keeps_alpha`."""
        channels, values = self.spec.shape_of(domain)[0], self.spec.values_of(domain)
        parts = images if isinstance(images, list | tuple) else [images]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if keeps_alpha and tensors and tensors[0].shape[-3:-2] == (4,):
            return as_batch(images, self.spec, 4, values, fitted=False)
        if not keeps_alpha or tensors or values:
            return as_batch(images, self.spec, channels, values, fitted=False)
        batch = as_batch(images, self.spec, 4, None, fitted=False)
        return batch if batch[:, 3].min() < 1 else as_channels(batch, channels)

    @contextmanager
    def reading(self, images: Pictures, domain: str, *, is_input: bool = True) -> Iterator[Tensor]:
        """Gives the pictures as a batch, with the model ready. An input keeps its alpha."""
        batch = self._as_batch(images, domain, keeps_alpha=is_input and self.passes_alpha(domain))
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

    def __init__(self, config: Config, spec: PairSpec) -> None:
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
        Transparent pictures give RGBA, with their own alpha. `resize` works at the scale of
        training, and carries the change to the full picture. A model that has seen its pictures
        shrunk does so unless `native` is set. A large picture goes in tiles: of `tile` pixels, or
        of what the memory allows. `track` is handed their list.
        """
        source, target = self.ends(reverse)
        network = getattr(self, f"{source}_to_{target}")
        with self.reading(images, source) as batch:
            return self.apply_network(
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

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.b_to_a = self._network("b", "a")
