"""Stopping runs, and comparing what they have stored."""

import signal
import socket
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import impasto
from impasto.engine.learner import Learner


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def after_each_step(function):
    advance = Learner.advance

    def watched(learner, *arguments):
        scheduled = advance(learner, *arguments)
        function(learner)
        return scheduled

    with mock.patch.object(Learner, "advance", watched):
        yield


@contextmanager
def stopped_at(step, number=signal.SIGINT):
    """The training inside gets a real signal during `step`, and must end with `Interrupted`."""
    with (
        after_each_step(lambda learner: learner.step == step and signal.raise_signal(number)),
        pytest.raises(impasto.Interrupted) as stop,
    ):
        yield
    assert stop.value.step == step


def final_state(run):
    """Every tensor of the newest checkpoint and of the exported model."""
    run = Path(run)
    exported = load_file(run / "model" / "model.safetensors")
    newest = max((run / "checkpoints").glob("*.safetensors"))
    return load_file(newest) | {f"exported/{name}": value for name, value in exported.items()}


def assert_same_bits(one, other):
    torch.testing.assert_close(final_state(one), final_state(other), rtol=0, atol=0)


def assert_nearly_the_same(one, other):
    """Rounding can tip a unit over the kink of a ReLU, which shows in the optimizers' moments."""
    ours, theirs = final_state(one), final_state(other)
    for name in [name for name in ours if "/optimizer/" in name]:
        if (ours[name] - theirs[name]).norm() < 0.01 * ours[name].norm():
            del ours[name], theirs[name]
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-4)


def rows_of(run):
    """The log, without the one number that depends on the clock."""
    rows = impasto.Run(Path(run)).metrics()
    return [{key: v for key, v in row.items() if key != "images_per_second"} for row in rows]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
