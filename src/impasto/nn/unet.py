"""The denoising U-Net."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle, silu

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.devices import memory_format
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.nn.attention import AttentionBlock, TransformerBlock
from impasto.nn.blocks import PatchOutput, ResidualBlock, pad_to_multiple, time_features, zero_
from impasto.nn.convolutions import EnlargingConv, PointConv, conv3, take_winograd_in_inference
from impasto.nn.limits import MOST_HALVINGS, MOST_WIDTH, Blocks, Dropout, Patch, Width
from impasto.nn.norms import GroupNorm

Multiplier = Annotated[int | float, Field(gt=0, le=64)]


class UNet(nn.Module):
    """A U-Net denoiser: (B, C, H, W) of any size, a time (B,) and a condition -> (B, C, H, W).

    A vector joins the time embedding, a grid joins the input channels, and a sequence is reached
    by cross-attention. With `skips=block`, `modulation=add`, `attention=transformer`, `groups=32`
    and `zero_init=false` it is the network of latent diffusion, Polyffusion and FGG. With plain
    attention and the last five settings, it is that of Ho et al. 2020, and diffusers' UNet2DModel.
    """

    class Config(Settings):
        width: Annotated[int, Field(ge=2, le=MOST_WIDTH)] = 64
        """Channels on the finest level."""
        multipliers: Annotated[
            tuple[Multiplier, ...], Field(min_length=1, max_length=MOST_HALVINGS)
        ] = (1, 2, 2)
        """Width of each level, finest first, in multiples of `width`. Each halves the grid."""
        blocks: Blocks = 1
        """Residual blocks per level on the way down."""
        patch: Patch = 1
        """Side of the squares of pixels that are folded into channels before the first level."""
        skips: Literal["level", "block"] = "level"
        """One skip connection per level; or one per block, with an extra block on each way up."""
        attention: Literal["plain", "transformer", "none"] = "plain"
        """Attention alone, or with an MLP after it. The middle always has it."""
        attention_levels: tuple[NonNegativeInt, ...] = ()
        """Further levels with attention after each block; 0 is the finest."""
        heads: Width = 4
        """Attention heads."""
        groups: Width = 8
        """Groups of each group norm."""
        modulation: Literal["scale_shift", "add"] = "scale_shift"
        """How time and class enter a block."""
        dropout: Dropout = 0.0
        """Dropout inside residual blocks."""
        zero_init: bool = True
        """Start every residual branch, and the output, at zero."""
        head_width: Width | None = None
        """Channels per head, in place of `heads`: wider levels then have more heads."""
        attention_bias: bool = False
        """Give the queries, keys and values of plain self-attention a bias."""
        norm_eps: PositiveFloat = 1e-5
        """Added to the variance in group norms, but for those of transformers."""
        downsample_padding: Literal[0, 1] = 1
        """1 pads all round before halving; 0 pads only below and to the right."""
        frequency_shift: Literal[0, 1] = 0
        """With 1, the slowest wave of the time has exactly 1/10,000 of the fastest's frequency."""

        @property
        def widths(self) -> list[int]:
            return [round(self.width * multiplier) for multiplier in self.multipliers]

    def __init__(self, config: Config, *, channels: int, condition: ConditionSpec) -> None:
        super().__init__()
        _check(config, condition)
        self.config = config
        self._context_width = condition.sequence
        widths = config.widths
        embedding = 4 * config.width
        self.time = nn.Sequential(
            nn.Linear(config.width // 2 * 2, embedding), nn.SiLU(), nn.Linear(embedding, embedding)
        )
        self.vector = nn.Linear(condition.vector, embedding) if condition.vector else None
        self.stem = conv3((channels + condition.grid) * config.patch**2, widths[0])
        skips = self._build_down(widths)
        self.middle = nn.ModuleList([self._stage(widths[-1], widths[-1], attend=True)])
        if config.skips == "block":
            self.middle.append(self._stage(widths[-1], widths[-1], attend=False))
        self._build_up(widths, skips)
        self.out_norm = GroupNorm(config.groups, widths[0], config.norm_eps)
        self.out = PatchOutput(widths[0], channels, config.patch)
        if config.zero_init:
            for module in self.modules():
                if isinstance(module, UNet | ResidualBlock | AttentionBlock | TransformerBlock):
                    zero_(module.out)
        take_winograd_in_inference(self)  # sampling is dozens of passes at the size of training
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _build_down(self, widths: list[int]) -> list[int]:
        """Build the way down, and give the widths of its skip connections, in order."""
        config = self.config
        every_block = config.skips == "block"
        width = widths[0]
        self.down = nn.ModuleList()
        # For the stem and each layer after it: its output's width, and whether that is a skip.
        outputs = [(width, every_block)]
        for level, out_width in enumerate(widths):
            if level:
                self.down.append(_Downsample(width, config.downsample_padding))
                outputs.append((width, every_block))
            for block in range(config.blocks):
                self.down.append(self._stage(width, out_width, level in config.attention_levels))
                width = out_width
                ends_level = block == config.blocks - 1 and level < len(widths) - 1
                outputs.append((width, every_block or ends_level))
        self._tapped = [is_skip for _, is_skip in outputs]
        return [width for width, is_skip in outputs if is_skip]

    def _build_up(self, widths: list[int], skips: list[int]) -> None:
        config = self.config
        every_block = config.skips == "block"
        blocks = config.blocks + 1 if every_block else config.blocks
        width = widths[-1]
        self.up = nn.ModuleList()
        self._joins = []  # for each layer, whether it takes a skip connection
        for level, out_width in reversed(list(enumerate(widths))):
            is_coarsest = level == len(widths) - 1
            if not is_coarsest:
                if every_block:
                    self.up.append(_Upsample(width))
                else:
                    self.up.append(_PixelShuffleUp(width, out_width))
                    width = out_width
                self._joins.append(False)
            for block in range(blocks):
                joins = every_block or (block == 0 and not is_coarsest)
                in_width = width + skips.pop() if joins else width
                self.up.append(self._stage(in_width, out_width, level in config.attention_levels))
                self._joins.append(joins)
                width = out_width

    def _stage(self, in_width: int, width: int, attend: bool) -> "_Stage":
        config = self.config
        block = ResidualBlock(
            in_width,
            width,
            4 * config.width,
            groups=config.groups,
            modulation=config.modulation,
            dropout=config.dropout,
        )
        block.norm1.eps = block.norm2.eps = config.norm_eps
        if not attend or config.attention == "none":
            return _Stage(block, None)
        heads = width // config.head_width if config.head_width else config.heads
        sizes = width, heads, config.groups, self._context_width
        if config.attention == "transformer":
            return _Stage(block, TransformerBlock(*sizes))
        attention = AttentionBlock(*sizes)
        attention.norm.eps = config.norm_eps
        if config.attention_bias:
            inner = attention.attention
            for layer in (inner.query, inner.key, inner.value):
                layer.bias = nn.Parameter(torch.zeros(width))
        return _Stage(block, attention)

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        config = self.config
        height, width = x.shape[2:]
        embedding = self.time(time_features(time, config.width, config.frequency_shift))
        if self.vector is not None:
            embedding = embedding + self.vector(condition.vector)
        embedding = silu(embedding)

        if condition.grid is not None:
            x = torch.cat([x, condition.grid], 1)
        x = pad_to_multiple(x, config.patch * 2 ** (len(config.multipliers) - 1))
        x = pixel_unshuffle(x, config.patch).contiguous(memory_format=memory_format(x.device))
        x = self.stem(x)
        skips = [x] if self._tapped[0] else []
        for layer, tapped in zip(self.down, self._tapped[1:], strict=True):
            x = layer(x, embedding, condition)
            if tapped:
                skips.append(x)
        for layer in self.middle:
            x = layer(x, embedding, condition)
        for layer, joins in zip(self.up, self._joins, strict=True):
            x = layer(torch.cat([x, skips.pop()], 1) if joins else x, embedding, condition)
        x = self.out(silu(self.out_norm(x)))
        return x[:, :, :height, :width]


class _Stage(nn.Module):
    def __init__(self, block: ResidualBlock, attention: nn.Module | None) -> None:
        super().__init__()
        self.block = block
        self.attention = attention

    def forward(self, x: Tensor, embedding: Tensor, condition: Condition) -> Tensor:
        x = self.block(x, embedding)
        return x if self.attention is None else self.attention(x, condition)


class _Downsample(nn.Module):
    def __init__(self, width: int, padding: int) -> None:
        super().__init__()
        self.padding = padding
        self.conv = nn.Conv2d(width, width, 3, 2, padding)

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return self.conv(x if self.padding else pad(x, (0, 1, 0, 1)))


class _Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = EnlargingConv(width, width)

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return self.conv(x)


class _PixelShuffleUp(nn.Module):
    """Upsampling that does its arithmetic on the coarse grid, at a fraction of the cost."""

    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.conv = PointConv(in_width, 4 * width)

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return pixel_shuffle(self.conv(x), 2)


def _check(config: UNet.Config, condition: ConditionSpec) -> None:
    if config.attention == "none":
        condition.require("vector", "grid", network="A U-Net with attention=none")
    if config.attention_bias and config.attention != "plain":
        raise UserError("The U-Net's attention_bias is for attention=plain. Leave it out.")
    if config.frequency_shift and config.width < 4:
        raise UserError("The U-Net's frequency_shift needs a width of 4 or more. Leave it out.")
    levels = len(config.multipliers) if config.attention != "none" else 0
    if any(level >= levels for level in config.attention_levels):
        raise UserError(
            f"The U-Net's attention_levels={list(config.attention_levels)} do not exist with "
            f"multipliers={list(config.multipliers)} and attention={config.attention}. "
            "Levels count from 0; attention_levels=[] leaves attention in the middle only."
        )
    _require_multiples(config, "groups", config.groups)
    if config.head_width:
        for level in (*config.attention_levels, -1):
            if config.widths[level] % config.head_width:
                raise UserError(
                    f"The U-Net attends on a level of {config.widths[level]} channels, which is "
                    f"not a multiple of its head_width={config.head_width}. Change either."
                )
    elif config.attention != "none":
        _require_multiples(config, "heads", config.heads)


def _require_multiples(config: UNet.Config, key: str, count: int) -> None:
    for width in (config.width, *config.widths):
        if width % count or not width:
            raise UserError(
                f"The U-Net's width={width} is not a multiple of its {key}={count}. "
                f"Try width={max(1, math.ceil(width / count)) * count}, or change {key}."
            )
