"""Sharded runs, and runs that move between one, two and three processes."""

from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.runs import (
    after_each_step,
    assert_nearly_the_same,
    assert_same_bits,
    rows_of,
    stopped_at,
)
from support.ties import same_ties
from support.tiny import TINY, train_tiny
from support.toys import Regression, fit
from torch import nn

import impasto
from impasto import Loss, UserError
from impasto.engine.distributed.launcher import launch

# Each of 1, 2 and 3 processes holds whole groups of the GAN's `variety_group`.
SHARED = {"train.batch_size": 24, "validation.every": 4, "log.every": 1}
SHARD = {"train.shard": True}
FAMILIES = ["diffusion", "gan", "vqvae"]


def layers():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 7), nn.Linear(7, 1))


class Peeking(Regression):
    def loss(self, batch, step):
        return Loss({"error": (batch[0] @ self.model[0].weight.T).square().mean()})


def _refusals(shapes, out):
    adafactor = {"optimizers.main": {"type": "torch.optim:Adafactor"}}
    thirds = {"train.batch_size": 6, "train.micro_batch_size": 2}
    for recipe, settings, reason in [
        (Regression(), {}, "no layers in a ModuleList"),
        (Regression(layers), adafactor, "may need each weight whole"),
        (Regression(layers), {"train.precision": "fp16"}, "cannot use fp16"),
        (Regression(layers), thirds, "same number of micro-batches"),
        (Peeking(layers), {}, "from outside that block"),
    ]:
        with pytest.raises(UserError, match=reason):
            fit(recipe, out / reason, SHARD | settings)
    deep = {"model.network": {"type": "biggan_deep", "width": 4}, "data.size": 16}
    with pytest.raises(UserError, match="spectral norm"):
        impasto.train("gan", shapes, out=out / "deep", settings=deep | SHARD)


def _as_one_of_two(folders):
    shapes, out = folders
    for name in FAMILIES:
        with stopped_at(2):
            train_tiny(name, shapes, out / name, SHARED)
        with stopped_at(4):
            impasto.resume(out / name, settings=SHARD | {"train.recompute": name == "diffusion"})

    def holds_about_half(learner):
        group, whole = learner.groups["main"], learner.recipe.model.network.parameters()
        assert sum(p.numel() for p in group.parameters) < 0.7 * sum(p.numel() for p in whole)

    with after_each_step(holds_about_half):
        train_tiny("diffusion", shapes, out / "unbroken", SHARD)
    with stopped_at(3):
        train_tiny("diffusion", shapes, out / "broken", SHARD)
    impasto.resume(out / "broken")
    trained = fit(Regression(layers), out / "toy", SHARD | {"ema.decay": 0})
    torch.testing.assert_close(trained.model.state_dict(), exported(out / "toy"))
    _refusals(shapes, out)


def _as_one_of_three(out):
    for name in FAMILIES:
        with stopped_at(6):
            impasto.resume(out / name, settings={"train.shard": name != "gan"})


def exported(run):
    return load_file(Path(run) / "model" / "model.safetensors")


@pytest.mark.slow
def test_runs_move_between_processes_and_layouts(shapes, tmp_path, capsys):
    """One test, as starting the processes takes longer than all that they do."""
    launch(_as_one_of_two, (shapes, tmp_path), 2)
    launch(_as_one_of_three, tmp_path, 3)
    for name in FAMILIES:
        moved = impasto.resume(tmp_path / name)
        plain = train_tiny(name, shapes, tmp_path / f"plain-{name}", SHARED)
        assert_nearly_the_same(moved, plain)
        assert rows_of(moved) == [pytest.approx(row, 1e-3, 1e-5) for row in rows_of(plain)]

    run, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    assert_same_bits(run, unbroken)
    found = list((run / "checkpoints").iterdir())
    assert sorted(path.suffix for path in found) == [".safetensors"] * 3 + [".shards"] * 3
    assert {path.suffix for folder in found for path in folder.glob("*")} == {".safetensors"}

    shard = max(run.glob("checkpoints/*.shards/*"))
    shard.write_bytes(shard.read_bytes()[:-1] + bytes([shard.read_bytes()[-1] ^ 1]))
    impasto.resume(run)
    assert "checksum. Going back to step 3" in capsys.readouterr().err
    torch.testing.assert_close(exported(run), exported(unbroken), rtol=2e-3, atol=1e-4)
    assert len(list(run.glob("checkpoints/*.shards"))) == 2


def _train_every_recipe(form, settings, folders):
    shapes, captioned, out, tokenizer = folders
    for index, name in enumerate(TINY):
        if "vae.py" not in name:
            data = captioned if name.endswith("+text") else shapes
            with same_ties(out / "ties" / str(index)):
                train_tiny(name, data, out / form / str(index), settings, tokenizer)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_recipe_agrees_when_sharded(shapes, captioned, tokenizer, tmp_path):
    _train_every_recipe("one", (), folders := (shapes, captioned, tmp_path, tokenizer))
    launch(partial(_train_every_recipe, "two", SHARD), folders, 2)
    for one in sorted((tmp_path / "one").iterdir()):
        two = tmp_path / "two" / one.name
        torch.testing.assert_close(exported(two), exported(one), rtol=2e-3, atol=1e-4)
        assert rows_of(two) == [pytest.approx(row, 1e-3, 1e-5) for row in rows_of(one)], one


def _on_a_gpu(folders):
    shapes, out = folders
    for name in FAMILIES:
        settings = {"train.device": "cuda", "train.precision": "fp32"}
        train_tiny(name, shapes, out / name, SHARED | settings)
        with stopped_at(4):
            train_tiny(name, shapes, out / f"sharded-{name}", SHARED | settings | SHARD)
        impasto.resume(out / f"sharded-{name}")


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_on_two_gpus_a_sharded_run_agrees_with_a_whole_one(shapes, tmp_path):
    launch(_on_a_gpu, (shapes, tmp_path), 2)
    for name in FAMILIES:
        whole, sharded = exported(tmp_path / name), exported(tmp_path / f"sharded-{name}")
        torch.testing.assert_close(sharded, whole, rtol=1e-2, atol=1e-3)
