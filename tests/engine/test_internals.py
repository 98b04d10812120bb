"""PyTorch's private calls against their public forms.

To add a version to `internals.TESTED_VERSIONS`, name it there and here, and run this file on it.
"""

import multiprocessing

import pytest
import torch
from support.runs import assert_same_bits, rows_of
from support.toys import Regression, fit
from torch import nn

from impasto.engine import internals


def test_private_calls_are_made_only_on_the_versions_named_here():
    assert internals.TESTED_VERSIONS == ("2.13",)
    assert torch.__version__.startswith("2.13.") == internals.ARE_TESTED


def wide():
    first = nn.Linear(2, 16), nn.BatchNorm1d(16)
    return nn.Sequential(*first, nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))


@pytest.mark.skipif(not internals.ARE_TESTED, reason="only the public forms run on this version")
@pytest.mark.parametrize(("optimizer", "workers"), [("adam", 0), ("adamw", 0), ("muon", 1)])
def test_the_public_forms_give_the_same_bits(tmp_path, monkeypatch, optimizer, workers):
    table = {"type": optimizer, "lr": 0.01, "weight_decay": 0.1, "clip_norm": 0.5}
    settings = {"optimizers.main": table, "train.workers": workers}
    children = set(multiprocessing.active_children())
    fit(Regression(wide, poisoned=[2]), tmp_path / "private", settings)
    monkeypatch.setattr(internals, "ARE_TESTED", False)
    fit(Regression(wide, poisoned=[2]), tmp_path / "public", settings)
    assert_same_bits(tmp_path / "private", tmp_path / "public")
    assert rows_of(tmp_path / "private")[-1] == rows_of(tmp_path / "public")[-1]
    assert set(multiprocessing.active_children()) <= children
