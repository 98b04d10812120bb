"""ONNX export of a diffusion model: the whole generator, its denoiser, and any decoder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.inference.denoising_model import Request
from impasto.interop.onnx import graphs
from impasto.interop.onnx.graphs import (
    LEVEL_PORTS,
    Graph,
    Loop,
    Port,
    port,
)
from impasto.interop.onnx.usage import Sampling
from impasto.interop.onnx.writer import write_graphs
from impasto.models.diffusion.model import Diffusion
from impasto.nn.processes import Level, batched_level
from impasto.nn.samplers import coefficients

_PIXELS = "((x + 1) / 2).clip(0, 1)"
_DECODED = 'onnxruntime.InferenceSession("decoder.onnx").run(None, {"latents": x})[0]'


def write(model: Diffusion, folder: Path) -> str:
    config = model.config
    settings: dict[str, Any] = {}
    if config.conditioner:
        settings["guidance"] = model.guidance_scale(None)
    if config.sampling.clip:
        settings["clip"] = torch.as_tensor(model.codec.limit).float().flatten().tolist()
    settings["levels"] = [level._asdict() for level in model.levels()]
    sampling = Sampling(settings, _DECODED if model.tokenizer else _PIXELS)
    return write_graphs(model, folder, _graphs, sampling=sampling)


def _graphs(model: Diffusion, free: bool) -> Iterator[Graph]:
    def denoise(
        noisy: Tensor, time: Tensor, alpha: Tensor, sigma: Tensor, **conditions: Any
    ) -> Tensor:
        withheld = conditions.pop("withheld", None)
        output = model.predict(
            noisy, time, model.conditioner(conditions.get("label", conditions), withheld)
        )
        return model.process.clean(output, noisy, batched_level(time, alpha, sigma))

    spec = model.spec
    # Several levels of latents must fit each other's grids, which not every size does.
    axes = graphs.image_axes(model.shape, free=free and model.tokenizer is None)
    what = "latents" if model.tokenizer else "pictures in [-1, 1]"
    inputs = {"noisy": port(f"{what}, with noise", torch.randn, *axes), **LEVEL_PORTS}
    conditions = graphs.condition_ports(spec)
    if conditions:
        inputs |= conditions | {
            "withheld": port("true to ignore what is asked", graphs.alternating)
        }
    clean = Port(("batch", *axes), "the estimate without noise, not yet clipped")
    yield _generator(model)
    yield Graph("denoiser", denoise, inputs, {"clean": clean})

    if model.tokenizer is not None:
        inputs = {"latents": port("what sampling ends with", torch.randn, *axes)}
        yield Graph(
            "decoder",
            partial(_decoded, model),
            inputs,
            {"image": graphs.image_port(spec.shape, model.spec.values, free=False)},
        )


def _decoded(model: Diffusion, latents: Tensor) -> Tensor:
    return graphs.to_pictures(model.codec.decode(latents), model.spec.values, model.spec.soft_alpha)


def _generator(model: Diffusion) -> Loop:
    """From noise to pictures, with the model's own sampler, steps and guidance."""
    solve = model.solver()
    levels = model.levels()
    guidance = model.guidance_scale(None)
    # A row for each step: its time, alpha and sigma, and then the sampler's five coefficients.
    table = torch.cat([torch.tensor(levels[:-1]), coefficients(solve, levels)], 1)
    is_random = bool(table[:, 5].abs().max() > 1e-6)

    def denoiser(conditions: dict[str, Any]) -> Any:
        return model.denoiser_for(
            Request(conditions.get("label", conditions or None), None, guidance)
        )

    def sample(noise: Tensor, more_noise: Tensor | None = None, **conditions: Tensor) -> Tensor:
        denoise = denoiser(conditions)
        step = -1

        def counted(x: Tensor, level: Level) -> Tensor:
            nonlocal step
            step += 1
            return denoise(x, level)

        def fresh() -> Tensor:
            assert more_noise is not None
            return more_noise[:, step]

        return _decoded(model, solve(counted, noise, levels, fresh))

    def step(x: Tensor, last_x: Tensor, last_clean: Tensor, row: Tensor, **conditions: Any) -> Any:
        fresh = conditions.pop("more_noise", 0)
        clean = denoiser(conditions)(x, Level(*row[:3].unbind()))  # type: ignore[arg-type]
        terms = zip(row[3:8].unbind(), (x, clean, fresh, last_x, last_clean), strict=True)
        return sum(weight * term for weight, term in terms), x.clone(), clean

    state = port("", torch.randn, *model.shape)
    conditions = graphs.condition_ports(model.spec)
    image = {"image": graphs.image_port(model.spec.shape, model.spec.values, free=False)}
    inputs = {"noise": graphs.noise_port("standard normal numbers", *model.shape), **conditions}
    step_inputs = dict.fromkeys(("x", "last_x", "last_clean"), state) | conditions
    step_inputs["row"] = Port((table.shape[1],), "", lambda _: table[0])
    if is_random:
        step_inputs["more_noise"] = state
        inputs["more_noise"] = graphs.noise_port("more, for each step", len(table), *model.shape)
    return Loop(
        "generator",
        sample,
        inputs,
        image,
        step=Graph("step", step, step_inputs, dict.fromkeys(("next_x", "this_x", "clean"), state)),
        table=table,
        finish=Graph("finish", partial(_decoded, model), {"latents": state}, image),
    )
