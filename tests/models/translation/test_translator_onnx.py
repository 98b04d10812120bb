"""A translator in onnxruntime gives what `translate` gives, or is not written."""

from unittest import mock

import numpy as np
import pytest
import torch
from support.exports import assert_close, assert_stand_ins_agree, onnx_of, run_graph, slow
from support.tiny import train_tiny
from torch import nn

import impasto
from impasto.models.translation.onnx import STAND_INS


class OneSize(nn.Module):
    """A user's network whose code a tracer can follow at one size only."""

    def __init__(self, config, *, shape, channels):
        super().__init__()
        self.conv = nn.Conv2d(shape[0], channels, 1)

    def forward(self, images):
        return self.conv(images) + torch.from_numpy(np.linspace(0, 1, int(images.shape[3]))).float()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pix2pix", *slow("cyclegan", "cut", "ugatit", "munit")])
def test_a_translator_takes_any_size(request, name):
    model, folder = onnx_of(request, name)
    style = {"style": model.random_style(0)} if name == "munit" else {}
    for size in ((3, 5), (16, 16), (41, 26)):
        image = torch.rand(1, 3, *size)
        for file in ("a_to_b", "b_to_a")[: 1 + model.is_two_way]:
            (found,) = run_graph(folder / f"{file}.onnx", image=image, **style)
            assert_close(found, model.translate(image, reverse=file == "b_to_a"))


@pytest.mark.slow
def test_a_network_of_one_size_is_exported_so_with_a_warning(request, capsys):
    model, folder = onnx_of(request, "pix2pix", {"model.network": {"type": OneSize}})
    assert "takes only the size of training" in capsys.readouterr().err
    images = torch.rand(3, 3, 8, 8)
    assert_close(run_graph(folder / "a_to_b.onnx", image=images)[0], model.translate(images))


@pytest.mark.slow
def test_a_graph_that_disagrees_is_not_written(shapes, tmp_path):
    run = train_tiny("pix2pix", shapes, tmp_path / "run", {"train.steps": 1})

    def forward(_, images):
        return images.flip(3) if torch.compiler.is_exporting() else images

    with (
        mock.patch("impasto.models.translation.networks.unet.PairedUNet.forward", forward),
        pytest.raises(impasto.ImpastoError, match="differs by"),
    ):
        impasto.export(run, out=tmp_path / "out", format="onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run"]


def test_each_stand_in_equals_what_it_stands_for():
    x = torch.randn(2, 3, 5, 9)
    assert_stand_ins_agree(
        STAND_INS,
        mirror_to_multiple=[(x, 1), (x, 3), (x, 4, 30)],
        adaptive_max_pool2d=[(x, 1), (x, 2)],
    )
