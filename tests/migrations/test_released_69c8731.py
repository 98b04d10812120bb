"""What commit 69c8731 stored opens, draws the same, and resumes.

The archives in released/69c8731 hold a tiny run of every recipe, stopped before its end, with the
data and the frozen networks that they name. `expected.safetensors` has what their models gave then,
and `runs.json` the losses that the same commit went on to log. Never write them again.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.learning import pictures_from
from support.runs import rows_of
from support.tiny import TINY

import impasto

ARCHIVES = Path(__file__).parent / "released" / "69c8731"
with tarfile.open(ARCHIVES / "inputs.tar.xz") as inputs:
    RUNS = json.load(inputs.extractfile("runs.json"))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("69c8731")
    for archive in ARCHIVES.glob("*.tar.xz"):
        with tarfile.open(archive) as file:
            file.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    return unpacked


def frozen_networks(name):
    """The settings that tell a run where the networks that it names are now."""
    if name.startswith("lora"):
        return {"base": "./sd1" if name.endswith("+text") else "./ddpm"}
    if name.endswith("+text"):
        return {"text.encoder": str(Path("encoder").absolute())}
    if name.endswith("+critic"):
        return {"critic.backbone": "./backbone"}
    return {}


def test_every_recipe_of_that_commit_is_stored():
    assert len({name.partition("+")[0] for name in RUNS}) == 16


@pytest.mark.parametrize("name", [name for name in RUNS if name != "diffusion+first"])
def test_a_stored_model_draws_what_it_drew(stored, name):
    expected, moved = load_file("expected.safetensors"), frozen_networks(name)
    images = expected["input"][:, :1] * 700 if name.endswith("+measured") else expected["input"]
    model = impasto.load(
        name, device="cpu", text_encoder=moved.get("text.encoder"), base=moved.get("base")
    )
    torch.testing.assert_close(pictures_from(model, images), expected[name], atol=1e-4, rtol=1e-5)


@pytest.mark.slow(but=["gan+critic", "diffusion+first", "prior", "pix2pix+measured", "music"])
@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_with_its_weights_optimizers_and_log(stored, name, tmp_path):
    run, record = shutil.copytree(name, tmp_path / "run"), RUNS[name]
    assert impasto.Run(run).step == record["step"]
    data = None if name.startswith("music") else record["data"]  # its run holds the notes
    settings = frozen_networks(name)
    if name == "diffusion+first":  # its second stage has not begun, and would get today's defaults
        settings = {"model.guide": None, "model.augmentation": 0.53, "cached_latents": False}
    assert impasto.resume(run, data=data, settings=settings).step == 8
    for row, losses in zip(rows_of(run), record["resumed"], strict=True):
        assert {key: row[key] for key in losses} == pytest.approx(losses, rel=2e-3)


def test_a_stored_prior_scores_and_is_fine_tuned(stored, tmp_path):
    (data,) = RUNS["prior"]["data"]
    assert all(row["bits"] > 0 for row in impasto.score("prior", data)["rows"])
    settings = {"train.init": "prior", "train.steps": 2}
    assert impasto.train("prior", data, out=tmp_path, settings=settings).step == 2


def test_a_stored_sweep_compares_and_takes_more_runs(stored, tmp_path):
    sweep = shutil.copytree("sweep", tmp_path / "sweep")
    (row,) = impasto.compare(sweep)["rows"]
    assert (row["seeds"], row["finished"]) == ([0, 1], 2)
    settings = TINY["dvae"] | {"train.steps": 2}
    impasto.sweep("dvae", "shapes", out=sweep, settings=settings, vary={"train.seed": [0, 1, 2]})
    assert sum(row["finished"] for row in impasto.compare(sweep)["rows"]) == 3
