"""Feature vectors of pictures, from a pretrained network or from a user's own module."""

import hashlib
import os
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from impasto.core import catalog
from impasto.core.batch_limits import batch_limit
from impasto.core.errors import UserError
from impasto.core.model import evaluating
from impasto.core.progress import with_progress
from impasto.core.seeds import forked, reseed
from impasto.nn.frozen import Role, VisionNetwork, require_backbone_name
from impasto.storage.atomic import written_aside
from impasto.storage.cache import cache_folder, lock_for

_AT_ONCE = 32
_ROLE = Role(
    "Comparing images by their features",
    "evaluation.backbone=FOLDER in training, --backbone FOLDER afterwards",
)


def to_bytes(images: Tensor) -> Tensor:
    """Pictures (N, C, H, W) in [0, 1] as uint8 RGB on white, which is what a file would hold."""
    if images.shape[1] == 4:
        images = 1 + (images[:, :3] - 1) * images[:, 3:]
    return (255 * images.float().cpu()).round().clamp(0, 255).byte().expand(-1, 3, -1, -1)


class Backbone:
    """Extracts a feature vector from each picture, for the scores that compare distributions.

    A user's module gets RGB (B, 3, H, W) in [0, 1], at its own size unless `side` is given.
    """

    def __init__(self, source: str | nn.Module, side: int | None, device: torch.device) -> None:
        self._source = source
        self._side = side
        self._device = device
        self.name = source if isinstance(source, str) else type(source).__name__
        names_a_class = re.fullmatch(r"..+:[\w.]+", self.name) is not None
        self._is_users_module = isinstance(source, nn.Module) or names_a_class
        if not self._is_users_module:
            require_backbone_name(self.name)

    @cached_property
    def network(self) -> Any:
        """The module that gives the features, loaded on first use."""
        if not isinstance(self._source, str):
            return self._source.to(self._device)
        if not self._is_users_module:
            return VisionNetwork(self._source, _ROLE).to(self._device)
        with forked():
            reseed(torch.device("cpu"), "backbone")
            cls = catalog.import_class(self._source)
            refusal = UserError(f"{self.name} must be a torch.nn.Module that needs no arguments.")
            if not issubclass(cls, nn.Module):
                raise refusal
            try:
                return cls().to(self._device)
            except TypeError as error:
                raise refusal from error

    def side_for(self, images: Tensor) -> int | None:
        """The side that images are resized to. 224 would show no more of a small one than 112."""
        if self._side or self._is_users_module:
            return self._side
        return 112 if max(images.shape[2:]) <= 112 else 224

    def method(self, images: Tensor) -> dict[str, str]:
        """How the features of such images are made, to be kept with a score."""
        side = self.side_for(images)
        size = "{}x{}".format(*images.shape[2:])
        resizing = f"{size} to {side}x{side}, bicubic" if side else f"none, {size}"
        return {"backbone": self.name, "resizing": resizing}

    def __call__(self, images: Tensor) -> Tensor:
        """The features (N, D) of uint8 images (N, 3, H, W), on the CPU."""
        side = self.side_for(images)
        parts = images.split(batch_limit(_AT_ONCE))
        return torch.cat([self._batch(part, side) for part in with_progress(parts, "Features")])

    def cached(self, images: Tensor) -> Tensor:
        """Features through the disk cache, whose key holds the output for a fixed picture.

        A network that has changed, or whose normalisation has, therefore finds nothing stale.
        """
        probe = torch.arange(images[0].numel()).mul(37).remainder(251).byte().view_as(images[:1])
        digest = hashlib.sha256(repr((self.method(images), images.shape)).encode())
        for part in (self._batch(probe, self.side_for(images)).half(), *images.split(256)):
            digest.update(part.contiguous().numpy().data)
        path = cache_folder() / f"{digest.hexdigest()[:32]}.features"
        with lock_for(path.stem):
            with suppress(OSError, ValueError, EOFError):  # not there yet, or damaged
                stored = torch.from_numpy(np.load(path, allow_pickle=False))
                os.utime(path)
                return stored
            features = self(images)
            with written_aside(path) as aside, aside.open("wb") as file:
                np.save(file, features.numpy())
        return features

    def _batch(self, images: Tensor, side: int | None) -> Tensor:
        network = self.network
        x = images.to(self._device).float() / 255
        if side is not None:
            x = interpolate(x, (side, side), mode="bicubic", antialias=True).clamp(0, 1)
        with torch.no_grad(), evaluating(network):
            try:
                features = network(x) if self._is_users_module else self._pooled(x)
            except (RuntimeError, ValueError, TypeError) as error:
                raise UserError(
                    f"The backbone {self.name} fails on images {tuple(x.shape)}: {error}. "
                    "Give it another side, or choose another backbone."
                ) from error
        is_batch = isinstance(features, Tensor) and features.ndim > 1 and len(features) == len(x)
        if not is_batch or not features.isfinite().all():
            raise UserError(f"The backbone {self.name} must give a finite tensor (B, D). Mend it.")
        return features.flatten(1).float().cpu()

    def _pooled(self, x: Tensor) -> Tensor:
        """A transformer's first token, or the mean of a convolutional network's last map."""
        mean, std = (value.to(x) for value in (self.network.mean, self.network.std))
        states = self.network((x - mean) / std).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        names = (name for name, _ in self.network.named_parameters())
        has_class_token = any("cls_token" in name or "class_emb" in name for name in names)
        return states[:, 0] if has_class_token else states.mean(1)
