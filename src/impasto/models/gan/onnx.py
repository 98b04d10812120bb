"""ONNX export of a GAN's generator."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from impasto.interop.onnx.graphs import (
    Graph,
    condition_ports,
    image_port,
    noise_port,
    to_unit_range,
)
from impasto.interop.onnx.writer import write_graphs
from impasto.models.gan.model import Gan
from impasto.models.gan.noise_priors import from_normal


def write(model: Gan, folder: Path) -> str:
    return write_graphs(model, folder, _graphs)


def _graphs(model: Gan, free: bool) -> Iterator[Graph]:
    config, spec = model.config, model.spec

    def draw(noise: Tensor, **asked: Tensor) -> Tensor:
        shaped = from_normal(noise, config.noise, unit=config.unit_noise)
        return to_unit_range(model.network(shaped, model.conditioner(asked.get("label", asked))))

    noise = noise_port("standard normal numbers", config.noise_width)
    image = image_port(spec.shape, free=False)
    yield Graph("generator", draw, {"noise": noise, **condition_ports(spec)}, {"image": image})
