"""The U-Net, in its published form, against the checkpoints of Polyffusion and FGG."""

import torch
from support.foreign import assert_close, beside_preset, reference
from support.places import SHARED

from impasto import Condition, ConditionSpec
from impasto.nn.unet import UNet

PUBLISHED = {"skips": "block", "modulation": "add", "attention": "transformer", "groups": 32}
SIZES = {"network.width", "network.multipliers", "network.attention_levels"}


def test_polyffusion_from_chords_to_noise():
    model, arrays = reference("polyffusion")
    codes = {"conditioner.chords.width", "conditioner.chords.code_width"}
    sizes = {*SIZES, *codes, "network.blocks", "network.heads"}
    assert beside_preset(model, "music/polyffusion").keys() == sizes
    towards, away = model.conditioner.pair({"chords": arrays["chords"].repeat_interleave(4, 1)}, 2)
    assert_close(towards.sequence, arrays["chord_code"])
    for x, condition, expected in [
        ("x_t", towards, "eps"),
        ("x_small", away, "eps_null"),
        ("x_small", Condition(sequence=arrays["context"]), "eps_context"),
    ]:
        output = model.denoiser.output(arrays[x], arrays["t"], 1, 1, condition)
        assert_close(output, arrays[expected])
    theirs = torch.load(SHARED / "reference/polyffusion/chkpts/weights.pt", weights_only=True)
    alphas = torch.tensor([level.alpha for level in model.process.levels(1000)[-2::-1]])
    assert_close(alphas**2, theirs["model"]["ldm.alpha_bar"], atol=1e-6)


def test_fgg_and_its_channels():
    model, arrays = reference("fgg")
    assert beside_preset(model, "music/fgg").keys() == SIZES
    x, grid = arrays["input"].split([2, 4], 1)
    assert_close(model.denoiser.output(x, arrays["t"], 1, 1, Condition(grid=grid)), arrays["eps"])

    # The reference's own channels, made again from their chords, rhythm and melody.
    tones = torch.stack([grid[0, :2].sum(0) > 0, grid[1, 0] < -1.5])[:, :, 15:27].float()
    fields = {"chords": torch.nn.functional.pad(tones, (12, 12)), "rhythm": grid[:, 0].amax(2)}
    towards, away = model.conditioner.pair(fields | {"melody": grid[:, 2:]}, 2)
    assert torch.equal(towards.grid[0], grid[0])
    assert torch.equal(away.grid[1], grid[1])


def test_at_full_size_it_has_the_published_number_of_weights():
    config = UNet.Config(multipliers=[1, 2, 4, 4], blocks=2, attention_levels=[2, 3], **PUBLISHED)
    with torch.device("meta"):
        network = UNet(config, channels=2, condition=ConditionSpec(sequence=512))
    assert len(network.state_dict()) == 556
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 2) == 41.08
