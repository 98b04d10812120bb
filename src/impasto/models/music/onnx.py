"""ONNX export of a music model's denoiser, for one window."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.interop.onnx.graphs import LEVEL_PORTS, Graph, Port, alternating, port
from impasto.interop.onnx.stand_ins import StandIns
from impasto.interop.onnx.usage import Sampling
from impasto.interop.onnx.writer import write_graphs
from impasto.models.music import conditioner
from impasto.models.music.context import unprompted
from impasto.models.music.model import Music
from impasto.nn.processes import batched_level


def write(model: Music, folder: Path) -> str:
    sampling = Sampling(_schedule(model.process, model.config.sampling), "x > 0.5")
    return write_graphs(model, folder, _graphs, stand_ins=STAND_INS, sampling=sampling)


def _schedule(process: Any, sampling: Any) -> dict[str, Any]:
    """The entry of onnx.json that lists the noise levels at which the model samples."""
    times = getattr(sampling, "times", ())
    levels = process.levels_at(times) if times else process.levels(sampling.steps)
    return {"levels": [level._asdict() for level in levels]}


def _graphs(model: Music, free: bool) -> Iterator[Graph]:
    ensemble, shape = model.ensemble, model.spec.shape
    names = ensemble.conditions
    wide = 2, ensemble.steps, ensemble.width

    def denoise(noisy: Tensor, time: Tensor, alpha: Tensor, sigma: Tensor, **ports: Any) -> Tensor:
        withheld: dict[str, Tensor] = {n: ports["withheld"][:, i] for i, n in enumerate(names)}
        condition = model.conditioner.condition(ports, withheld)
        level = batched_level(time, alpha, sigma)
        metre = ports.get("metre", 0 * time).long()
        context = unprompted(noisy, metre, model.bars, len(ensemble.parts))
        output = model.denoiser.output(noisy, time, level.alpha, level.sigma, condition, context)
        return model.denoiser.clean(output, noisy, level, context)

    def sparse(size: list[int]) -> Tensor:
        return (torch.rand(size) < 0.2).float()

    fields = {
        "chords": port("root, tones and bass, 12 flags each from C", sparse, shape[1], 36),
        "rhythm": port("onsets in each sixteenth; -1 for any", sparse, shape[1]),
        "texture": port("a roll whose texture to follow", sparse, *shape),
        "melody": port("a roll to accompany", sparse, *shape),
    }
    meaning = f"onsets and sustains by sixteenth and pitch from {model.pitches.start}, with noise"
    if len(ensemble.parts) > 1:
        meaning += f"; the {len(ensemble.parts)} parts of config.json lie side by side"
    inputs = {"noisy": port(meaning, torch.randn, *wide), **LEVEL_PORTS}
    if len(ensemble.metres) > 1:
        inputs["metre"] = port(f"from 0, among {ensemble.metres_in_words}", torch.zeros)
    if names:
        inputs |= {name: fields[name] for name in names}
        inputs["withheld"] = port(f"true to ignore: {', '.join(names)}", alternating, len(names))
    clean = Port(("batch", *wide), "the expected roll; in the end, over 0.5 is a note")
    yield Graph("denoiser", denoise, inputs, {"clean": clean})


def _lengths(rolls: Tensor) -> Tensor:
    """Each note's length at its onset, without `cummin`: (B, 2, T, P) -> (B, T, P)."""
    onsets, sustains = (rolls > 0.5).float().unbind(1)
    breaks = (1 - sustains * (1 - onsets)).cumsum(1)
    # The cells of a note are those that have seen as many breaks as its onset.
    return (breaks[:, :, None] == breaks[:, None]).float().sum(2) * onsets


STAND_INS: StandIns = {conditioner._lengths: _lengths}
