"""The U-Net, in its published form, against the checkpoints of Polyffusion and FGG."""

import re

import numpy as np
import pytest
import torch
from support import SHARED

from impasto import Condition, ConditionSpec
from impasto.nets.unet import UNet

PUBLISHED = {
    "skips": "block",
    "modulation": "add",
    "attention": "transformer",
    "groups": 32,
    "zero_init": False,
}
PARTS = {
    "in_layers.0": "block.norm1",
    "in_layers.2": "block.conv1",
    "emb_layers.1": "block.steer",
    "out_layers.0": "block.norm2",
    "out_layers.3": "block.out",
    "skip_connection": "block.shortcut",
    "op": "conv",
    "conv": "conv",
    "norm": "attention.norm",
    "proj_in": "attention.project",
    "proj_out": "attention.out",
    "norm1": "attention.self_norm",
    "norm2": "attention.cross_norm",
    "norm3": "attention.mlp_norm",
    "ff.net.0.proj": "attention.expand",
    "ff.net.2": "attention.contract",
    **{
        f"attn{number}.to_{theirs}": f"attention.{kind}_attention.{ours}"
        for number, kind in ((1, "self"), (2, "cross"))
        for theirs, ours in {"q": "query", "k": "key", "v": "value", "out.0": "out"}.items()
    },
}
OUTER = {
    "time_embed.0": "time.0",
    "time_embed.2": "time.2",
    "input_blocks.0.0": "stem",
    "out.0": "out_norm",
    "out.2": "out",
}


def renamed(layer, blocks):
    if layer in OUTER:
        return OUTER[layer]
    layer = layer.replace("transformer_blocks.0.", "").replace("middle_block.", "middle.0.")
    path, index, position, part = re.fullmatch(r"(\w+)\.(\d+)\.(\d)\.(.+)", layer).groups()
    index = int(index)
    stage = {
        "input_blocks": f"down.{index - 1}",
        "middle": f"middle.{int(position) // 2}",
        "output_blocks": f"up.{index + index // (blocks + 1) + (part == 'conv')}",
    }[path]
    return f"{stage}.{PARTS[part]}"


def published_weights(theirs, *, blocks, crosses):
    weights = {}
    for key, tensor in theirs.items():
        if key.startswith("ldm.eps_model.") and (crosses or ".norm2." not in key):
            layer, _, kind = key.removeprefix("ldm.eps_model.").rpartition(".")
            is_pointwise = "proj_" in layer and kind == "weight"
            weights[f"{renamed(layer, blocks)}.{kind}"] = (
                tensor.flatten(1) if is_pointwise else tensor
            )
    return weights


def reference(name, condition, **sizes):
    folder = SHARED / "reference" / name
    if not folder.exists():
        pytest.skip("the reference checkpoints are not beside this checkout")
    config = UNet.Config(width=32, attention_levels=[2], **PUBLISHED, **sizes)
    network = UNet(config, channels=2, condition=condition).eval()
    theirs = torch.load(folder / "chkpts/weights.pt", weights_only=True)["model"]
    crosses = bool(condition.sequence)
    network.load_state_dict(published_weights(theirs, blocks=config.blocks, crosses=crosses))
    with np.load(folder / "expected.npz") as arrays:
        return network, {key: torch.from_numpy(array) for key, array in arrays.items()}


@torch.no_grad()
def test_polyffusion():
    network, arrays = reference(
        "polyffusion", ConditionSpec(sequence=24), multipliers=[1, 1, 2], blocks=1, heads=2
    )
    for x, sequence, expected in [
        ("x_t", arrays["chord_code"], "eps"),
        ("x_small", -torch.ones(2, 1, 24), "eps_null"),
        ("x_small", arrays["context"], "eps_context"),
    ]:
        output = network(arrays[x], arrays["t"], Condition(sequence=sequence))
        torch.testing.assert_close(output, arrays[expected], atol=1e-4, rtol=0)


@torch.no_grad()
def test_fgg():
    network, arrays = reference("fgg", ConditionSpec(grid=4), multipliers=[1, 2, 1], blocks=2)
    x, grid = arrays["input"].split([2, 4], 1)
    output = network(x, arrays["t"], Condition(grid=grid))
    torch.testing.assert_close(output, arrays["eps"], atol=1e-4, rtol=0)


def test_at_full_size_it_has_the_published_number_of_weights():
    config = UNet.Config(multipliers=[1, 2, 4, 4], blocks=2, attention_levels=[2, 3], **PUBLISHED)
    with torch.device("meta"):
        network = UNet(config, channels=2, condition=ConditionSpec(sequence=512))
    assert len(network.state_dict()) == 556
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 2) == 41.08
