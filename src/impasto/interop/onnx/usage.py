"""The model card's section on the ONNX files: their tensors, and a program that runs them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from impasto.core.specs import DataSpec
from impasto.interop.card import table
from impasto.interop.onnx.graphs import Graph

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
    feed |= {{"noisy": x{feed}}}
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


class Sampling(NamedTuple):
    """How to sample with a graph that is a denoiser."""

    settings: dict[str, Any]
    """For onnx.json: `levels`, and perhaps `guidance` and `clip`, the bound on each channel."""
    result: str
    """The Python expression that turns the last `x` of the loop into the result."""


def tensor_tables(graphs: Mapping[str, Any]) -> str:
    """Markdown for the `graphs` of onnx.json."""
    parts = ["Axes with a name are free. `onnx.json` says all this for programs."]
    for file, graph in graphs.items():
        rows = [
            (f"{way}: {name}", p["type"], ", ".join(map(str, p["shape"])), p["meaning"])
            for way in ("in", "out")
            for name, p in graph[f"{way}puts"].items()
        ]
        checked = f"At two sizes, onnxruntime differed from PyTorch by {graph['difference']:.1g}."
        parts += [f"### {file}", table(("Tensor", "Type", "Shape", "Meaning"), rows), checked]
    return "\n\n".join(parts)


def program(graph: Graph, ports: Mapping[str, Any], spec: DataSpec, loop: Sampling | None) -> str:
    """Python that runs one graph. `ports` describes its inputs, as onnx.json does."""
    sizes = {"height": spec.height, "width": spec.width, "words": 8}

    def shape(name: str) -> str:
        return ", ".join(str(sizes.get(axis, axis)) for axis in ports[name]["shape"])

    def placeholder(name: str) -> str:
        kind, size = ports[name]["type"], shape(name)
        size = f"({size})" if "," in size else size
        if graph.inputs[name].is_noise:
            return f"{name} = random.standard_normal({size}, np.float32)\n"
        return f'{name} = np.{"ones" if kind == "bool" else "zeros"}({size}, "{kind}")  # yours\n'

    set_by_loop = {"noisy", "time", "alpha", "sigma"}
    denoise = _PLAIN
    if loop is not None and "guidance" in loop.settings:
        set_by_loop.add("withheld")
        denoise = _GUIDED
    names = [name for name in ports if name not in set_by_loop]
    start = _START.format(file=f"{graph.name}.onnx") + "".join(map(placeholder, names))
    feed = [f'"{name}": {name}' for name in names]
    if loop is None:
        call = f"result = session.run(None, {{{', '.join(feed)}}})[0]"
        return start.removeprefix("import json\n\n") + call
    if "clip" in loop.settings:
        denoise += _CLIP
    return start + _LOOP.format(
        shape=shape("noisy").removeprefix("batch, "),
        feed="".join(f", {entry}" for entry in feed),
        denoise=denoise,
        result=loop.result,
    )
