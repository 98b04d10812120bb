"""The GAN's demo, which is the one that `make demo` runs."""

import subprocess

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from support.networks import tiny_backbone
from support.places import ROOT
from support.tiny import TINY, words

import impasto
from impasto.models.gan.landscapes import LIGHTS, paint


def test_a_landscape_follows_from_its_seed_and_its_light():
    first, again, other = (np.array(paint(LIGHTS["noon"], seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array(paint(LIGHTS["night"], 0)).mean() < 0.7 * first.mean()


def test_it_ends_with_a_grid_and_a_walk_and_can_be_repeated(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny = {"critic.backbone": str(tiny_backbone()), "data.size": 16, "train.steps": 2}
    first = cli("demo", "gan", *words(TINY["gan+sketch+critic"] | tiny))
    assert first.status == 0
    assert "runs/demo-gan/samples/grid.png" in first.out
    assert impasto.load("runs/demo-gan").spec.classes == tuple(sorted(LIGHTS))
    assert (tmp_path / "runs/demo-gan/samples/grid.png").exists()
    with Image.open("runs/demo-gan/samples/walk.gif") as walk:
        assert walk.n_frames > 1
    assert "already finished" in cli("demo", "gan").err


def test_without_a_network_it_is_refused_with_status_2(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    refused = cli("demo", "gan", "--out", tmp_path / "run")
    assert refused.status == 2
    assert "critic=null" in refused.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("status", "commands"), [(0, ["demo gan"]), (2, ["demo gan", "demo"]), (130, ["demo gan"])]
)
def test_make_runs_the_default_demo_only_after_that_refusal(tmp_path, status, commands):
    script = tmp_path / "impasto"
    script.write_text(f'#!/bin/sh\necho "$*" >> "$0.log"\n[ "$2" != gan ] || exit {status}\n')
    script.chmod(0o755)
    make = ["make", "--old-file=.venv/.base", f"BIN={tmp_path}", "demo"]
    done = subprocess.run(make, cwd=ROOT, capture_output=True)
    assert (tmp_path / "impasto.log").read_text().splitlines() == commands
    assert (done.returncode == 0) == (status != 130)
