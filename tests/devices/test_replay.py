"""Short steps are replayed from CUDA graphs: on the simulated device, which imitates those."""

from unittest import mock

import pytest
import torch
from simulated_cuda import Graph, simulated_cuda
from support.runs import assert_same_bits, rows_of, stopped_at
from support.toys import Regression, fit
from tiny_runs import ONLY_STEPS, TinyRuns, every_replayable_recipe

import impasto
from impasto import Loss
from impasto.core.seeds import Noise
from impasto.engine.graphs import Graphs
from impasto.engine.learner import Learner
from impasto.models.translation.denoise import DenoiseRecipe
from impasto.planning.hardware import Hardware

STEPS = ONLY_STEPS | {"train.device": "auto", "train.steps": 5}
EAGER = {"train.compile": False}
# Enough for the rarest phase to be replayed too.
LONGER = {"gan": 12, "gan+text": 12, "diffusion+augmented": 8}


def logged(run):
    return [{k: v for k, v in row.items() if "/" in k} for row in rows_of(run)]


def assert_same_run(run, expected):
    assert_same_bits(run, expected)
    assert logged(run) == logged(expected)


@every_replayable_recipe
@pytest.mark.slow(but=["gan+sketch+critic"])
def test_a_replayed_run_has_the_bits_of_an_eager_one(recipe, request, capsys):
    runs, settings = TinyRuns(recipe, request), STEPS | {"train.steps": LONGER.get(recipe, 5)}
    with simulated_cuda() as device:
        eager = runs.train("eager", settings | EAGER)
        assert not device.replays
        replayed = runs.train("replayed", settings)
    assert "cannot be replayed" not in capsys.readouterr().err
    assert device.replays >= 3
    assert_same_run(replayed, eager)


@pytest.mark.slow
def test_dropout_validation_and_a_resume_change_no_bit(request):
    runs = TinyRuns("diffusion", request)
    settings = STEPS | {"train.steps": 10, "model.network.dropout": 0.2}
    with simulated_cuda() as device:
        eager = runs.train("eager", settings | EAGER)
        with stopped_at(5):
            runs.train("replayed", settings | {"preview.every": 4, "validation.every": 4})
        before = device.replays
        replayed = impasto.resume(runs.folder / "replayed")
    assert 0 < before < device.replays
    assert_same_bits(replayed, eager)


def waiting(self, batch, step, loss=DenoiseRecipe._loss):
    batch["a"].sum().item()
    return loss(self, batch, step)


def counting(self, batch, step, loss=DenoiseRecipe._loss):
    return Loss({"error": 2**step.index * loss(self, batch, step).terms["error"]})


FAULTS = {
    "a wait": (DenoiseRecipe, "_loss", waiting),
    "a number from Python": (DenoiseRecipe, "_loss", counting),
    "a capture": (Graph, "after", mock.Mock(side_effect=torch.OutOfMemoryError("no room"))),
    "a replay": (Graph, "replay", lambda graph: None),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow(but=["a number*"])
def test_after_a_fault_the_run_goes_on_as_an_eager_one(fault, request, capsys):
    runs = TinyRuns("denoise", request)
    with simulated_cuda(), mock.patch.object(*FAULTS[fault]):
        eager = runs.train("eager", STEPS | EAGER)
        tried = runs.train("tried", STEPS)
    assert capsys.readouterr().err.count("cannot be replayed") == 1
    assert_same_run(tried, eager)


def changing_late(self, batch, step, loss=DenoiseRecipe._loss):
    return Loss({"error": (1 if step.index < 4 else 2) * loss(self, batch, step).terms["error"]})


@pytest.mark.slow
def test_a_graph_is_checked_again_and_given_up_if_its_step_has_changed(request, capsys):
    runs = TinyRuns("denoise", request)
    with (
        simulated_cuda() as device,
        mock.patch.object(DenoiseRecipe, "_loss", changing_late),
        mock.patch("impasto.engine.graphs.REPLAYS_BETWEEN_CHECKS", 1),
    ):
        eager = runs.train("eager", STEPS | EAGER)
        tried = runs.train("tried", STEPS)
    assert device.replays >= 3
    assert "a replay gave other numbers" in capsys.readouterr().err
    assert_same_run(tried, eager)


@pytest.mark.slow
def test_graphs_give_way_before_the_micro_batch_does(request, capsys):
    def crowded(learner, phase, *arguments, accumulate=Learner._accumulate):
        if learner.step == 4 and not refusals:
            refusals.append(phase.name)
            raise torch.OutOfMemoryError("no room")
        return accumulate(learner, phase, *arguments)

    runs, refusals = TinyRuns("denoise", request), []
    with simulated_cuda():
        eager = runs.train("eager", STEPS | EAGER)
        with mock.patch.object(Learner, "_accumulate", crowded):
            tried = runs.train("tried", STEPS)
    said = capsys.readouterr().err
    assert "cannot be replayed from CUDA graphs (no room)" in said
    assert "ran out of memory" not in said
    assert_same_run(tried, eager)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "memory_in_use"), [({"train.deterministic": True}, 0.1), ({}, 0.5)]
)
def test_exact_runs_and_large_steps_get_no_graphs(settings, memory_in_use, request):
    runs = TinyRuns("denoise", request)
    with simulated_cuda(memory_in_use=memory_in_use) as device:
        runs.train("run", STEPS | settings)
    assert device.kernels
    assert not device.replays


@pytest.mark.slow
def test_no_graph_outlives_its_run(request):
    """One that the garbage collector freed could spoil a capture of the next stage."""
    with (
        simulated_cuda() as device,
        mock.patch.object(Graphs, "run", autospec=True, side_effect=Graphs.run) as spy,
    ):
        TinyRuns("denoise", request).train("run", STEPS)
    graphs = spy.call_args.args[0]
    assert device.replays
    assert not graphs.falls_back(MemoryError())


def test_noise_that_is_drawn_ahead_goes_only_to_the_draw_that_it_was_made_for():
    def noise(step):
        return Noise("train", step, rows=range(3), total=3)

    first = noise(0)
    draws = first.recorded()
    first.normal(2), first.normal(4)
    ahead = noise(1).drawn(draws)
    supplied, plain = noise(1).supplied(ahead), noise(1)
    assert supplied.normal(2) is ahead[draws[0]]
    assert plain.normal(2).equal(ahead[draws[0]])
    assert supplied.uniform(4).equal(plain.uniform(4))


def test_a_users_own_class_is_never_replayed(tmp_path):
    class Own(Regression):
        is_replayable = True

    with simulated_cuda() as device:
        fit(Own(), tmp_path, {"train.device": "auto"})
    assert device.kernels
    assert not device.replays


@pytest.mark.slow
def test_a_timed_run_is_calibrated_on_replayed_steps(request):
    runs = TinyRuns("denoise", request)
    seen = []

    def note(learner, paces, seconds):
        seen.append(device.replays)
        return 2

    with (
        simulated_cuda() as device,
        mock.patch("impasto.engine.trainer.plan_for", note),
        mock.patch("impasto.planning.hardware.measure", return_value=Hardware.nominal("cpu")),
    ):
        runs.train("run", STEPS | {"train.steps": None, "train.minutes": 0.001})
    assert seen[0] >= 3
