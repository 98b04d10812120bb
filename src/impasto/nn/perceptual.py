"""A perceptual distance: LPIPS (Zhang et al. 2018) without its learned weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, normalize

from impasto.nn.frozen import Role, VisionNetwork, as_rgb

_STAGES = 4
_ROLE = Role("The perceptual loss", "perceptual.backbone=FOLDER")


class PerceptualDistance(nn.Module):
    """The distance (B,) between two batches of images in [-1, 1]. Gradients reach the first."""

    mean: Tensor
    spread: Tensor

    def __init__(self, backbone: str, *, styleless: bool = False) -> None:
        """`styleless` normalises each feature over its picture, which leaves mostly layout."""
        super().__init__()
        self.styleless = styleless
        self.backbone = VisionNetwork(backbone, _ROLE)
        # As buffers these are in checkpoints, so a run keeps the normalisation that it began with.
        self.register_buffer("mean", (2 * self.backbone.mean - 1).float())
        self.register_buffer("spread", (2 * self.backbone.std).float())

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self._features(targets)
        pairs = zip(self._features(images), wanted, strict=True)
        return torch.stack([(a - b).square().sum(1).mean(1) for a, b in pairs]).mean(0)

    def _features(self, images: Tensor) -> list[Tensor]:
        """Unit vectors (B, D, T), from stages spread evenly over the backbone's depth."""
        x = (as_rgb(images) - self.mean) / self.spread
        side = min(x.shape[2:])
        if side < 32:  # less than one position of a last stage
            x = interpolate(x, scale_factor=math.ceil(32 / side), mode="bilinear")
        states = self.backbone(x, output_hidden_states=True).hidden_states
        chosen = states[:: max(1, len(states) // _STAGES)][:_STAGES]
        # A convolutional network gives (B, D, h, w), and a transformer (B, T, D).
        shaped = (state.flatten(2) if state.ndim == 4 else state.mT for state in chosen)
        if self.styleless:
            shaped = (layer_norm(state, state.shape[2:]) for state in shaped)
        return [normalize(state.float(), dim=1, eps=1e-4) for state in shaped]
