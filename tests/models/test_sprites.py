"""Samples keep an alpha that is as crisp as their data's."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.tiny import train_tiny

import impasto
from impasto.core.values import with_crisp_alpha


def partly_transparent(images):
    return ((images[:, 3] > 0) & (images[:, 3] < 1)).float().mean((1, 2))


@pytest.mark.parametrize("name", ["gan", "diffusion"])
@pytest.mark.parametrize("soft_rows", [0, 2])
def test_samples_are_no_softer_than_the_sprites(name, soft_rows, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(6):
        pixels = np.full((8, 8, 4), 200, np.uint8)
        pixels[..., 3] = 255 * (np.arange(8) > number)
        pixels[:soft_rows, :, 3] = 100
        Image.fromarray(pixels).save(tmp_path / "data" / f"{number}.png")
    run = train_tiny(name, tmp_path / "data", tmp_path / "run", {"train.steps": 2})
    model = impasto.load(run)
    assert model.spec.soft_alpha == soft_rows / 8
    assert partly_transparent(model.sample(4)).max() == soft_rows / 8


def test_one_picture_of_glass_leaves_the_alpha_as_it_is_drawn(tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(12):
        Image.new("RGBA", (8, 8), (number, 0, 0, 255 if number else 170)).save(
            tmp_path / "data" / f"{number}.png"
        )
    run = train_tiny(
        "gan", tmp_path / "data", tmp_path / "run", {"train.steps": 1, "data.holdout": 0}
    )
    assert impasto.load(run).spec.soft_alpha is None


def test_crisp_alpha_keeps_the_order_and_the_colours_and_spares_what_is_crisp_enough():
    torch.manual_seed(0)
    images = torch.rand(3, 4, 10, 10)
    crisp = with_crisp_alpha(images, 0.2)
    assert partly_transparent(crisp).tolist() == pytest.approx([0.2] * 3)
    assert torch.equal(crisp[:, :3], images[:, :3])
    order = images[0, 3].flatten().argsort()
    assert crisp[0, 3].flatten()[order].diff().min() >= 0
    torch.testing.assert_close(with_crisp_alpha(crisp, 0.5), crisp)
