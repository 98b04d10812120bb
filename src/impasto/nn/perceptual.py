"""A perceptual distance: LPIPS (Zhang et al. 2018) without its learned weights."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, normalize

from impasto.core.errors import UserError
from impasto.storage.hub import load_pretrained

_STAGES = 4


class PerceptualDistance(nn.Module):
    """Two batches of images (B, C, H, W) in [-1, 1] -> (B,). Gradients reach the first."""

    mean: Tensor
    spread: Tensor

    def __init__(self, backbone: str, *, styleless: bool = False) -> None:
        """`styleless` normalises each feature over its picture, which leaves mostly layout."""
        super().__init__()
        self.styleless = styleless
        self.backbone = load_pretrained(backbone, purpose="The perceptual loss")
        takes = inspect.signature(self.backbone.forward).parameters
        if self.backbone.main_input_name != "pixel_values":
            raise UserError(
                f"perceptual.backbone={backbone} does not take images alone. "
                "Name a vision model, such as microsoft/resnet-50 or facebook/dinov2-small."
            )
        # The backbone never changes, and would be most of every checkpoint.
        self.register_state_dict_post_hook(_without_backbone)
        self.register_load_state_dict_pre_hook(_with_own_backbone)
        self._options = {key: True for key in ("interpolate_pos_encoding",) if key in takes}
        # ImageNet's, which nearly every backbone was trained with, on the scale of [-1, 1].
        self.register_buffer("mean", torch.tensor([-0.030, -0.088, -0.188])[:, None, None])
        self.register_buffer("spread", torch.tensor([0.458, 0.448, 0.450])[:, None, None])

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self._features(targets)
        pairs = zip(self._features(images), wanted, strict=True)
        return torch.stack([(a - b).square().sum(1).mean(1) for a, b in pairs]).mean(0)

    def _features(self, images: Tensor) -> list[Tensor]:
        """Unit vectors (B, D, T), from stages spread evenly over the backbone's depth."""
        x = (images[:, :3] - self.mean) / self.spread
        if (side := min(x.shape[2:])) < 32:  # less than one position of a last stage
            x = interpolate(x, scale_factor=-(-32 // side), mode="bilinear")
        states = self.backbone(x, output_hidden_states=True, **self._options).hidden_states
        chosen = states[:: max(1, len(states) // _STAGES)][:_STAGES]
        # A convolutional network gives (B, D, h, w), and a transformer (B, T, D).
        shaped = (state.flatten(2) if state.ndim == 4 else state.mT for state in chosen)
        if self.styleless:
            shaped = (layer_norm(state, state.shape[2:]) for state in shaped)
        return [normalize(state.float(), dim=1, eps=1e-4) for state in shaped]


def _without_backbone(_module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for key in [key for key in state if key.startswith(f"{prefix}backbone.")]:
        del state[key]


def _with_own_backbone(module: Any, state: dict[str, Any], prefix: str, *_: object) -> None:
    state.update(module.backbone.state_dict(prefix=f"{prefix}backbone."))
