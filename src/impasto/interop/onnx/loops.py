"""Joining a traced step and a traced finish into one ONNX file, around a `Scan` node."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from impasto.core.extras import require
from impasto.interop.onnx.graphs import Graph, Loop

_MOST_BYTES_IN_ONE_FILE = 2**31 - 2**26


def write_loop(loop: Loop, path: Path, traced: Callable[[Graph], Any]) -> None:
    """Write a loop as one file. `traced` gives one of its two graphs as a `ModelProto`."""
    onnx = require("onnx", extra="onnx", purpose="ONNX export")
    helper = onnx.helper
    model = traced(loop.step)
    described = {value.name: value for value in model.graph.input}
    step = onnx.compose.add_prefix_graph(model.graph, "step/")
    finish = onnx.compose.add_prefix_graph(traced(loop.finish).graph, "finish/")

    def copied(source: str, target: str) -> Any:
        return helper.make_node("Identity", [source], [target])

    def value(name: str, like: Any, axes: Any) -> Any:
        return helper.make_tensor_value_info(name, like.type.tensor_type.elem_type, axes)

    states = len(step.output)
    scanned = [name for name in ("row", "more_noise") if name in described]
    names = [*list(described)[:states], *scanned]
    shared = [copied(name, f"step/{name}") for name in described if name not in names]
    inputs = [value(f"step/{name}", described[name], None) for name in names]
    outputs = [value(state.name, state, None) for state in step.output]
    body = helper.make_graph([*shared, *step.node], "step", inputs, outputs)
    scan = helper.make_node(
        "Scan",
        ["noise"] * states + ["table", *scanned[1:]],
        [finish.input[0].name, *(f"state/{number}" for number in range(1, states))],
        body=body,
        num_scan_inputs=len(scanned),
        scan_input_axes=[0, 1][: len(scanned)],
    )
    ((result, about),) = loop.outputs.items()
    (last,) = finish.output
    whole = helper.make_graph(
        [scan, *finish.node, copied(last.name, result)],
        loop.name,
        [value(name, described.get(name, last), port.axes) for name, port in loop.inputs.items()],
        [value(result, last, about.axes)],
        [onnx.numpy_helper.from_array(loop.table.numpy(), "table")],
    )
    whole.initializer.extend([*step.initializer, *finish.initializer])
    is_large = sum(weight.ByteSize() for weight in whole.initializer) > _MOST_BYTES_IN_ONE_FILE
    model.graph.CopyFrom(whole)
    onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}.data")
