"""A timed run gets its training, however it is paused, and says little about its pace."""

import os
import subprocess
import sys
import time
from unittest import mock

import pytest
from faults import in_a_fork
from support.toys import Regression, fit, line_data

import impasto
from impasto.engine.checkpointer import Checkpointer
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.stopwatch import Stopwatch

MINUTE = {"train.steps": None, "train.minutes": 1, "log.every": None, "validation.every": 10}


class Clock:
    """Time passes when it is told to. In a pause, the process's CPU time stands still."""

    def __init__(self):
        self.wall = self.cpu = 0.0

    def work(self, seconds):
        self.wall, self.cpu = self.wall + seconds, self.cpu + seconds

    def pause(self, seconds):
        self.wall += seconds


@pytest.fixture
def clock():
    clock = Clock()
    fake = mock.Mock(perf_counter=lambda: clock.wall, process_time=lambda: clock.cpu)
    with mock.patch("impasto.engine.stopwatch.time", fake):
        yield clock


def timed_run(clock, out, pauses=lambda _place, _count: 0, pace=lambda: 1.4):
    """A minute of steps at `pace`. Each visit to a place lasts as long as `pauses` says."""
    counts, save = {}, Checkpointer.save

    def visit(place):
        counts[place] = counts.get(place, 0) + 1
        clock.pause(pauses(place, counts[place]))

    class Paused(Regression):
        def loss(self, batch, step):
            visit("step" if "save" in counts else "calibration")
            clock.work(pace())
            return super().loss(batch, step)

        def validate(self, batch, step):
            visit("validation")
            return super().validate(batch, step)

    with mock.patch.object(Checkpointer, "save", lambda *a: (visit("save"), save(*a))):
        fit(Paused(), out, MINUTE, validation=line_data(4))
    return Checkpoints(out).progress()


@pytest.mark.slow(but=["step-*-70", "step-*-30", "calibration-*-70"])
@pytest.mark.parametrize(
    ("place", "visits", "seconds"),
    [
        ("step", [1], 70),
        ("step", [25], 30),
        ("step", [10], 7200),
        ("step", range(99), 0.5),
        ("calibration", [1], 70),
        ("calibration", range(99), 5),
        ("validation", range(99), 20),
        ("save", range(99), 20),
    ],
)
def test_a_pause_costs_no_training(clock, tmp_path, place, visits, seconds):
    def pauses(where, count):
        return seconds if where == place and count in visits else 0

    unbroken = timed_run(clock, tmp_path / "unbroken")
    assert unbroken["step"] > 35
    assert timed_run(clock, tmp_path / "paused", pauses) == unbroken
    assert clock.wall > clock.cpu


@pytest.mark.parametrize(("growth", "lines"), [(-0.02, 0), (0.02, 1)])
def test_a_changing_speed_is_told_at_most_once(clock, tmp_path, capsys, growth, lines):
    timed_run(clock, tmp_path, pace=lambda: max(0.3, 1 + growth * clock.cpu))
    assert capsys.readouterr().err.count("than calibrated") == lines
    assert clock.cpu < 68
    assert impasto.Run(tmp_path).metrics()[-1]["step"] == impasto.Run(tmp_path).step


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch is safe to fork only there")
def test_the_stopwatch_counts_a_wait_but_not_a_real_stop():
    def stopped_for_a_second():
        script = f"kill -STOP {os.getpid()}; sleep 1; kill -CONT {os.getpid()}"
        began = time.perf_counter()
        with Stopwatch() as stopwatch:
            subprocess.run(["sh", "-c", script], check=True)
            time.sleep(0.5)
            assert 0.2 < stopwatch.seconds() < time.perf_counter() - began - 0.9

    outcome = in_a_fork(stopped_for_a_second)
    assert outcome.status == 0, outcome.text
