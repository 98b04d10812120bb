"""Replaying a function's kernels from a CUDA graph, with one launch in place of hundreds.

No Python runs in a replay, so the function may depend only on tensors. Nothing is compiled.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from impasto.core.nested import cloned, copy_all, map_tensors, tensors_in
from impasto.core.notices import warn_here
from impasto.core.seeds import forked
from impasto.engine.compiler import reason_of

CALLS_BEFORE_REPLAY = 2
"""One captures the graph, and the next checks it."""

REPLAYS_BETWEEN_CHECKS = 200

_MOST_FORMS = 4
# Each graph keeps its own memory. A step that needs more than this is not bound by its launches.
_SHARE_OF_MEMORY = 1 / 3
_TOLERANCE = 0.05  # a GPU's own runs differ, as it adds in no fixed order


@dataclass
class _Form:
    """One function, for inputs of one shape."""

    graph: Any = None
    replays_until_check: int = 0
    is_too_large: bool = False
    inputs: Sequence[Tensor] = ()
    outputs: Any = None


class Graphs:
    """Runs functions eagerly, until a graph has given the same. A failure turns graphs off.

    Each graph is checked again now and then, in case its function has come to do something else.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.is_on = True
        self._backend: Any = torch.get_device_module(device)
        self._stream = self._backend.Stream()
        self._forms: dict[Hashable, dict[Hashable, _Form]] = {}

    def reset(self) -> None:
        self._forms.clear()

    def falls_back(self, error: Exception) -> bool:
        """Give up the graphs for their memory, if there are any. If so, the work may fit now."""
        forms = (form for named in self._forms.values() for form in named.values())
        holds_memory = any(form.graph is not None for form in forms)
        if holds_memory:
            self._give_up(reason_of(error) or "out of memory")
        return holds_memory

    def run(
        self,
        name: Hashable,
        function: Callable[[Any], Sequence[Any]],
        inputs: Any,
        *,
        reads: Sequence[Tensor] = (),
        changes: Sequence[Tensor] = (),
    ) -> Any:
        """`function(inputs)`, whose results are valid until the next call with this `name`.

        Args:
            inputs: Nested tensors, which a replay copies. Other leaves keep their first values.
            reads: Other tensors that it uses, such as weights.
            changes: Those that it writes to, such as running statistics.
        """
        form = self._form(name, tensors_in(inputs), [*reads, *changes])
        if form is None or form.is_too_large:
            return function(inputs)
        if form.replays_until_check:
            form.replays_until_check -= 1
            return self._replayed(form, inputs)
        if form.graph is None:
            with self._trial(changes):
                self._capture(form, function, inputs)
            return function(inputs)
        with self._trial(changes):
            self._replayed(form, inputs)
        results = function(inputs)
        if self.is_on:
            self._check(form, results)
        return results

    def _check(self, form: _Form, results: Sequence[Any]) -> None:
        """Compare the latest replay with eager results. If those are not finite, it stays open."""
        parts = zip(form.outputs, results, strict=True)
        measures = [_error_and_length(*part) for part in parts if tensors_in(part)]
        if not all(math.isfinite(length) for _, length in measures):
            return
        if all(error <= _TOLERANCE * length for error, length in measures):
            form.replays_until_check = REPLAYS_BETWEEN_CHECKS
        else:
            self._give_up("a replay gave other numbers")

    def _form(self, name: Hashable, inputs: list[Tensor], state: list[Tensor]) -> _Form | None:
        if not self.is_on:
            return None
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        key = shapes, tuple(map(Tensor.data_ptr, state))
        forms = self._forms.setdefault(name, {})
        if key not in forms and len(forms) < _MOST_FORMS:
            forms[key] = _Form()
        return forms.get(key)

    @contextmanager
    def _trial(self, changes: Sequence[Tensor]) -> Iterator[None]:
        """Work that leaves no trace, and whose failure only turns graphs off."""
        before = cloned(changes)
        with forked(self.device):
            try:
                yield
            except RuntimeError as error:
                self._give_up(reason_of(error))
                # A capture that was cut short leaves the random generator waiting for its end.
                with suppress(RuntimeError), self._capturing(self._backend.CUDAGraph()):
                    torch.zeros(1, device=self.device)
        copy_all(list(changes), before)

    def _capture(self, form: _Form, function: Callable[[Any], Any], inputs: Any) -> None:
        own_inputs = map_tensors(Tensor.clone, inputs)
        self._backend.empty_cache()  # so that what is reserved below is what this function needs
        # A wait for the device would spoil the capture. In a rehearsal it is an ordinary error.
        with self._aside(), self._refusing_waits():
            function(own_inputs)
        total = self._backend.get_device_properties(self.device).total_memory
        form.is_too_large = self._backend.memory_reserved(self.device) > _SHARE_OF_MEMORY * total
        if form.is_too_large:
            self._backend.empty_cache()  # no other stream could use the rehearsal's memory
            return
        graph = self._backend.CUDAGraph()
        with self._capturing(graph):
            form.outputs = function(own_inputs)
        form.graph, form.inputs = graph, tensors_in(own_inputs)

    def _replayed(self, form: _Form, inputs: Any) -> Any:
        with torch.no_grad():
            torch._foreach_copy_(list(form.inputs), tensors_in(inputs))
        form.graph.replay()
        return form.outputs

    def _give_up(self, reason: str) -> None:
        self.is_on = False
        self.reset()
        warn_here(
            f"a step cannot be replayed from CUDA graphs ({reason}). The run goes on without them, "
            "more slowly. train.compile=false saves the attempt."
        )

    @contextmanager
    def _capturing(self, graph: Any) -> Iterator[None]:
        # Other threads, such as the loader's, go on using the device.
        options = {"stream": self._stream, "capture_error_mode": "thread_local"}
        with self._aside(), self._backend.graph(graph, **options):
            yield

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """On the stream that captures, whose libraries must have been used once before."""
        main = self._backend.current_stream()
        self._stream.wait_stream(main)
        try:
            with self._backend.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    @contextmanager
    def _refusing_waits(self) -> Iterator[None]:
        before = self._backend.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # that it is a prototype
            self._backend.set_sync_debug_mode("error")
        try:
            yield
        finally:
            self._backend.set_sync_debug_mode(before)


def _error_and_length(replayed: Any, eager: Any) -> list[float]:
    """The norms of the difference and of `eager`, each over all of its nested tensors."""
    pairs = zip(tensors_in(replayed), tensors_in(eager), strict=True)
    floats = ((first.float(), second.float()) for first, second in pairs)
    norms = [torch.stack([(first - second).norm(), second.norm()]) for first, second in floats]
    return torch.stack(norms).norm(dim=0).tolist()
