"""A picture as the style of a translation."""

import numpy as np
import torch
from support.float64 import WithoutFloat64
from support.tiny import train_tiny

import impasto


def test_a_style_in_float64_does_not_reach_the_device(shapes, tmp_path):
    run = train_tiny("munit", shapes, tmp_path, {"train.steps": 1, "preview.every": None})
    images = torch.from_numpy(np.random.default_rng(0).random((2, 3, 8, 8)))
    with WithoutFloat64():
        assert impasto.load(run).translate(images, style=images[:1]).dtype == torch.float32
