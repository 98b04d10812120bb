"""A tokenizer's code vectors as one continuous grid, for diffusion (Rombach et al. 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from impasto.nn.search import nearest_codes
from impasto.nn.tokenizer import Tokenizer, Tokens

# About that of photographs in [-1, 1], so that the same noise levels suit both.
_SPREAD = 0.5


class Latents(nn.Module):
    """Every level's vectors, stacked on the finest grid and brought to one scale."""

    mean: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name in ("mean", "scale", "limit"):
            self.register_buffer(name, torch.zeros(channels, 1, 1))

    def start(self, tokenizer: Tokenizer, tokens: Tokens) -> None:
        """Measure each channel on training data, unless that has been done."""
        if not self.scale.any():
            vectors = _stacked(tokenizer, tokens)
            spread, mean = torch.std_mean(vectors, (0, 2, 3), correction=0)
            self.mean.copy_(mean[:, None, None])
            # The floor keeps a channel that hardly varies from being blown up into noise.
            self.scale.copy_(spread.clamp(min=0.1 * float(spread.max()) + 1e-6)[:, None, None])
            self.scale.div_(_SPREAD)
            self.limit.copy_(self.encode(tokenizer, tokens).abs().amax((0, 2, 3))[:, None, None])

    def encode(self, tokenizer: Tokenizer, tokens: Tokens) -> Tensor:
        return (_stacked(tokenizer, tokens) - self.mean) / self.scale

    def decode(self, tokenizer: Tokenizer, latents: Tensor) -> Tensor:
        """Images, through the nearest codes: the decoder has never seen anything else."""
        levels, tokens = tokenizer.levels, []
        parts = (latents * self.scale + self.mean).split([level.width for level in levels], 1)
        for number, (level, part) in enumerate(zip(levels, parts, strict=True)):
            vectors = avg_pool2d(part, level.stride // levels[0].stride).permute(0, 2, 3, 1)
            nearest = nearest_codes(vectors.flatten(0, 2), tokenizer.codebook(number))
            tokens.append(nearest.view(vectors.shape[:3]))
        return tokenizer.detokenize(tokens) + 0 * latents.sum()  # tokens alone would hide a NaN


def _stacked(tokenizer: Tokenizer, tokens: Tokens) -> Tensor:
    vectors = (tokenizer.embed(level, number) for number, level in enumerate(tokens))
    return torch.cat([interpolate(level, tokens[0].shape[1:]) for level in vectors], 1)
