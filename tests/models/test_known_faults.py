"""Faults that users of other tools report, where no test of one part already rules them out."""

import functools
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.float64 import WithoutFloat64
from support.learning import pictures_from
from support.pictures import write_noise
from support.runs import assert_same_bits, rows_of, snapshot, stopped_at
from support.songs import triads, write_midi
from support.tiny import TINY, train_tiny, translates
from torch.utils.data import DataLoader, StackDataset

import impasto
from impasto.core import catalog
from impasto.engine import loader

RECIPES = [name for name in TINY if name in (*catalog.names("recipe"), "diffusion+text")]
FEW = {"train.steps": 2, "train.batch_size": 16, "checkpoint": {"every": 1, "keep": 9}}
FEW |= {"preview.every": None}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Three captioned images, three others, and three songs of one example each."""
    folder = tmp_path_factory.mktemp("few")
    for number in range(3):
        write_noise(folder / "images" / f"{number}.png").with_suffix(".txt").write_text("a bar")
        write_noise(folder / "others" / f"{number}.jpg")
        write_midi(folder / "songs" / f"{number}.mid", triads([number, 5]))
    return folder


class Short(NamedTuple):
    path: Path
    stream: Any
    """What the run gave its loader."""


@pytest.fixture(scope="module")
def short_run(few, encoder, request, tmp_path_factory):
    """Gives a recipe's run of two steps on fewer examples than a batch. Each is trained once."""

    @functools.cache
    def train(name):
        data, settings = few / "images", FEW
        if translates(name) and name != "denoise":
            data = [few / "images", few / "others"]
        elif name == "music":
            data = few / "songs"
        elif name in ("diffusion", "gan", "prior"):
            settings = FEW | {"condition": "none"}
        tokenizer = request.getfixturevalue("tokenizer") if "tokenizer" in TINY[name] else None
        with mock.patch.object(loader, "_StepBatches", wraps=loader._StepBatches) as made:
            run = train_tiny(name, data, tmp_path_factory.mktemp("run"), settings, tokenizer)
        return Short(run.path, loader._StepBatches(*made.call_args.args, **made.call_args.kwargs))

    return train


@pytest.fixture(scope="module", params=RECIPES)
def run(short_run, request):
    return short_run(request.param).path


one_of_each_kind = pytest.mark.slow(but=["diffusion", "gan", "vqvae", "cyclegan", "music"])


@one_of_each_kind
def test_three_examples_fill_a_batch_of_sixteen_and_the_weights_move(run):
    first, _, last = map(load_file, sorted((run / "checkpoints").glob("*.safetensors")))
    weights = [key for key in first if key.endswith("weight") and "tokenizer" not in key]
    assert any(not torch.equal(first[key], last[key]) for key in weights)
    (row,) = rows_of(run)
    assert (row["step"], row["skipped"]) == (2, 0)


class Together(list):
    def __getitem__(self, seen):
        return [stream[seen] for stream in self]


@pytest.mark.slow
def test_every_kind_of_data_gives_the_same_batches_in_two_spawned_workers(short_run, tmp_path):
    pixels = torch.rand(3, 3, 8, 8)
    datasets = {
        "gan": list(pixels),
        "gan+text": [{"image": image, "text": "a bar"} for image in pixels],
        "pix2pix": StackDataset(a=pixels, b=1 - pixels),
    }
    kinds = [short_run(name).stream for name in RECIPES]
    for name, dataset in datasets.items():
        with mock.patch.object(loader, "_StepBatches", wraps=loader._StepBatches) as made:
            train_tiny(name, dataset, tmp_path / name, {"train.steps": 1})
        kinds.append(loader._StepBatches(*made.call_args.args, **made.call_args.kwargs))
    # All in one loader, since each worker takes seconds to import PyTorch.
    together = Together(kinds)
    spawned = DataLoader(
        together, None, sampler=[0, 16], num_workers=2, multiprocessing_context="spawn"
    )
    for seen, batches in zip([0, 16], spawned, strict=True):
        for found, expected in zip(batches, together[seen], strict=True):
            assert [own.pop("caption", 0) for own in found] == [
                own.pop("caption", 0) for own in expected
            ]
            torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_a_run_with_two_spawned_workers_has_the_bits_of_one_with_none(shapes, trained, tmp_path):
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        assert_same_bits(train_tiny("gan", shapes, tmp_path, {"train.workers": 2}), trained["gan"])
    finally:
        multiprocessing.set_start_method(before, force=True)


USE_EACH = """
import sys, impasto
def use_each(runs, image, out):
    for number, run in enumerate(runs):
        model, folder = impasto.load(run), f"{out}/{number}"
        if hasattr(model, "sample"):
            impasto.sample(model, out=folder, n=2, seed=5)
        elif hasattr(model, "translate"):
            impasto.translate(model, image, out=folder)
        else:
            impasto.reconstruct(model, image, out=folder)
            if impasto.info(run)["recipe"] != "autoencoder":
                impasto.encode(model, image, out=f"{folder}/tokens.npz")
if __name__ == "__main__":
    sys.modules["torchvision"] = None  # as if it were not installed
    use_each(sys.argv[3:], *sys.argv[1:3])
"""


@pytest.mark.slow
def test_another_process_writes_the_same_bytes_and_needs_no_torchvision(short_run, few, tmp_path):
    paths = [short_run(name).path for name in RECIPES if "+text" not in name]
    command = [sys.executable, "-c", USE_EACH, few / "images", tmp_path / "there", *paths]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    exec(USE_EACH, here := {"__name__": "here"})
    here["use_each"](paths, few / "images", tmp_path / "here")
    one, other = (
        {path.relative_to(folder): content for path, content in snapshot(folder).items()}
        for folder in (tmp_path / "here", tmp_path / "there")
    )
    assert len(one) > 2 * len(paths)
    assert one == other


def test_the_watch_for_float64_sees_it():
    with WithoutFloat64(), pytest.raises(AssertionError):
        torch.from_numpy(np.zeros(1)).to(torch.device("cpu"))


@one_of_each_kind
def test_a_users_float64_does_not_reach_the_device(run):
    images = torch.from_numpy(np.random.default_rng(0).random((2, 3, 8, 8)))
    with WithoutFloat64():
        model = impasto.load(run)
        assert pictures_from(model, images).dtype != torch.float64


@one_of_each_kind
def test_no_model_turns_nan_into_a_picture(run):
    model = impasto.load(run)
    for weight in model.parameters():
        weight.data.fill_(torch.nan)
    with pytest.raises(impasto.UserError, match="not finite"):
        pictures_from(model, torch.rand(1, 3, 8, 8))


@pytest.mark.slow
def test_a_resume_in_the_decay_keeps_the_rate_and_what_was_written(shapes, tmp_path):
    settings = {"optimizers.main.schedule.type": "cosine", "log.every": 1, "preview.every": 2}
    straight = train_tiny("diffusion", shapes, tmp_path / "straight", settings)
    with stopped_at(5):
        train_tiny("diffusion", shapes, tmp_path / "run", settings)
    previews = snapshot(tmp_path / "run" / "previews")
    rows = rows_of(run := impasto.resume(tmp_path / "run"))
    assert rows == rows_of(straight)
    assert [row["step"] for row in rows] == list(range(1, 9))
    assert rows[3]["lr/main"] > rows[4]["lr/main"] > rows[5]["lr/main"] > 0
    assert {} != previews.items() < snapshot(run.path / "previews").items()


@pytest.mark.slow
def test_by_default_watching_is_a_few_rounds_without_any_fid(shapes, tmp_path):
    run = train_tiny("vqvae", shapes, tmp_path, {"train.steps": 60, "log.every": 1})
    logged = [key for row in rows_of(run) for key in row]
    assert not any(key.startswith("evaluation/") for key in logged)
    assert max(logged.count(key) for key in logged if key.startswith("validation/")) <= 5
    assert len({path.stem[-8:] for path in (run.path / "previews").iterdir()}) <= 4


def test_a_run_folder_alone_takes_a_prompt_of_unseen_words(short_run, cli, tmp_path, monkeypatch):
    moved = shutil.copytree(short_run("diffusion+text").path, tmp_path / "moved")
    monkeypatch.setenv("IMPASTO_CACHE", str(tmp_path / "empty"))
    assert cli("sample", moved, "--out", tmp_path / "out", "--prompt", "a zeppelin").status == 0
    assert (tmp_path / "out" / "0000.png").is_file()
    assert "a zeppelin" in "".join(path.read_text() for path in (tmp_path / "out").glob("*.txt"))
