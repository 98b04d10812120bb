"""What discrete tokenizers and continuous autoencoders share, and the contract of the latter."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from impasto.core import catalog
from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Model, Pictures, evaluating
from impasto.core.notices import notice
from impasto.core.settings import validate
from impasto.core.specs import DataSpec, Grid, TokenizerSpec, grid_sizes
from impasto.core.values import unstretched
from impasto.inference.tiling import Network, Tiler
from impasto.nn.blocks import pad_to_multiple
from impasto.storage.atomic import digest

_SURELY_FITS = 512**2
# Of the largest tensor of a tile. It leaves room for a 48-megapixel picture and its result in 2 GB.
_TILE_BYTES = 2**24


class Coder(Model):
    """Images to coarser grids and back: whatever `tokenizer=` can name.

    It runs a subclass's networks on a user's pictures of any size, in bounded batches or in tiles.
    """

    levels: tuple[Grid, ...]
    """Finest first."""

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def codes_of(self, images: Tensor) -> list[Tensor]:
        """Padded images in [-1, 1], on the model's device -> each level's tokens or latents."""
        raise NotImplementedError

    def padded(self, images: Tensor) -> Tensor:
        """The last row and column repeated, up to whole tokens of the coarsest level."""
        return pad_to_multiple(images, self.levels[-1].stride, "replicate")

    def reconstruct(self, images: Pictures) -> Tensor:
        """Images (N, C, H, W) in [0, 1], through their codes and back to their own size."""
        images = self.pictures(images)
        codes = self.stretched().encode(images)
        return self.decode(codes, size=(images.shape[2], images.shape[3]))

    def map_images(self, network: Network, images: Pictures) -> Tensor:
        """Run `network`, from padded images in [-1, 1] to the finest grid, on a user's images."""
        images = self.pictures(images)
        stride = self.levels[0].stride
        rows, columns = grid_sizes(self.levels, *images.shape[2:])[0]

        def from_unit_range(part: Tensor) -> Tensor:
            return network(self.padded((2 * part - 1).to(self.dtype))).float()

        return self._map(from_unit_range, images, (1, stride), (rows * stride, columns * stride))

    def map_grids(
        self, network: Network, grids: Tensor, size: tuple[int, int] | None, *, clip: bool
    ) -> Tensor:
        """Run `network`, from the finest grid to images, and give those in [0, 1] at `size`."""
        stride = self.levels[0].stride
        height, width = size or (side * stride for side in grids.shape[2:])
        if grid_sizes(self.levels, height, width)[0] != grids.shape[2:]:
            raise UserError(
                f"An image of {height}x{width} pixels does not have {tuple(grids.shape[2:])} "
                "tokens. Give the size of the images that were encoded, or none."
            )
        images = self._map(lambda x: network(x).float(), grids, (stride, 1), (height, width))
        images.add_(1).div_(2)
        if clip:
            images.clamp_(0, 1)
        return unstretched(images, self.spec.values)

    def _map(
        self, network: Network, inputs: Tensor, cells: tuple[int, int], size: tuple[int, int]
    ) -> Tensor:
        """Run `network` in batches or in tiles, to the CPU. `cells` and `size` are as `Tiler`'s."""
        rows, columns = (side // cells[1] for side in size)
        pixels = min(math.prod(size), inputs[0, 0].numel() * cells[0] ** 2)  # without padding
        with self.inferring():
            tiler = self._tiler(network, inputs.shape[1], cells, pixels)
            if tiler is not None:
                parts = [tiler(x, exact=True, size=size) for x in inputs.cpu().split(1)]
            else:
                split = inputs.split(self.at_once(pixels))
                batches = (x.to(self.device, torch.float32) for x in split)
                parts = [network(x)[:, :, :rows, :columns].cpu() for x in batches]
        if len(parts) == 1:  # a large picture must not be copied
            return parts[0].contiguous()
        return torch.cat(parts).contiguous()

    def _tiler(
        self, network: Network, channels: int, cells: tuple[int, int], pixels: int
    ) -> Tiler | None:
        """A tiler for pictures of so many pixels. None if they fit into one pass, or have to."""
        if pixels <= _SURELY_FITS:
            return None
        tiler = Tiler(
            network,
            channels=channels,
            stride=self.levels[-1].stride,
            device=self.device,
            cells=cells,
            most_bytes=_TILE_BYTES,
        )
        tiler.most_pixels = max(tiler.most_pixels, _SURELY_FITS)  # or halos would be most of it
        if pixels <= tiler.most_pixels:
            return None
        if tiler.halo is None:
            notice(
                "This tokenizer sees too far to work in tiles, so a large picture takes much "
                "memory. --resize would shrink it first."
            )
            return None
        return tiler

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """Run `frozen`. Tokens would hide a NaN, so refuse such weights."""
        tensors = [t for t in (*self.parameters(), *self.buffers()) if t.is_floating_point()]
        if not torch.stack([t.detach().sum() for t in tensors]).isfinite().all():
            raise NotFinite(
                "This tokenizer's weights are not finite (NaN), so it is unusable. "
                "Use an earlier model, such as RUN/best, or train with a lower learning rate."
            )
        with self.frozen():
            yield

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Run in eval mode, without gradients, and out of any autocast, which changes tokens."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False), evaluating(self):
            yield

    def identity(self) -> str:
        """A hash of the weights. Tokens, and what is trained on them, belong to it."""
        return digest(self.state_dict(), {})

    def described(self) -> TokenizerSpec:
        return TokenizerSpec(
            type=catalog.name_of("model", type(self)),
            config=self.config.model_dump(mode="json"),
            data=self.spec,
            levels=self.levels,
            identity=self.identity(),
        )


class ContinuousCoder(Coder):
    """Images to one grid of real numbers and back.

    A family implements the first two methods, which work on the model's device and in [-1, 1].
    """

    def to_latents(self, images: Tensor) -> Tensor:
        """Padded images (B, C, H, W) -> (B, D, h, w)."""
        raise NotImplementedError

    def from_latents(self, latents: Tensor) -> Tensor:
        """(B, D, h, w) -> padded images."""
        raise NotImplementedError

    def codes_of(self, images: Tensor) -> list[Tensor]:
        return [self.to_latents(images)]

    def encode(self, images: Pictures) -> Tensor:
        """Images (N, C, H, W) of any size, in [0, 1] -> latents (N, D, h, w)."""
        latents = self.map_images(self.to_latents, images)
        if not latents.isfinite().all():
            raise NotFinite()
        return latents

    def decode(
        self, latents: Tensor, *, size: tuple[int, int] | None = None, clip: bool = True
    ) -> Tensor:
        """Latents -> images (N, C, H, W) in [0, 1], cropped to `size`, as (height, width)."""
        width = self.levels[0].width
        is_batch = isinstance(latents, Tensor) and latents.ndim == 4 and latents.numel()
        if not (is_batch and latents.shape[1] == width and latents.is_floating_point()):
            raise UserError(f"Give latents as floats (N, {width}, h, w), as `encode` makes them.")
        return self.map_grids(
            lambda x: self.from_latents(x.to(self.dtype)), latents, size, clip=clip
        )


def build_coder(spec: DataSpec) -> Coder:
    """The frozen coder of a model that is built on one. Its weights are loaded afterwards."""
    assert spec.tokenizer is not None
    cls = catalog.find("model", spec.tokenizer.type)
    coder: Coder = cls(validate(cls.Config, spec.tokenizer.config), spec.tokenizer.data)
    return coder.eval().requires_grad_(False)
