"""A run's record holds only the settings that have trained it."""

import shutil

import pytest
from support.runs import snapshot, stopped_at
from support.tiny import TINY, train_tiny

import impasto
from impasto import UserError
from impasto.runs import folder, record


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained["diffusion"], tmp_path / "run")


def settings_and_weights(run):
    return {path: content for path, content in snapshot(run).items() if path.suffix != ".html"}


@pytest.mark.parametrize(
    "change",
    [
        {"optimizers.main.lr": 0.5},
        {"train.batch_size": 16},
        {"ema.decay": 0},
        {"data.flip": True},
        {"optimizers.main.lr": 0.5, "train.steps": 4},
    ],
    ids=str,
)
def test_a_finished_run_refuses_a_setting_that_would_train_nothing(finished, shapes, change):
    before = settings_and_weights(finished)
    with pytest.raises(UserError, match=rf"(?s)is finished.*{next(iter(change))}.*train.steps=16"):
        impasto.resume(finished, settings=change)
    with pytest.raises(UserError, match="is finished"):
        impasto.train("diffusion", shapes, out=finished, settings=TINY["diffusion"] | change)
    assert settings_and_weights(finished) == before


@pytest.mark.parametrize(
    "change", [{"train.precision": "bf16", "log.every": 1}, {"train.minutes": 1e-6}], ids=str
)
def test_a_finished_run_records_no_other_setting_either(finished, change):
    before = (finished / "config.yaml").read_text()
    assert impasto.resume(finished, settings=change).step == 8
    assert (finished / "config.yaml").read_text() == before


def test_a_change_in_mid_run_is_recorded_with_its_step(shapes, tmp_path):
    with stopped_at(3):
        train_tiny("diffusion", shapes, tmp_path, {"optimizers.main.lr": 0.01})
    impasto.resume(tmp_path, settings={"optimizers.main.lr": 0.002, "log.every": 1})
    change = {"step": 3, "key": "optimizers.main.lr", "old": 0.01, "new": 0.002}
    assert record.read_changes(tmp_path) == [change]
    assert folder.read_config(tmp_path)[1]["optimizers"]["main"]["lr"] == 0.002


def test_an_extension_that_saves_no_step_leaves_the_record_as_it_was(finished):
    before = (finished / "config.yaml").read_text()
    wild = {"train.steps": 16, "optimizers.main.lr": 1e30, "checkpoint.every": None}
    with pytest.raises(impasto.Diverged):
        impasto.resume(finished, settings=wild)
    assert (finished / "config.yaml").read_text() == before
    assert record.read_changes(finished) == []
