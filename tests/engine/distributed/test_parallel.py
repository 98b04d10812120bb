"""Several processes, in the cases that break `DistributedDataParallel`."""

import os

import pytest
import torch
from safetensors.torch import load_file
from support.runs import assert_nearly_the_same, final_state, rows_of
from support.toys import Regression, fit, line_data, with_batch_norm
from torch import nn

import impasto
from impasto import ImpastoError, Loss, UserError
from impasto.engine.distributed.launcher import launch
from impasto.nn.adversarial import r1_penalty


class Penalised(Regression):
    """A second derivative through batch norm, which leaves the last bias without a gradient."""

    def loss(self, batch, step):
        return Loss({"penalty": r1_penalty(lambda x: self.model(x).square(), batch[0])})


class Branching(Regression):
    """Each micro-batch uses one branch, and none uses the last."""

    def __init__(self):
        super().__init__(lambda: nn.ModuleList(nn.Linear(2, 1) for _ in range(4)))

    def loss(self, batch, step):
        branch = self.model[step.noise.rows.start // 2]
        return Loss({"error": (branch(batch[0]) - batch[1]).square().mean()})


class PoisonedInOneRow(Regression):
    def loss(self, batch, step):
        self.poisoned = {2} if 3 in step.noise.rows else ()
        return super().loss(batch, step)


def layers():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 7), nn.Linear(7, 1))


def _cases(out):
    fit(
        Regression(with_batch_norm), out / "norm", {"train.batch_size": 7}, validation=line_data(17)
    )
    fit(Penalised(with_batch_norm), out / "penalised", {"train.batch_size": 8})
    three_slots = {"train.batch_size": 6, "train.micro_batch_size": 2}
    fit(Branching(), out / "branching", three_slots | {"optimizers.main": {"weight_decay": 0.5}})
    fit(PoisonedInOneRow(), out / "poisoned")
    fit(Regression(), out / "fp16", {"train.precision": "fp16", "train.steps": 12})
    fit(Regression(layers), out / "sharded", {"train.shard": True})
    if "RANK" in os.environ:
        with pytest.raises(UserError, match="same number of micro-batches"):
            fit(Regression(with_batch_norm), out / "uneven", three_slots)
        with pytest.raises(UserError, match="cannot be shared by 2"):
            fit(Regression(), out / "small", {"train.batch_size": 1})
        fit(Regression(), out / "timed", {"train.steps": None, "train.minutes": 0.01})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each case, trained by one process and by two. The two are slow to start, so they do all."""
    folder = tmp_path_factory.mktemp("processes")
    launch(_cases, folder / "two", 2)
    _cases(folder / "one")
    return folder


def test_two_processes_agree_with_one(runs):
    for name in ("norm", "penalised", "branching", "poisoned"):
        one, two = runs / "one" / name, runs / "two" / name
        assert_nearly_the_same(one, two)
        assert rows_of(two) == [pytest.approx(row, 1e-3, 1e-6) for row in rows_of(one)]
    unused = final_state(runs / "two" / "branching")["recipe/model.3.weight"]
    assert torch.equal(unused, Branching().model[3].weight)
    assert rows_of(runs / "two" / "poisoned")[-1]["skipped"] == 1
    assert 0 < rows_of(runs / "two" / "fp16")[-1]["skipped"] < 12
    assert impasto.Run(runs / "two" / "timed").step > 0


def test_two_shards_agree_with_one_process(runs):
    """test_sharding.py has real recipes, and moves them between layouts."""
    assert len(list(max(runs.glob("two/sharded/checkpoints/*.shards")).iterdir())) == 2
    one, two = (runs / name / "sharded/model/model.safetensors" for name in ("one", "two"))
    torch.testing.assert_close(load_file(one), load_file(two))


def _one_dies(out):
    class Dying(Regression):
        def before_phase(self, name):
            if os.environ["RANK"] == "1":
                os._exit(9)

    fit(Dying(), out)


@pytest.mark.slow
def test_a_dead_process_ends_the_others_with_a_message(tmp_path):
    with pytest.raises(ImpastoError, match="Process 1 died with status 9"):
        launch(_one_dies, tmp_path, 2)


@pytest.mark.slow
def test_a_mistake_found_by_one_process_is_reported_once(cli, tmp_path):
    outcome = cli("train", "gan", tmp_path / "none", "--out", tmp_path / "run", "--devices", 2)
    assert outcome.status == 2
    assert outcome.err.count("does not exist") == 1
