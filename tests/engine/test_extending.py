"""The model at which a run has finished outlives whatever is done to the run afterwards."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from support.runs import assert_same_bits, rows_of, stopped_at
from support.toys import Regression, fit

import impasto
from impasto.engine.checkpointer import Checkpointer
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.finished import finished_models


class Killed(BaseException):
    pass


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def kept(run):
    return {path.name: weights(path) for path in finished_models(run)}


def test_each_extension_keeps_the_model_that_it_began_from(tmp_path, capsys):
    finished = {}
    for steps in (2, 4):
        fit(Regression(), tmp_path, {"train.steps": steps})
        finished[f"finished-{steps}"] = weights(tmp_path / "model")
    longer = {"train.steps": 10, "ema.decay": 0, "checkpoint.keep": 1}
    with stopped_at(7):
        fit(Regression(), tmp_path, longer)
    assert f"is kept as {tmp_path / 'finished-4'}" in capsys.readouterr().err
    fit(Regression(), tmp_path, longer)
    assert "is kept" not in capsys.readouterr().err
    assert kept(tmp_path) == finished


@pytest.mark.parametrize(
    ("owner", "name"), [(Path, "rename"), (Checkpoints, "amend"), (Checkpointer, "log")]
)
def test_a_kill_as_the_extension_begins_loses_nothing(tmp_path, owner, name):
    fit(Regression(), tmp_path)
    finished = weights(tmp_path / "model")
    with mock.patch.object(owner, name, side_effect=Killed), pytest.raises(Killed):
        fit(Regression(), tmp_path, {"train.steps": 9})
    fit(Regression(), tmp_path, {"train.steps": 9})
    assert kept(tmp_path) == {"finished-6": finished}
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("lost", ["model", "checkpoint"])
def test_the_model_is_kept_from_whichever_of_the_two_is_whole(tmp_path, lost):
    fit(Regression(), tmp_path, {"checkpoint.every": 2})
    finished = weights(tmp_path / "model")
    path = (
        tmp_path / "model/model.safetensors" if lost == "model" else Checkpoints(tmp_path).path(6)
    )
    path.write_bytes(b"cut")
    fit(Regression(), tmp_path, {"train.steps": 9})
    assert kept(tmp_path) == {"finished-6": finished}


def test_a_finished_run_gets_no_other_weights_without_a_step(tmp_path, capsys):
    fit(Regression(), tmp_path)
    finished = weights(tmp_path / "model")
    fit(Regression(), tmp_path, {"ema.decay": 0})
    assert (weights(tmp_path / "model"), kept(tmp_path)) == (finished, {})


def test_an_extension_that_fails_at_once_leaves_the_finished_run_as_it_was(tmp_path):
    fit(Regression(), tmp_path / "run")
    longer = {"train.steps": 9, "ema.decay": 0}
    with pytest.raises(impasto.Diverged, match=r"resume \S+ train\.steps=9 optimizers\.main\.lr="):
        fit(Regression(poisoned=range(9)), tmp_path / "run", longer)
    assert Checkpoints(tmp_path / "run").progress()["steps"] == 6
    for name in ("run", "untouched"):
        fit(Regression(), tmp_path / name)
    assert_same_bits(tmp_path / "run", tmp_path / "untouched")
    assert rows_of(tmp_path / "run") == rows_of(tmp_path / "untouched")


def test_a_stage_is_never_called_a_finished_run(tmp_path, capsys):
    settings = {"train.steps": 2, "train.batch_size": 2}
    for was_finished in (False, True):
        data = [(torch.ones(2), torch.ones(1))]
        trainer = impasto.Trainer(Regression(), data, settings, out=tmp_path)
        assert trainer.is_finished == was_finished
        trainer.fit(stage="autoencoder")
    said = capsys.readouterr().err
    assert (said.count("The autoencoder is trained"), "inished" in said) == (1, False)


def test_the_kept_model_draws_what_the_finished_run_drew(trained, tmp_path):
    run = shutil.copytree(trained["gan"], tmp_path / "run")
    step, drawn = impasto.Run(run).step, impasto.load(run).sample(2, seed=0)
    impasto.resume(run, settings={"train.steps": step + 2})
    assert not torch.equal(impasto.load(run).sample(2, seed=0), drawn)
    assert torch.equal(impasto.load(run / f"finished-{step}").sample(2, seed=0), drawn)
