"""The ONNX writer: a file for each graph, checked in onnxruntime, and described in onnx.json."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from impasto.core.errors import ImpastoError, first_line
from impasto.core.extras import require
from impasto.core.model import Model
from impasto.core.notices import notice, warn
from impasto.core.seeds import CPU, forked, reseed
from impasto.interop.encoder_copy import copy_encoder
from impasto.interop.onnx.graphs import Graph, Loop, Port, Sizes
from impasto.interop.onnx.loops import write_loop
from impasto.interop.onnx.stand_ins import SHARED, StandIns, traceable
from impasto.interop.onnx.tracing import OPSET, trace
from impasto.interop.onnx.usage import Sampling, program, tensor_tables
from impasto.storage.atomic import write_json
from impasto.storage.model_paths import is_path

VERSION = 1
_TOLERANCE = 2e-3
# Rounding may tip a choice between two codes that are about equally near.
_TIPPED_TOKENS = 0.01

M = TypeVar("M", bound=Model)


class _GraphError(ImpastoError):
    """A graph cannot be traced, or does not give what the model gives."""


def write_graphs(
    model: M,
    folder: Path,
    graphs_of: Callable[[M, bool], Iterable[Graph]],
    *,
    stand_ins: StandIns | None = None,
    sampling: Sampling | None = None,
) -> str:
    """Write the files, and return the card's section on their use, which runs the first graph.

    `graphs_of(model, free)` gives graphs that take pictures of any size if `free` is true, and
    otherwise those of the size of training. The latter serve where the former cannot be traced.
    """
    free, fixed = (list(graphs_of(model, is_free)) for is_free in (True, False))
    for package in ("onnx", "onnxscript", "onnxruntime"):
        require(package, extra="onnx", purpose="ONNX export")
    stand_ins = {**SHARED, **(stand_ins or {})}
    graphs = {}
    for graph, fixed_size in zip(free, fixed, strict=True):
        path = folder / f"{graph.name}.onnx"
        try:
            graphs[path.name] = _write_graph(model, graph, path, stand_ins)
        except _GraphError as error:
            if _axes(graph) == _axes(fixed_size):
                raise
            graphs[path.name] = _write_graph(model, fixed_size, path, stand_ins)
            warn(f"{path.name} takes only the size of training. With a free size: {error}")
    description = {"format_version": VERSION, "opset": OPSET, "graphs": graphs}
    if model.spec.classes:
        description["classes"] = model.spec.classes
    text = model.spec.text
    if text is not None and text.encoder:
        encoder = text.encoder
        if is_path(encoder):
            encoder = f"./{copy_encoder(Path(encoder), folder)}"
        description |= {"text_encoder": encoder, "text_encoder_revision": text.revision}
    if sampling is not None:
        description |= sampling.settings
    write_json(folder / "onnx.json", description)

    def example(title: str, graph: Graph, loop: Sampling | None) -> str:
        code = program(graph, graphs[f"{graph.name}.onnx"]["inputs"], model.spec, loop)
        return f"### {title}\n\n```python\n{code}\n```"

    sections = [tensor_tables(graphs)]
    if isinstance(free[0], Loop):
        sections.append(example("Example", free[0], None))
        sections.append(example("With a sampler of your own", free[1], sampling))
    else:
        sections.append(example("Example", free[0], sampling))
    return "\n\n".join(sections)


def _axes(graph: Graph) -> list[tuple[int | str, ...]]:
    return [port.axes for port in graph.inputs.values()]


def _write_graph(model: Model, graph: Graph, path: Path, stand_ins: StandIns) -> dict[str, Any]:
    """Trace a graph at one size, and check it at two others. Returns its entry in onnx.json."""
    traced, trials = _sizes_for(graph, model.spec.height, model.spec.width)

    def program_of(part: Graph) -> Any:
        example = list(_example(part, traced).values())
        with traceable(model, stand_ins):
            return trace(model, part, example)

    try:
        if isinstance(graph, Loop):
            write_loop(graph, path, lambda part: program_of(part).model_proto)
        else:
            program_of(graph).save(path)
        entry = _checked(graph, path, trials)
    except OSError:
        raise
    except Exception as error:  # the tracer, the translator and the runtime have their own kinds
        raise _GraphError(
            f"{path.name} cannot be made to agree with the model: {_cause(error)}. In a network "
            "of your own, write x.shape[0] for len(x). --format impasto holds any model."
        ) from error
    notice(f"{path.name} agrees with the model at two sizes, to {entry['difference']:.1g}.")
    return entry


def _sizes_for(graph: Graph, height: int, width: int) -> tuple[Sizes, list[Sizes]]:
    """The sizes at which to trace a graph, and those at which to check it."""
    usual = Sizes(1, height, width, 1)
    if not any(isinstance(axis, str) for axis in _axes(graph)[0][2:]):
        return Sizes(2, height, width, 5), [usual, Sizes(3, height, width, 7)]
    # Odd, so that padding is traced rather than skipped; and no grid is a single position, which
    # the tracer would take to hold for ever.
    traced = Sizes(2, 2 * max(height, 256) + 1, 2 * max(width, 256) + 515, 5)
    return traced, [usual, Sizes(3, height + 13, width + 22, 7)]


def _checked(graph: Graph, path: Path, trials: Iterable[Sizes]) -> dict[str, Any]:
    """Compare the file in onnxruntime with the graph's function, and describe it for onnx.json."""
    runtime = require("onnxruntime", extra="onnx", purpose="ONNX export")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    difference = 0.0
    for sizes in trials:
        inputs = _example(graph, sizes)
        with torch.no_grad():
            result = graph.function(**inputs)
        ours = [result] if isinstance(result, Tensor) else result
        theirs = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        for one, other in zip(ours, map(torch.from_numpy, theirs), strict=True):
            difference = max(difference, _difference(one, other, isinstance(graph, Loop)))
    return {
        "inputs": _describe(graph.inputs, inputs.values()),
        "outputs": _describe(graph.outputs, ours),
        "difference": difference,
    }


def _cause(error: BaseException) -> str:
    """The innermost error's message. Those around it only ask for a bug report."""
    return _cause(error.__cause__) if error.__cause__ else first_line(error)


def _example(graph: Graph, sizes: Sizes) -> dict[str, Tensor]:
    with forked():
        reseed(CPU, "onnx", *sizes)
        return {name: port.example(sizes) for name, port in graph.inputs.items() if port.example}


def _difference(ours: Tensor, theirs: Tensor, is_sampled: bool) -> float:
    """The largest difference, relative where values pass 1; of tokens, the share that differs.

    Of samples it is the median, as rounding grows over the steps, and may tip a token.
    """
    if ours.shape != theirs.shape:
        raise ValueError(f"it gives {tuple(theirs.shape)} in place of {tuple(ours.shape)}")
    limit = _TOLERANCE
    if is_sampled:
        difference = (ours - theirs).abs().median()
    elif ours.is_floating_point():
        difference = (ours - theirs).abs().max() / ours.abs().max().clamp(min=1)
    else:
        difference = (ours != theirs).float().mean()
        limit = max(_TIPPED_TOKENS, 1 / ours.numel())
    if not difference <= limit:
        raise ValueError(f"onnxruntime's result differs by {difference:.2g}")
    return float(difference)


def _describe(ports: Mapping[str, Port], values: Iterable[Tensor]) -> dict[str, Any]:
    def entry(port: Port, value: Tensor) -> dict[str, Any]:
        return {"type": str(value.numpy().dtype), "shape": port.axes, "meaning": port.meaning}

    return {name: entry(port, x) for (name, port), x in zip(ports.items(), values, strict=True)}
