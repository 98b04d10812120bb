"""Augmentation that the network is told of."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.tiny import train_tiny

import impasto
from impasto.core.seeds import Noise
from impasto.models.diffusion.augmentation import LABELS, augmented


def test_the_labels_are_zero_for_exactly_the_pictures_that_are_left_alone():
    for shape in ((8, 8), (6, 10)):
        images = torch.rand(500, 1, *shape, generator=torch.Generator().manual_seed(0))
        changed, labels = augmented(images, 0.3, Noise(0, rows=range(500), total=500))
        is_same = (changed == images).flatten(1).all(1)
        assert torch.equal(is_same, ~labels.any(1))
        assert 0.62 < is_same.float().mean() < 0.78
        assert labels[:, 2].any() == (shape[0] == shape[1])  # only a square can be turned


def test_the_labels_reach_the_network_and_sampling_gives_it_zeros(shapes, tmp_path):
    model = impasto.load(train_tiny("diffusion", shapes, tmp_path, {"model.augmentation": 0.5}))
    inputs = torch.ones(1, 3, 8, 8), torch.full((1,), 500.0), model.condition(model.request("red"))

    def told(changes):
        return model.network(*inputs[:2], model.with_changes(inputs[2], inputs[1], changes))

    assert torch.equal(model.predict(*inputs), told(torch.zeros(1, LABELS)))
    assert not torch.equal(model.predict(*inputs), told(torch.ones(1, LABELS)))


@pytest.mark.slow
def test_samples_stay_upright_though_most_training_pictures_are_not(tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(8):
        corner = np.zeros((8, 8), np.uint8)
        corner[:3, :5] = 248 + index
        Image.fromarray(corner).save(tmp_path / "data" / f"{index}.png")
    settings = {"train.steps": 200, "log.every": 100, "model.augmentation": 0.7}
    samples = impasto.load(
        train_tiny("diffusion", tmp_path / "data", tmp_path / "run", settings)
    ).sample(32)
    assert (samples[:, 0] - torch.from_numpy(corner) / 255).abs().mean((1, 2)).max() < 0.15
