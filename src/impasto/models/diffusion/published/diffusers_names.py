"""Diffusers' names for our layers and settings. Import and export read the same tables.

The table of layers holds for `skips=block`, `patch=1` and plain attention with `attention_bias`.
The tensors are laid out alike if diffusers puts the cosines of the time first (`flip_sin_to_cos`).
"""

from itertools import count

from impasto.nn.unet import UNet

# From theirs to ours. The first is diffusers' default.
MODULATIONS = {"default": "add", "scale_shift": "scale_shift"}

_OUTER = {
    "time_embedding.linear_1": "time.0",
    "time_embedding.linear_2": "time.2",
    "conv_in": "stem",
    "conv_norm_out": "out_norm",
    "conv_out": "out",
}
_BLOCK = {
    "norm1": "block.norm1",
    "conv1": "block.conv1",
    "time_emb_proj": "block.steer",
    "norm2": "block.norm2",
    "conv2": "block.out",
    "conv_shortcut": "block.shortcut",
}
_ATTENTION = {
    "group_norm": "attention.norm",
    "to_q": "attention.attention.query",
    "to_k": "attention.attention.key",
    "to_v": "attention.attention.value",
    "to_out.0": "attention.attention.out",
}


def layer_names(config: UNet.Config) -> dict[str, str]:
    """Map their layers to ours, one to one. Every block has a shortcut and attention here."""
    names = dict(_OUTER)

    def add_stage(theirs: str, index: int, ours: str) -> None:
        for kind, layers in {"resnets": _BLOCK, "attentions": _ATTENTION}.items():
            names.update({f"{theirs}.{kind}.{index}.{k}": f"{ours}.{v}" for k, v in layers.items()})

    for way, blocks in {"down": config.blocks, "up": config.blocks + 1}.items():
        place = count()
        for level in range(len(config.multipliers)):
            for block in range(blocks):
                add_stage(f"{way}_blocks.{level}", block, f"{way}.{next(place)}")
            names[f"{way}_blocks.{level}.{way}samplers.0.conv"] = f"{way}.{next(place)}.conv"
    for block in range(2):
        add_stage("mid_block", block, f"middle.{block}")
    return names
