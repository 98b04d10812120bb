"""ONNX export of a GAN's generator."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from impasto.interop.onnx import graphs
from impasto.interop.onnx.graphs import Graph, condition_ports, image_port, noise_port
from impasto.interop.onnx.writer import write_graphs
from impasto.models.gan.model import Gan
from impasto.models.gan.noise_priors import from_normal


def _graphs(model: Gan, free: bool) -> Iterator[Graph]:
    config, spec = model.config, model.spec

    def draw(noise: Tensor, **conditions: Tensor) -> Tensor:
        shaped = from_normal(noise, config.noise, unit=config.unit_noise)
        images = model.network(shaped, model.conditioner(conditions.get("label", conditions)))
        return graphs.to_pictures(images, spec.values, spec.soft_alpha)

    noise = noise_port("standard normal numbers", config.noise_width)
    image = image_port(spec.shape, spec.values, free=False)
    yield Graph("generator", draw, {"noise": noise, **condition_ports(spec)}, {"image": image})


write = partial(write_graphs, graphs_of=_graphs)
