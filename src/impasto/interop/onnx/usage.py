"""How to use the ONNX files: what a sampler must know, and a program for the card."""

from collections.abc import Mapping
from typing import Any

from impasto.core.model import Model
from impasto.interop.card import table
from impasto.models.diffusion.model import Diffusion
from impasto.models.music.model import Music

_START = """\
import json

import numpy as np
import onnxruntime

batch, random = 4, np.random.default_rng(0)
session = onnxruntime.InferenceSession("{file}")
"""
_LOOP = """\
with open("onnx.json") as file:
    about = json.load(file)

x = random.standard_normal((batch, {shape}), np.float32)
for here, there in zip(about["levels"], about["levels"][1:]):  # DDIM
    feed = {{name: np.full(batch, value, np.float32) for name, value in here.items()}}
    feed |= {{"noisy": x{asked}}}
{denoise}
    noise = (x - here["alpha"] * clean) / here["sigma"]
    x = there["alpha"] * clean + there["sigma"] * noise
result = {result}"""
_PLAIN = "    (clean,) = session.run(None, feed)"
_GUIDED = """\
    (towards,) = session.run(None, feed | {"withheld": np.zeros(batch, bool)})
    (away,) = session.run(None, feed | {"withheld": np.ones(batch, bool)})
    clean = away + about["guidance"] * (towards - away)"""
_CLIP = """
    limit = np.float32(about["clip"])[:, None, None]
    clean = clean.clip(-limit, limit)"""


def sampling(model: Model) -> dict[str, Any]:
    """The model's own noise levels, guidance, and bound on each channel of an estimate."""
    if not isinstance(model, Diffusion | Music):
        return {}
    settings: Any = model.config.sampling
    times = getattr(settings, "times", ())
    process: Any = model.process
    levels = process.levels_at(times) if times else process.levels(settings.steps)
    about: dict[str, Any] = {}
    if isinstance(model, Diffusion):
        if model.config.conditioner:
            about["guidance"] = model.config.conditioner.guidance
        if settings.clip:
            about["clip"] = model.latents.limit.flatten().tolist() if model.latents else [1.0]
    return about | {"levels": [level._asdict() for level in levels]}


def usage(model: Model, description: Mapping[str, Any]) -> str:
    parts = ["Axes with a name are free. `onnx.json` says all this for programs."]
    for file, graph in description["graphs"].items():
        rows = [
            (f"{way[:-4]}: {name}", p["type"], ", ".join(map(str, p["shape"])), p["meaning"])
            for way in ("inputs", "outputs")
            for name, p in graph[way].items()
        ]
        checked = f"At two sizes, onnxruntime differed from PyTorch by {graph['difference']:.1g}."
        parts += [f"### {file}", table(("Tensor", "Type", "Shape", "Meaning"), rows), checked]
    return "\n\n".join([*parts, "### Example", f"```python\n{_program(model, description)}\n```"])


def _program(model: Model, description: Mapping[str, Any]) -> str:
    file, graph = next(g for g in description["graphs"].items() if not g[0].startswith("style"))
    sizes = {"height": model.spec.height, "width": model.spec.width, "words": 8}

    def shape(name: str) -> str:
        axes = [str(sizes.get(axis, axis)) for axis in graph["inputs"][name]["shape"]]
        return ", ".join(axes)

    def stand_in(name: str) -> str:
        kind, size = graph["inputs"][name]["type"], shape(name)
        size = f"({size})" if "," in size else size
        if name in ("noise", "style"):
            return f"{name} = random.standard_normal({size}, np.float32)\n"
        return f'{name} = np.{"ones" if kind == "bool" else "zeros"}({size}, "{kind}")  # yours\n'

    is_guided = "guidance" in description
    own = {"noisy", "time", "alpha", "sigma", *["withheld"] * is_guided}
    names = [name for name in graph["inputs"] if name not in own]
    start = _START.format(file=file) + "".join(map(stand_in, names))
    asked = [f'"{name}": {name}' for name in names]
    if "levels" not in description:
        call = f"result = session.run(None, {{{', '.join(asked)}}})[0]"
        return start.removeprefix("import json\n\n") + call
    result = "x > 0.5" if isinstance(model, Music) else "((x + 1) / 2).clip(0, 1)"
    if "decoder.onnx" in description["graphs"]:
        result = 'onnxruntime.InferenceSession("decoder.onnx").run(None, {"latents": x})[0]'
    return start + _LOOP.format(
        shape=shape("noisy").removeprefix("batch, "),
        asked="".join(f", {entry}" for entry in asked),
        denoise=(_GUIDED if is_guided else _PLAIN) + _CLIP * ("clip" in description),
        result=result,
    )
