"""The smallest sharded run. test_sharding.py has real recipes, and moves them between layouts."""

import torch
from safetensors.torch import load_file
from support.toys import Regression, fit
from torch import nn

from impasto.engine.distributed.launcher import launch


def layers():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 7), nn.Linear(7, 1))


def _train_sharded(out):
    fit(Regression(layers), out, {"train.shard": True})


def test_two_shards_agree_with_one_process(tmp_path):
    launch(_train_sharded, tmp_path / "two", 2)
    fit(Regression(layers), tmp_path / "one")
    assert len(list(max(tmp_path.glob("two/checkpoints/*.shards")).iterdir())) == 2
    torch.testing.assert_close(
        *(load_file(tmp_path / run / "model" / "model.safetensors") for run in ("one", "two"))
    )
