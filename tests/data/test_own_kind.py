"""A kind of data in a user's own file gets all that ours get: examples/signals.py."""

import json

import numpy as np
import pytest
from support.places import ROOT
from support.runs import assert_same_bits, stopped_at

import impasto

RECIPE = f"{ROOT / 'examples' / 'signals.py'}:SignalRecipe"
SETTINGS = {"train.steps": 4, "train.device": "cpu", "data.window": 16, "model.width": 32}


@pytest.fixture
def signals(tmp_path):
    (folder := tmp_path / "signals").mkdir()
    for number in range(4):
        np.save(folder / f"{number}.npy", 50 * np.sin(np.arange(160) * np.pi / 8))
    np.save(folder / "picture.npy", np.zeros((8, 8)))
    return folder


def test_check_counts_the_windows_and_names_what_is_skipped(cli, signals):
    found = json.loads(cli("check", signals, "--recipe", RECIPE, "--json").out)
    assert (found["usable"], len(found["skipped"])) == (8, 1)
    assert "picture.npy: it is not one row" in cli("check", signals, "--recipe", RECIPE).out


def test_it_resumes_exactly_and_only_on_its_own_data(signals, tmp_path, capsys):
    straight = impasto.train(RECIPE, signals, out=tmp_path / "straight", settings=SETTINGS)
    assert "picture.npy" in capsys.readouterr().err
    with stopped_at(3):
        impasto.train(RECIPE, signals, out=tmp_path / "stopped", settings=SETTINGS)
    assert_same_bits(straight, impasto.resume(tmp_path / "stopped"))
    np.save(signals / "0.npy", np.ones(160))
    with pytest.raises(impasto.UserError, match="other data"):
        impasto.resume(straight, settings={"train.steps": 9})


def test_it_learns_samples_and_is_described(cli, signals, tmp_path):
    longer = {"train.steps": 150, "optimizers.main.lr": 1e-2, "ema.decay": 0.9}
    run = impasto.train(RECIPE, signals, out=tmp_path / "run", settings=SETTINGS | longer)
    assert cli("sample", run, "--out", tmp_path / "new", "-n", 3, "--trust-code").status == 0
    drawn = np.stack([np.load(path) for path in (tmp_path / "new").glob("*.npy")])
    assert drawn.shape == (3, 16)
    assert np.abs(drawn - np.load(signals / "0.npy")[:16]).mean() < 10  # zeros would be 31 off

    refused = cli("sample", run, "--out", tmp_path / "other", "--label", "a", "--trust-code")
    assert "does not take --label" in refused.err
    assert "Signals" in cli("info", run).out
    report = (run.path / "report.html").read_text()
    assert ("Signals" in report, "data:image/" in report) == (True, True)
