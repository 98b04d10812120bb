"""A history of generated images for a discriminator to learn from (Shrivastava et al. 2017)."""

import torch
from torch import Tensor, nn

from impasto.core.collectives import summed
from impasto.core.seeds import Noise


class ImagePool(nn.Module):
    """A replay buffer: once it is full, half of the new images change places with stored ones.

    There is one pool for the whole batch, the same in every process. So `exchange` only takes
    note, and `commit` stores the images of all micro-batches, once per update.
    """

    images: Tensor
    count: Tensor

    def __init__(self, size: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, *shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
        self._offered: tuple[Tensor, Tensor] | None = None

    def exchange(self, fakes: Tensor, noise: Noise) -> Tensor:
        """What the discriminator gets to see in place of `fakes` (B, C, H, W)."""
        size = len(self.images)
        rows = slice(noise.rows.start, noise.rows.stop)
        places = (noise.uniform() * 2 * size).long()  # those past the end stay out of the pool
        if self._offered is None:
            images = self.images.new_zeros(noise.total, *fakes.shape[1:])
            self._offered = images, places.new_zeros(noise.total)
        self._offered[0][rows], self._offered[1][rows] = fakes.detach(), places
        swapped = (places < size) & (self.count == size)
        return torch.where(swapped[:, None, None, None], self.images[places % size], fakes)

    def commit(self, *, applied: bool) -> None:
        """Store the images of an update, unless it was skipped. Every process must call it."""
        offered, self._offered = self._offered, None
        if offered is None or not applied:
            return
        images, places = map(summed, offered)
        # All in tensors, so that the host never waits for the device.
        size = len(self.images)
        order = torch.arange(len(images), device=places.device)
        places = torch.where(self.count + order < size, self.count + order, places)
        slots = places % size
        # Of the images that go to one slot the last stays, so that repeated writes agree.
        last = torch.where(slots[:, None] == places, order, -1).amax(1)
        is_taken = (last >= 0)[:, None, None, None]
        self.images[slots] = torch.where(is_taken, images[last], self.images[slots])
        self.count.add_(len(images)).clamp_(max=size)
