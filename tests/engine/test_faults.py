"""The short form of faults.py, and the faults that need a recipe or a dataset of their own."""

import os
import random
import resource
import signal
import sys
from unittest import mock

import faults
import pytest
import torch
from support.runs import assert_nearly_the_same, assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny
from support.toys import Regression, fit, line_data, with_batch_norm
from torch import nn
from torch.utils.data import TensorDataset

import impasto
from impasto import ImpastoError, Phase, UserError
from impasto.engine.checkpoints import Checkpoints

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="PyTorch is safe to fork only there")


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    return faults.Subject("vqgan", faults.write_shapes(folder / "data" / "shapes"), None, folder)


@pytest.mark.slow
@on_linux
def test_kills_at_random_moments_lose_nothing(subject):
    assert faults.kill_at_random(subject, 10, random.Random(0))["saving"]


@pytest.mark.slow(but=["full_disk", "damaged_checkpoint"])
@on_linux
@pytest.mark.parametrize("fault", faults.FAULTS, ids=lambda fault: fault.__name__)
def test_a_fault_is_named_and_loses_nothing(subject, fault):
    faults.inject(fault, subject, random.Random(fault.__name__))


class Greedy(Regression):
    """Two phases. From step 2 on, the second has room for only so many examples."""

    def __init__(self, room, model=None):
        super().__init__(model)
        self.room, self.sizes = room, []

    def phases(self):
        return [Phase("main", self.keeping, "main"), Phase("second", self.using, "main")]

    def keeping(self, batch, step):
        step.keep("x", batch[0])
        return self.loss(batch, step)

    def using(self, batch, step):
        self.sizes.append(len(batch[0]))
        if step.index >= 2 and len(batch[0]) > self.room:
            raise torch.OutOfMemoryError
        return self.loss((step.kept("x"), batch[1]), step)


TWELVE = {"train.batch_size": 12}


def test_out_of_memory_lowers_the_micro_batch_and_applies_each_phase_once(tmp_path, capsys):
    fit(Greedy(12), tmp_path / "roomy", TWELVE)
    assert fit(Greedy(4), tmp_path / "tight", TWELVE).sizes == [12, 12, 12, 6] + [3] * 16
    assert "micro-batches of 3. The batch stays 12" in capsys.readouterr().err
    assert_nearly_the_same(tmp_path / "tight", tmp_path / "roomy")
    assert rows_of(tmp_path / "tight") == [
        pytest.approx(r, 1e-4) for r in rows_of(tmp_path / "roomy")
    ]

    with stopped_at(4):
        fit(Greedy(4), tmp_path / "resumed", TWELVE)
    assert fit(Greedy(4), tmp_path / "resumed", TWELVE).sizes == [3] * 8
    assert_same_bits(tmp_path / "resumed", tmp_path / "tight")
    anew = TWELVE | {"train.steps": 7, "train.micro_batch_size": 4}
    assert fit(Greedy(4), tmp_path / "resumed", anew).sizes == [4] * 3


def test_out_of_memory_during_the_calibration_lowers_it_too(tmp_path):
    class AtOnce(Regression):
        def loss(self, batch, step):
            torch.empty(2**60 * (len(batch[0]) > 2), dtype=torch.uint8)
            return super().loss(batch, step)

    fit(AtOnce(), tmp_path, {"train.steps": None, "train.minutes": 0.003})
    assert impasto.Run(tmp_path).step > 0


@on_linux
def test_a_run_keeps_clear_of_a_cap_on_its_address_space(tmp_path):
    """Four examples fit under the cap, but would leave too little room for generated kernels."""

    class Hoarding(Regression):
        def loss(self, batch, step):
            _held = torch.empty(len(batch[0]), 200 * 2**20, dtype=torch.uint8)
            return super().loss(batch, step)

    def capped():
        fit(Regression(), tmp_path / "warm")
        with open("/proc/self/statm") as file:
            cap = int(file.read().split()[0]) * resource.getpagesize() + 880 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        fit(Hoarding(), tmp_path / "run")

    outcome = faults.in_a_fork(capped)
    assert outcome.status == 0, outcome.text
    assert "micro-batches of 2" in outcome.text


def test_out_of_memory_at_one_example_stops_with_advice(tmp_path):
    with pytest.raises(ImpastoError, match=r"one example at a time.*train\.recompute=true"):
        fit(Greedy(0), tmp_path / "run", {"checkpoint.every": 1})
    fit(Greedy(4), tmp_path / "run")
    fit(Greedy(4), tmp_path / "straight")
    assert_same_bits(tmp_path / "run", tmp_path / "straight")


def test_batch_norm_of_a_single_number_stops_with_advice(tmp_path):
    with pytest.raises(UserError, match=r"single number.*train\.micro_batch_size"):
        fit(Regression(with_batch_norm), tmp_path, {"train.micro_batch_size": 1})


def test_a_preview_that_does_not_fit_is_left_out(tmp_path, capsys):
    with mock.patch.object(Regression, "preview", side_effect=torch.OutOfMemoryError):
        fit(Regression(), tmp_path)
    assert "at step 6, there is no preview" in capsys.readouterr().err


def test_recomputing_keeps_less_and_changes_no_bit(tmp_path):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.norm, self.down = nn.Linear(2, 64), nn.BatchNorm1d(64), nn.Linear(64, 2)

        def forward(self, x):
            return x + self.down(nn.functional.dropout(self.norm(self.up(x)), 0.5, self.training))

    def numbers_kept(out, recompute):
        sizes = []
        recipe = Regression(lambda: nn.Sequential(Block(), Block(), nn.Linear(2, 1)))
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.numel()) or tensor.detach(), lambda tensor: tensor
        ):
            fit(recipe, out, {"train.recompute": recompute, "optimizers.main": {"lr": 1e-3}})
        return sum(sizes)

    assert numbers_kept(tmp_path / "again", True) < numbers_kept(tmp_path / "plain", False) / 10
    assert_same_bits(tmp_path / "again", tmp_path / "plain")
    with pytest.raises(UserError, match="this model has none"):
        fit(Regression(with_batch_norm), tmp_path / "flat", {"train.recompute": True})


class Vanishing(TensorDataset):
    def __init__(self, how):
        super().__init__(*line_data(24).tensors)
        self.how, self.reads = how, 0

    def __getitem__(self, index):
        self.reads += 1
        if self.reads > 12 and self.how == "error":
            raise UserError("7.png is gone.")
        if self.how == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)


@pytest.mark.parametrize("workers", [0, 1])
def test_data_that_cannot_be_read_stops_the_run_after_a_checkpoint(tmp_path, workers):
    with pytest.raises(UserError, match=r"^7\.png is gone\.$"):
        fit(Regression(), tmp_path / "run", {"train.workers": workers}, data=Vanishing("error"))
    assert impasto.Run(tmp_path / "run").step == 3
    for name in ("run", "straight"):
        fit(Regression(), tmp_path / name, data=line_data(24))
    assert_same_bits(tmp_path / "run", tmp_path / "straight")
    assert rows_of(tmp_path / "run") == rows_of(tmp_path / "straight")


def test_loader_workers_that_always_die_stop_the_run_with_advice(tmp_path):
    with (
        faults.deaths_noticed_at_once(),
        pytest.raises(ImpastoError, match=r"died 3 times.*train\.workers=0"),
    ):
        fit(Regression(), tmp_path, {"train.workers": 1}, data=Vanishing("death"))


def test_previews_are_thinned_evenly_and_set_aside_checkpoints_are_bounded(shapes, tmp_path):
    often = {"train.steps": 24, "preview": {"every": 1, "keep": 5}, "checkpoint.keep": 2}
    with stopped_at(9):
        train_tiny("vqvae", shapes, tmp_path, often)
    for step in range(4):
        Checkpoints(tmp_path).path(step).with_suffix(".damaged").touch()
    impasto.resume(tmp_path)
    steps = sorted({int(path.stem[-8:]) for path in (tmp_path / "previews").iterdir()})
    assert (len(steps), steps[0], steps[-1]) == (5, 1, 24)
    assert max(torch.tensor(steps).diff()) <= 2 * 24 / 5
    assert len(list((tmp_path / "checkpoints").iterdir())) == 4
