"""A run is never lost."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from support.pictures import write_noise, write_shapes
from support.places import ROOT, VAE
from support.runs import after_each_step, assert_same_bits, rows_of, snapshot, stopped_at
from support.tiny import TINY, words

import impasto
from impasto import ImpastoError, UserError
from impasto.planning.yaml_settings import read_yaml
from impasto.storage import atomic

SETTINGS = TINY["diffusion"]


def train(data, out, settings=()):
    return impasto.train("diffusion", data, out=out, settings=SETTINGS | dict(settings))


@pytest.fixture(scope="module")
def stopped_once(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped")
    with stopped_at(5):
        train(shapes, run, {"checkpoint.every": 2})
    return run


@pytest.fixture
def stopped(stopped_once, tmp_path):
    return shutil.copytree(stopped_once, tmp_path / "run")


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained["diffusion"], tmp_path / "finished")


def test_a_resume_says_where_it_starts_and_survives_a_move(cli, stopped, finished, tmp_path):
    moved = stopped.rename(tmp_path / "moved")
    with (moved / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "main/lo')
    outcome = cli("resume", moved)
    assert (outcome.status, outcome.out) == (0, "")
    assert "Resuming from step 5" in outcome.err
    assert_same_bits(moved, finished)
    assert [json.loads(line)["step"] for line in (moved / "metrics.jsonl").open()] == [2, 4, 6, 8]


def test_a_dry_run_counts_epochs_as_a_resume_with_another_batch_does(shapes, stopped):
    changes = {"train.epochs": 8, "train.batch_size": 16}
    estimates = impasto.dry_run("diffusion", shapes, out=stopped, settings=changes)["estimates"]
    assert estimates["steps"] == impasto.resume(stopped, settings=changes).step
    assert 8 <= estimates["passes"] < 9


def test_a_finished_run_says_so_and_changes_nothing(cli, shapes, finished):
    before = snapshot(finished)
    again = "train", "diffusion", shapes, "--out", finished, *words(SETTINGS)
    for command in (again, ("resume", finished), ("resume", finished, "train.steps=3")):
        outcome = cli(*command)
        assert outcome.status == 0
        assert "already finished, at step 8" in outcome.err
        assert snapshot(finished) == before


def test_a_finished_run_is_extended_with_its_sizes_and_a_real_rate(cli, finished):
    rows, config = rows_of(finished), read_yaml(finished / "config.yaml")
    outcome = cli("resume", finished, "train.epochs=8")
    assert "train.steps: 8 -> null; train.epochs: null -> 8.0" in outcome.err
    assert rows_of(finished)[:4] == rows
    assert rows_of(finished)[4]["lr/main"] > rows[-1]["lr/main"] > 0
    extended = read_yaml(finished / "config.yaml")
    assert extended["model"] == config["model"]
    assert extended["train"]["steps"] == impasto.Run(finished).step > 8


@pytest.mark.parametrize(
    "change",
    [
        "model.network.width=32",
        "model.process=ddpm",
        "data.size=16",
        "data.holdout=0.3",
        "condition=none",
        "train.seed=1",
        "optimizers.main.type=adam",
    ],
)
def test_a_change_that_would_spoil_the_run_is_named_and_refused(cli, stopped, change):
    before = snapshot(stopped)
    outcome = cli("resume", stopped, change)
    assert outcome.status == 2
    assert change.partition("=")[0] in outcome.err
    assert snapshot(stopped) == before


def test_a_harmless_change_is_named_and_acts(cli, stopped):
    changes = "optimizers.main.lr=1e-5", "optimizers.main.schedule=constant", "train.batch_size=6"
    outcome = cli("resume", stopped, *changes, "model.sampling.steps=3", "data.size=auto")
    assert "train.batch_size: 8 -> 6" in outcome.err
    assert rows_of(stopped)[-1]["lr/main"] == 1e-5
    assert impasto.load(stopped).config.sampling.steps == 3
    assert read_yaml(stopped / "config.yaml")["optimizers"]["main"]["lr"] == 1e-5


def test_another_recipe_or_other_data_is_refused(stopped, shapes, tmp_path):
    with pytest.raises(UserError, match="holds a run of diffusion, not gan"):
        impasto.train("gan", shapes, out=stopped)
    with pytest.raises(UserError, match="trained on other data"):
        train(write_shapes(tmp_path / "other", size=12), stopped)


def test_a_runs_config_file_repeats_it(shapes, finished, tmp_path):
    assert_same_bits(finished, impasto.train(finished / "config.yaml", shapes, out=tmp_path / "b"))


def test_a_run_opens_from_any_form_of_its_path(stopped):
    run = impasto.Run(stopped)
    assert impasto.Run(str(stopped)) == impasto.Run(run) == run
    assert impasto.Run(str(stopped)).step == run.step > 0
    assert impasto.Run("~/run").path == Path.home() / "run"


def test_a_save_that_fails_halfway_leaves_the_last_checkpoint(stopped, finished, monkeypatch):
    def full_disk(tensors, path, metadata):
        Path(path).write_bytes(b"half a file")
        raise OSError(28, "No space left on device")

    with (
        monkeypatch.context() as patch,
        after_each_step(lambda _: patch.setattr(atomic, "save_file", full_disk)),
        pytest.raises(ImpastoError, match="No space left"),
    ):
        impasto.resume(stopped)
    assert impasto.Run(stopped).step == 5
    assert not list(stopped.rglob("*.partial"))
    assert_same_bits(impasto.resume(stopped), finished)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli, stopped, finished, damage):
    newest = max((stopped / "checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    outcome = cli("resume", stopped)
    assert f"{newest.name} is damaged" in outcome.err
    assert "Resuming from step 4" in outcome.err
    assert_same_bits(stopped, finished)
    assert "set aside as damaged" in impasto.info(stopped)["warnings"][0]


def test_a_model_without_checkpoints_is_not_trained_over(shapes, finished):
    shutil.rmtree(finished / "checkpoints")
    before = snapshot(finished)
    with pytest.raises(UserError, match=r"no checkpoints left.*train\.init"):
        train(shapes, finished)
    assert snapshot(finished) == before


def test_a_lost_model_folder_is_rewritten(finished, trained):
    shutil.rmtree(finished / "model")
    assert_same_bits(impasto.resume(finished), trained["diffusion"])


def test_a_run_that_never_took_a_step_may_start_again_differently(shapes, finished, tmp_path):
    with after_each_step(lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        train(shapes, tmp_path / "run", {"model.network.width": 32})
    assert_same_bits(train(shapes, tmp_path / "run"), finished)


def test_only_the_newest_checkpoints_are_kept(shapes, tmp_path):
    train(shapes, tmp_path, {"checkpoint": {"every": 3, "keep": 2}})
    assert sorted(int(path.stem[5:]) for path in (tmp_path / "checkpoints").iterdir()) == [6, 8]


def test_two_commands_cannot_share_a_run(stopped):
    def second_command(_learner):
        with pytest.raises(UserError, match="Another command is training"):
            impasto.resume(stopped)

    with after_each_step(second_command):
        assert impasto.resume(stopped).step == 8


class TestWhenTheDataChanges:
    @pytest.fixture
    def data(self, shapes, tmp_path, cache):
        data = shutil.copytree(shapes, tmp_path / "data")
        with stopped_at(3):
            train(data, tmp_path / "run")
        return data

    def test_changes_are_named_and_the_run_stays_exact(self, cli, data, finished, tmp_path):
        (data / "red" / "1.png").unlink()
        write_noise(data / "red" / "2.png")
        write_noise(data / "red" / "extra.png")
        os.utime(data / "red" / "3.png")
        outcome = cli("resume", tmp_path / "run")
        assert "1 missing (red/1.png); 1 changed (red/2.png); 1 new (red/extra.png)" in outcome.err
        assert_same_bits(tmp_path / "run", finished)

    def test_moved_data_and_a_deleted_cache_stay_exact(self, cli, data, finished, tmp_path, cache):
        moved = data.rename(tmp_path / "moved")
        shutil.rmtree(cache)
        assert "--data FOLDER" in cli("resume", tmp_path / "run").err
        assert cli("resume", tmp_path / "run", "--data", moved).status == 0
        assert_same_bits(tmp_path / "run", finished)

    def test_the_cache_alone_is_enough(self, cli, data, finished, tmp_path):
        shutil.rmtree(data)
        assert "goes on from its cache" in cli("resume", tmp_path / "run").err
        assert_same_bits(tmp_path / "run", finished)

    def test_with_files_and_cache_lost_it_goes_on_and_says_so(self, cli, data, tmp_path, cache):
        (data / "red" / "1.png").unlink()
        shutil.rmtree(cache)
        outcome = cli("resume", tmp_path / "run")
        assert outcome.status == 0
        assert "will differ from an unbroken run" in outcome.err


def test_a_run_on_a_dataset_resumes_with_that_dataset(tmp_path):
    images = torch.rand(12, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    dataset = torch.utils.data.TensorDataset(images, torch.arange(12) % 2)
    with stopped_at(3):
        train(dataset, tmp_path / "run")
    with pytest.raises(UserError, match="Pass the same one again"):
        impasto.resume(tmp_path / "run")
    assert_same_bits(impasto.resume(tmp_path / "run", data=dataset), train(dataset, tmp_path / "b"))


@pytest.mark.slow(but=["*-extra0"])
@pytest.mark.parametrize(
    ("number", "status", "extra"),
    [
        (signal.SIGINT, 130, ["train.workers=1"]),
        (signal.SIGTERM, 143, ["--devices", "2"]),
        (signal.SIGKILL, -9, ["checkpoint.every=1"]),
    ],
)
def test_a_signal_to_the_real_command_loses_nothing(shapes, tmp_path, number, status, extra):
    run, endless = impasto.Run(tmp_path / "run"), {"train.steps": 25_000}
    command = [sys.executable, "-m", "impasto", "train", "diffusion", shapes, "--out", run.path]
    with subprocess.Popen(
        [*command, *words(SETTINGS | endless), *extra],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            deadline = time.monotonic() + 200
            while len(run.metrics()) < 2 and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            os.killpg(process.pid, number)  # as a terminal or a scheduler does: to all at once
            errors = process.communicate(timeout=100)[1]
        finally:
            process.kill()
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    if number != signal.SIGKILL:
        assert f"saved at step {run.step}" in errors

    end = run.step + 2
    with stopped_at(end):
        impasto.resume(run, settings={"train.workers": 0})
    assert [row["step"] for row in run.metrics()] == list(range(2, end + 1, 2))
    if "--devices" not in extra:
        with stopped_at(end):
            train(shapes, tmp_path / "straight", endless)
        assert_same_bits(run, tmp_path / "straight")


def test_a_folder_with_a_copied_config_is_not_taken_for_a_run(shapes, finished, tmp_path):
    mine = write_noise(tmp_path / "mine" / "model" / "sketch.png").parent.parent
    shutil.copy(finished / "config.yaml", mine)
    with pytest.raises(UserError, match="already holds"):
        impasto.train(mine / "config.yaml", shapes, out=mine)


def test_a_run_of_a_users_file_resumes_from_another_folder(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    with stopped_at(2):
        impasto.train("vae.py:VaeRecipe", shapes, out=tmp_path, settings=TINY[VAE])
    monkeypatch.chdir(tmp_path)
    assert impasto.resume(".").step == 8
