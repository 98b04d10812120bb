"""Timed runs on a CPU that has bf16, with a stand-in for the CPU and for the clock."""

from types import SimpleNamespace

import pytest
import torch
from support.runs import assert_same_bits, stopped_at
from support.toys import Regression, fit

import impasto
from impasto.engine import cpu as this_cpu
from impasto.engine.checkpoints import Checkpoints

TIMED = {"train.steps": None, "train.minutes": 3, "log.every": None, "checkpoint.every": None}


@pytest.fixture
def cpu(monkeypatch):
    """Time passes only when a loss is computed: by `seconds` for the precision in use."""
    cpu = SimpleNamespace(now=0.0, seconds={"fp32": 8.0, "bf16": 4.0}, used=[], has_bf16=True)
    loss = Regression.loss

    def timed(*arguments):
        cpu.used.append("bf16" if torch.is_autocast_enabled("cpu") else "fp32")
        cpu.now += cpu.seconds[cpu.used[-1]]
        return loss(*arguments)

    monkeypatch.setattr(Regression, "loss", timed)
    monkeypatch.setattr(this_cpu, "has_bf16", lambda: cpu.has_bf16)
    for name in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(f"time.{name}", lambda: cpu.now)
    return cpu


def counted_like(timed, precision):
    steps = impasto.Run(timed).step
    settings = TIMED | {"train.minutes": None, "train.steps": steps, "train.precision": precision}
    fit(Regression(), out := timed.with_name("counted"), settings)
    return out


def test_a_faster_bf16_is_taken_and_a_resume_keeps_it(cpu, tmp_path, capsys):
    with stopped_at(3):
        fit(Regression(), run := tmp_path / "timed", TIMED)
    assert "bf16 is 2.0 times as fast" in capsys.readouterr().err
    cpu.has_bf16 = False
    fit(Regression(), run, TIMED)
    assert "began in bf16" in capsys.readouterr().err
    assert impasto.Run(run).step > 180 / 8
    assert_same_bits(run, counted_like(run, "bf16"))


def test_a_resume_may_ask_for_fp32(cpu, tmp_path):
    with stopped_at(3):
        fit(Regression(), tmp_path, TIMED)
    cpu.used.clear()
    fit(Regression(), tmp_path, TIMED | {"train.precision": "fp32"})
    assert set(cpu.used) == {"fp32"}


def test_a_program_that_starts_during_the_trial_does_not_hide_the_gain(cpu, tmp_path, capsys):
    class Crowded(Regression):
        def loss(self, batch, step):
            if torch.is_autocast_enabled("cpu"):
                cpu.seconds = {"fp32": 16.0, "bf16": 8.0}
            return super().loss(batch, step)

    fit(Crowded(), tmp_path, TIMED)
    assert "bf16 is 2.0 times as fast" in capsys.readouterr().err


def test_a_small_gain_leaves_no_trace(cpu, tmp_path):
    cpu.seconds["bf16"] = 7.5
    fit(Regression(), run := tmp_path / "timed", TIMED)
    assert "bf16" in cpu.used
    assert_same_bits(run, counted_like(run, "fp32"))


def test_a_trial_that_fails_says_so_and_leaves_no_trace(cpu, tmp_path, capsys):
    class Fussy(Regression):
        def loss(self, batch, step):
            if step.noise.rows.start:  # by then the first micro-batch has left a gradient
                self.model(batch[0]).detach().numpy()
            return super().loss(batch, step)

    halves = {"train.micro_batch_size": 2}
    fit(Fussy(), tmp_path / "timed", TIMED | halves)
    assert "a trial in bf16 has failed" in capsys.readouterr().err
    steps = {"train.minutes": None, "train.steps": impasto.Run(tmp_path / "timed").step}
    fit(Fussy(), tmp_path / "counted", TIMED | halves | steps)
    assert_same_bits(tmp_path / "timed", tmp_path / "counted")


@pytest.mark.parametrize(
    ("settings", "has_bf16"),
    [
        ({"train.minutes": None, "train.steps": 5}, True),
        ({"train.minutes": 2}, True),
        ({"train.precision": "fp32"}, True),
        ({}, False),
    ],
)
def test_other_runs_never_try_it(cpu, tmp_path, settings, has_bf16):
    cpu.has_bf16 = has_bf16
    fit(Regression(), tmp_path, TIMED | settings)
    assert set(cpu.used) == {"fp32"}


def test_a_run_stored_without_a_measurement_stays_in_fp32(cpu, tmp_path, monkeypatch):
    save = Checkpoints.save

    def as_released(checkpoints, step, state, *rest):
        del state["measured_precision"]
        save(checkpoints, step, state, *rest)

    monkeypatch.setattr(Checkpoints, "save", as_released)
    cpu.has_bf16 = False
    with stopped_at(3):
        fit(Regression(), tmp_path, TIMED)
    cpu.has_bf16 = True
    fit(Regression(), tmp_path, TIMED | {"train.minutes": 6})
    assert set(cpu.used) == {"fp32"}


@pytest.mark.parametrize("unit", ["avx512_bf16", "amx_bf16", "bf16", "avx512_f"])
def test_the_unit_is_read_from_the_cpus_capabilities(monkeypatch, unit):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {unit: True}, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert this_cpu.has_bf16() == ("bf16" in unit)
