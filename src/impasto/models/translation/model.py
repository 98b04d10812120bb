"""Trained translators: from a picture of domain A to one of B, and perhaps back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from impasto.core.errors import NotFinite, UserError
from impasto.core.measurements import Values
from impasto.core.model import Model, Pictures, evaluating
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.values import normalized, restored
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.data.pixels.arguments import as_batch
from impasto.inference import transparency
from impasto.inference.tiling import Network, Tiler, Track
from impasto.io.reading.headers import Header
from impasto.models.translation import TranslationFamily
from impasto.models.translation.detail import with_detail
from impasto.models.translation.networks.blocks import OutputLayer
from impasto.models.translation.resizing import as_channels
from impasto.models.translation.slices import neighbourhood
from impasto.nn.resampling import resized

_SURELY_FITS = 256**2
_USUAL_STRIDE = 32
_MOST_STRENGTH = 2


class Ends(NamedTuple):
    """The two domains of a translation, each "a" or "b"."""

    source: str
    target: str


class Scale(NamedTuple):
    """A caller's choice of how a network is applied to a picture. See `Translator`."""

    resize: bool = False
    native: bool = False
    tile: int | None = None
    track: Track = iter
    strength: float = 1.0


def stride_of(network: nn.Module) -> int:
    """The pixels by which a network's tiles may move. A user's own class need not say."""
    return getattr(network, "stride", _USUAL_STRIDE)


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

    def ends(self, reverse: bool) -> Ends:
        if reverse and not self.is_two_way:
            raise UserError(
                "This model translates only from A to B. For the other way, train one with "
                "data.reverse=true; cyclegan, ugatit and munit learn both."
            )
        return Ends("b", "a") if reverse else Ends("a", "b")

    @property
    def is_tied_to_size(self) -> bool:
        """Whether a network says that it takes only the size of training."""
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

    def apply_network(self, network: Network, images: Pictures, ends: Ends, scale: Scale) -> Tensor:
        """Pass a caller's pictures through a network that works in [-1, 1].

        They go one by one, so that a result does not depend on its company, even by rounding.
        """
        scale = self._settled(scale)
        batch = self._as_batch(images, ends.source)
        if self.domains.neighbours:
            options: Any = scale._asdict()
            return torch.cat(list(self.translate_slices(batch.split(1), None, **options)))
        with self.inferring():
            first = self._translate_one(batch[:1], network, ends, scale)
            if len(batch) == 1:  # a large picture must not be copied
                return first.contiguous()
            results = first.new_empty(len(batch), *first.shape[1:])
            results[:1] = first
            for number in range(1, len(batch)):
                results[number] = self._translate_one(batch[number, None], network, ends, scale)[0]
        return results

    def translate_slices(
        self, slices: Sequence[Tensor], header: Header | None, **options: Any
    ) -> Iterator[Tensor]:
        """The result for each slice (1, C, H, W) of a file in turn. Only a few are read at a time.

        `options` are those of `translate`.
        """
        if not self.domains.neighbours:
            return (self.translate(slices[number], **options) for number in range(len(slices)))
        around = neighbourhood(self.spec, len(slices), header)
        read = (torch.cat([slices[n] for n in around(number)]) for number in range(len(slices)))
        return (self.translate_among(part, **options) for part in read)

    def translate_among(self, slices: Tensor, *, reverse: bool = False, **options: Any) -> Tensor:
        """The result (1, C', H, W) for the first of `slices`. The others are its neighbours."""
        source, target = map(self.spec.values_of, self.ends(reverse))
        scale = self._settled(Scale(**options))
        seen = normalized(slices.to("cpu", torch.float32), source).flatten(0, 1)[None]
        with self.inferring():
            result = self._forward(seen, self.a_to_b, scale)
        if not result.sum().isfinite():
            raise NotFinite()
        return restored(result, target)

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """Run in eval mode, without gradients. Weights that are not finite are refused."""
        sums = torch.stack([weight.detach().sum() for weight in self.parameters()])
        if not sums.isfinite().all():
            raise NotFinite()
        with torch.no_grad(), evaluating(self):
            yield

    def _settled(self, scale: Scale) -> Scale:
        """Refuse options that contradict each other, and decide whether to `resize`."""
        resize, native, tile, _, strength = scale
        if not 0 <= strength <= _MOST_STRENGTH:
            raise UserError(
                f"A strength of {strength} is not possible. Give from 0, which changes nothing, "
                f"to {_MOST_STRENGTH}."
            )
        if strength != 1 and self.spec.is_measured:
            raise UserError("Measured values are not blended with their input. Leave strength out.")
        if tile is not None and (tile < 1 or resize or self.is_tied_to_size):
            raise UserError(
                f"A tile of {tile} pixels is not possible. Give 1 or more, and only where the "
                "picture is not resized."
            )
        if resize and native:
            raise UserError("--resize and --native contradict each other. Give only one.")
        if resize and (self.domains.patches or self.domains.factor > 1):
            raise UserError(
                "This model has learned at the pictures' own resolution. Leave --resize out."
            )
        if native and self.is_tied_to_size:
            raise UserError("This network takes only the size of its training. Leave --native out.")
        if self.is_tied_to_size or (self.domains.shrunk and not native and tile is None):
            return scale._replace(resize=True)
        return scale

    def _translate_one(self, image: Tensor, network: Network, ends: Ends, scale: Scale) -> Tensor:
        """The result for one picture (1, C, H, W). Alpha goes around a network that reads none."""
        image = image.to("cpu", torch.float32)
        channels = self.spec.shape_of(ends.source)[0]
        if image.shape[1] == channels:
            return self._at_scale(image, network, ends, scale)

        colours, alpha = image[:, :3], image[:, 3:]
        if self._fills_in_sketches and transparency.is_line_drawing(colours, alpha):
            colours = transparency.flattened(colours, alpha, self.spec.background)
            alpha = torch.ones(1, 1, 1, 1)
        seen = transparency.filled(as_channels(colours, channels), alpha)
        result = self._at_scale(seen, network, ends, scale)
        alpha = resized(alpha, result.shape[2:]).clamp(0, 1)
        if result.shape[1] == 4 and self.domains.input is None:  # the model has learned an outline
            alpha *= result[:, 3:]
        return torch.cat([result[:, :3].expand(-1, 3, -1, -1), alpha], 1)

    @property
    def _fills_in_sketches(self) -> bool:
        domains = self.domains
        is_drawn = domains.input in (None, "edges") and self.spec.kind != "noisy"
        return domains.in_pairs and is_drawn and domains.factor == 1

    def _at_scale(self, image: Tensor, network: Network, ends: Ends, scale: Scale) -> Tensor:
        """Resize a picture for the network, and bring its result to full size and to its units."""
        source_values, target_values = map(self.spec.values_of, ends)
        height, width = (side * self.domains.factor for side in image.shape[2:])
        seen_size = self.training_size(height, width) if scale.resize else (height, width)
        full = normalized(image, source_values) if source_values else image.mul(2).sub_(1)
        if scale.resize and self._is_rgba(ends.source):
            seen = 2 * transparency.resized_rgba(image, seen_size) - 1
        else:
            seen = resized(full, seen_size)

        result = self._forward(seen, network, scale)
        if not result.sum().isfinite():
            raise NotFinite()

        if seen_size != (height, width):
            result = self._visible(result, ends.target)
        if seen_size[0] < height or seen_size[1] < width:
            seen, full = self._visible(seen, ends.source), self._visible(full, ends.source)
            result = with_detail(result, seen, full, is_related=self.keeps_detail)
        result = resized(result, (height, width))
        if scale.strength != 1:
            untouched = as_channels(resized(full, (height, width)), result.shape[1])
            result = untouched.lerp(result, scale.strength)
        if target_values:
            return restored(result, target_values)
        return result.add_(1).div_(2).clamp_(0, 1)

    def _is_rgba(self, domain: str) -> bool:
        return self.spec.shape_of(domain)[0] == 4 and self.spec.values_of(domain) is None

    def _visible(self, x: Tensor, domain: str) -> Tensor:
        """A picture in [-1, 1] without the colours that its alpha hides, which would seep out."""
        if not self._is_rgba(domain):
            return x
        return transparency.without_hidden_colours((x + 1) / 2).mul_(2).sub_(1)

    def _suit_range(self, network: nn.Module, domain: str) -> None:
        """Let a network draw beyond [-1, 1] if the rare values of its `domain` lie there."""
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

    def _forward(self, x: Tensor, network: Network, scale: Scale) -> Tensor:
        """Run the network on one picture, in tiles if it is too large for one pass."""
        pixels = x[0, 0].numel()
        if not self.is_tied_to_size and (scale.tile or pixels > _SURELY_FITS):
            stride = max(map(stride_of, self.children()))
            tiler = Tiler(network, channels=x.shape[1], stride=stride, device=self.device)
            if scale.tile and max(x.shape[2:]) > scale.tile:
                return tiler(x, scale.tile, scale.track, exact=True)
            if not scale.tile and pixels > tiler.most_pixels:
                return tiler(x, track=scale.track)
        return network(x.to(self.device)).cpu()

    def passes_alpha(self, domain: str) -> bool:
        """Whether it takes pictures of this domain as RGBA too, and gives their alpha back."""
        if self.spec.shape_of(domain)[0] == 4:
            return False
        shapes = (self.spec.shape_of(end) for end in "ab")
        values = filter(None, map(self.spec.values_of, "ab"))
        are_pictures = all(v.file.rgb or v.file.format == "png" for v in values)
        return are_pictures and all(shape[0] in (1, 3, 4) for shape in shapes)

    def _as_batch(self, images: Pictures, domain: str) -> Tensor:
        """A caller's pictures with the domain's channels; or as RGBA, if they keep their alpha."""
        channels = self.spec.shape_of(domain)[0]
        values = self.spec.values_of(domain)
        parts = images if isinstance(images, list | tuple) else [images]
        tensors = [part for part in parts if isinstance(part, Tensor)]
        if self.passes_alpha(domain):
            if tensors and tensors[0].shape[-3:-2] == (4,):
                return as_batch(images, self.spec, 4, values, fitted=False)
            if not tensors and values is None:
                rgba = as_batch(images, self.spec, 4, None, fitted=False)
                return rgba if rgba[:, 3].min() < 1 else as_channels(rgba, channels)
        return as_batch(images, self.spec, channels, values, fitted=False)


class Translator(Translating):
    """A one-way translator. Its network `a_to_b` takes and gives batches in [-1, 1]."""

    class Config(Settings):
        network: Annotated[Choice, one_of("translation network")] = default("resnet")
        """retoucher, attentive, resnet, unet, restorer, denoiser, ugatit, or your own class."""

    is_two_way = False

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.a_to_b = self._network("a", "b")

    def _network(self, source: str, target: str) -> nn.Module:
        shape_of = self.spec.shape_of
        channels, *size = shape_of(source)
        shape = channels * (2 * self.domains.neighbours + 1), *size
        network = self.config.network.build(shape=shape, channels=shape_of(target)[0])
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
        strength: float = 1.0,
        track: Track = iter,
    ) -> Tensor:
        """Images (N, C, H, W) of any size, in [0, 1] -> images of that size, on the CPU.

        A model that enlarges gives larger ones. Measured values may lie beyond [0, 1].
        Transparent pictures give RGBA, with their own alpha. `resize` works at the scale of
        training, and carries the change to the full picture. A model that has seen its pictures
        shrunk does so unless `native` is set. A large picture goes in tiles: of `tile` pixels, or
        of what the memory allows. `track` is handed their list. `strength` scales the change: 0
        gives the input back, and up to 2 exaggerates. A model that reads neighbouring slices takes
        the N images as one stack.
        """
        ends = self.ends(reverse)
        network = self.b_to_a if reverse else self.a_to_b
        scale = Scale(resize, native, tile, track, strength)
        return self.apply_network(network, images, ends, scale)


class TwoWayTranslator(Translator):
    """A translator with a second network of the same kind, `b_to_a`, for the way back."""

    class Config(Translator.Config):
        pass

    is_two_way = True

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.b_to_a = self._network("b", "a")
