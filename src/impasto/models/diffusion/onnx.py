"""ONNX export of a diffusion model: its denoiser, and the decoder of its latents if it has one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.interop.onnx import graphs
from impasto.interop.onnx.graphs import LEVEL_PORTS, Graph, Port, batched_level, port, schedule
from impasto.interop.onnx.usage import Sampling
from impasto.interop.onnx.writer import write_graphs
from impasto.models.diffusion.model import Diffusion

_PIXELS = "((x + 1) / 2).clip(0, 1)"
_DECODED = 'onnxruntime.InferenceSession("decoder.onnx").run(None, {"latents": x})[0]'


def write(model: Diffusion, folder: Path) -> str:
    config, settings = model.config, dict[str, Any]()
    if config.conditioner:
        settings["guidance"] = config.conditioner.guidance
    if config.sampling.clip:
        settings["clip"] = torch.as_tensor(model.codec.limit).float().flatten().tolist()
    settings |= schedule(model.process, config.sampling)
    sampling = Sampling(settings, _DECODED if model.tokenizer else _PIXELS)
    return write_graphs(model, folder, _graphs, sampling=sampling)


def _graphs(model: Diffusion, free: bool) -> Iterator[Graph]:
    def denoise(noisy: Tensor, time: Tensor, alpha: Tensor, sigma: Tensor, **asked: Any) -> Tensor:
        withheld = asked.pop("withheld", None)
        output = model.predict(noisy, time, model.conditioner(asked.get("label", asked), withheld))
        return model.process.clean(output, noisy, batched_level(time, alpha, sigma))

    spec = model.spec
    # Several levels of latents must fit each other's grids, which not every size does.
    axes = graphs.image_axes(model.shape, free=free and model.tokenizer is None)
    what = "latents" if model.tokenizer else "pictures in [-1, 1]"
    inputs = {"noisy": port(f"{what}, with noise", torch.randn, *axes), **LEVEL_PORTS}
    if asked := graphs.condition_ports(spec):
        inputs |= asked | {"withheld": port("true to ignore what is asked", graphs.alternating)}
    clean = Port(("batch", *axes), "the estimate without noise, not yet clipped")
    yield Graph("denoiser", denoise, inputs, {"clean": clean})

    if model.tokenizer is not None:

        def decode(latents: Tensor) -> Tensor:
            return graphs.to_unit_range(model.codec.decode(latents))

        inputs = {"latents": port("what sampling ends with", torch.randn, *axes)}
        yield Graph("decoder", decode, inputs, {"image": graphs.image_port(spec.shape, free=False)})
