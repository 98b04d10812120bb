"""A run of diffusion that trains its own autoencoder first."""

import json
import re
import shutil

import pytest
import torch
from support.runs import assert_same_bits, snapshot, stopped_at
from support.tiny import TINY

import impasto
from impasto import Budget, DataSpec, UserError
from impasto.core.catalog import find
from impasto.core.settings import nest
from impasto.runs import folder
from impasto.training import execution as training

BOTH = TINY["diffusion"] | {"model.network.patch": 1, "autoencoder.model.network.width": 16}
BOTH |= {"autoencoder.train.steps": 6, "autoencoder.train.batch_size": 4}


def train(data, out, changes=()):
    return impasto.train("diffusion", data, out=out, settings=BOTH | dict(changes))


@pytest.fixture(scope="module")
def straight(shapes, tmp_path_factory):
    return train(shapes, tmp_path_factory.mktemp("straight"))


def test_the_model_is_built_on_the_first_stage_and_needs_it_no_more(straight, shapes, tmp_path):
    first = impasto.load(straight.path / "autoencoder")
    assert impasto.load(straight).tokenizer.identity() == first.identity()
    moved = shutil.copytree(straight, tmp_path / "moved")
    shutil.rmtree(moved / "autoencoder")
    assert impasto.resume(moved, settings={"train.steps": 10}).step == 10


@pytest.mark.parametrize("again", ["train", "resume"])
def test_a_stop_in_either_stage_resumes_to_the_same_bits(straight, shapes, tmp_path, again):
    def go_on():
        return train(shapes, tmp_path) if again == "train" else impasto.resume(tmp_path)

    with stopped_at(3):
        train(shapes, tmp_path)
    with pytest.raises(UserError, match="first stage"):
        impasto.load(tmp_path)
    with stopped_at(7):  # which only the second stage has
        go_on()
    assert_same_bits(straight, go_on())


def test_a_death_between_the_stages_loses_nothing(straight, shapes, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(training.Stages, "second_job", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(shapes, tmp_path)
    assert_same_bits(straight, impasto.resume(tmp_path))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"autoencoder.model.network.width": 32}, "cannot change once a run has begun"),
        ({"train.seed": 1}, "cannot change once a run has begun"),
        ({"tokenizer": None}, "its tokenizer cannot change"),
        ({"model.netwrok": 1}, "Did you mean model.network"),
    ],
)
def test_a_refused_change_in_the_first_stage_leaves_the_run_as_it_was(
    shapes, tmp_path, changes, message
):
    with stopped_at(3):
        train(shapes, tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match=message):
        impasto.resume(tmp_path, settings=changes)
    with pytest.raises(UserError, match="holds a run of diffusion, not gan"):
        impasto.train("gan", shapes, out=tmp_path)
    assert snapshot(tmp_path) == before


def test_a_mistake_in_the_first_stage_names_its_section_and_leaves_nothing(shapes, tmp_path):
    with pytest.raises(UserError, match=r"(?s)autoencoder.model.rate.*tokenizer=null"):
        train(shapes, tmp_path, {"autoencoder.model.rate": 3})
    with pytest.raises(UserError, match="Leave out one of the two"):
        train(shapes, tmp_path, {"tokenizer": None})
    run = impasto.train("diffusion", shapes, out=tmp_path, settings=TINY["diffusion"])
    assert impasto.load(run).tokenizer is None
    assert not (tmp_path / "stages.json").exists()


def test_the_advice_of_an_error_in_the_first_stage_acts(cli, shapes, tmp_path):
    with pytest.raises(impasto.Diverged) as died:
        train(shapes, tmp_path, {"autoencoder.optimizers.main.lr": 1e30})
    command = re.search(r"impasto (resume .*)=", str(died.value))[1].split()
    assert command == ["resume", str(tmp_path), "autoencoder.optimizers.main.lr"]
    assert " train.precision=fp32" in str(died.value)  # which holds for both stages
    assert cli(*command[:2], f"{command[2]}=0.001").status == 0
    assert impasto.Run(tmp_path).step == 8


def test_both_stages_share_the_minutes_and_the_same_command_adds_none(shapes, tmp_path, capsys):
    timed = {k: v for k, v in BOTH.items() if not k.endswith("train.steps")} | {
        "train.minutes": 0.01
    }
    run = impasto.train("diffusion", shapes, out=tmp_path, settings=timed)
    share = json.loads((tmp_path / "stages.json").read_text())["share"]
    assert folder.read_config(tmp_path / "autoencoder")[1]["train"]["minutes"] == share * 0.01
    assert impasto.info(run)["seconds"] > share * 0.6
    capsys.readouterr()
    impasto.train("diffusion", shapes, out=tmp_path, settings=timed)
    assert "already finished" in capsys.readouterr().err


def test_a_dry_run_describes_both_stages_and_writes_nothing(straight, shapes, tmp_path):
    found = impasto.dry_run("diffusion", shapes, out=tmp_path / "run", settings=BOTH)
    assert found["settings"]["model"] == folder.read_config(straight.path)[1]["model"]
    assert found["first_stage"]["settings"] == folder.read_config(straight.path / "autoencoder")[1]
    assert not (tmp_path / "run").exists()


def test_a_dry_run_describes_the_data_once(shapes, tmp_path, capsys):
    impasto.dry_run("diffusion", shapes, out=tmp_path / "run", settings=BOTH)
    assert capsys.readouterr().err.count("Data: ") == 1


@pytest.mark.slow
def test_the_model_exports_to_onnx_with_its_decoder(straight, tmp_path):
    """The export itself compares each graph with the model."""
    impasto.export(straight, out=tmp_path / "onnx", format="onnx")
    graphs = {path.stem for path in (tmp_path / "onnx").glob("*.onnx")}
    assert graphs == {"generator", "denoiser", "decoder"}


@pytest.mark.slow
def test_two_processes_go_through_both_stages(straight, shapes, tmp_path):
    run = impasto.train("diffusion", shapes, out=tmp_path, settings=BOTH, devices=2)
    ours, theirs = (impasto.load(own).sample(2) for own in (run, straight))
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("side", "flops", "given", "expected"),
    [
        (64, 1e13, {}, True),
        (32, 1e17, {}, False),
        (64, 1e12, {}, False),
        (64, 1e13, {"tokenizer": None}, False),
        (64, 1e13, {"model.network.patch": 2}, True),
        (32, 1e12, {"autoencoder.model.rate": 2}, True),
    ],
)
def test_the_size_and_the_budget_call_for_latents(side, flops, given, expected):
    spec, budget = DataSpec(channels=3, height=side, width=side), Budget(flops, "cpu", 600)
    first = find("recipe", "diffusion").first_stage(spec, budget, nest(given))
    assert (first is not None) == expected
