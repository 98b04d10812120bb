"""Validation, previews and evaluation fit into memory where training on crops does."""

import pytest
import torch
from support.runs import assert_same_bits, rows_of
from support.toys import SGD, Regression
from torch import nn
from torch.utils.data import TensorDataset

from impasto import Sheet, Trainer
from impasto.core.batch_limits import batch_limit
from impasto.engine import footprint
from impasto.engine.callbacks import Evaluation
from impasto.engine.health_checks import read_warnings

SETTINGS = {"train": {"steps": 2, "batch_size": 8, "device": "cpu"}, "optimizers.main": SGD}
PICTURES = torch.linspace(0, 1, 16 * 8 * 8).view(16, 1, 8, 8)
BYTES_PER_PICTURE = 4 * 32 * 8 * 8


def network():
    return nn.Sequential(nn.Conv2d(1, 32, 1), nn.BatchNorm2d(32), nn.Conv2d(32, 1, 1))


class OnCrops(Regression):
    """It trains on a corner of each picture, and the device has `room` for so many whole ones."""

    def __init__(self, room):
        super().__init__(network)
        self.room, self.largest = room, {}

    def loss(self, batch, step):
        return super().loss([tensor[..., :2, :2] for tensor in batch], step)

    def whole(self, purpose, pictures):
        if len(pictures) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.largest[purpose] = max(self.largest.get(purpose, 0), len(pictures))
        return self.model(pictures)

    def validate(self, batch, step):
        noise = step.noise.normal().mean()
        return {"error": self.whole("validate", batch[0]).square().mean(), "noise": noise}

    def preview(self, batch, step):
        return {"pictures": Sheet(self.whole("preview", batch[0]).sigmoid())}

    def measure(self, _step):
        parts = [self.whole("evaluate", part) for part in PICTURES.split(batch_limit(16))]
        return {"mean": torch.cat(parts).mean().item()}


class Refitting(OnCrops):
    def refit(self, batch, step):
        self.whole("refit", batch[0])


def train(recipe, out, *, evaluates=True):
    data = TensorDataset(PICTURES, PICTURES)
    evaluation = Evaluation("auto", recipe.measure, None) if evaluates else None
    Trainer(recipe, data, SETTINGS, out=out, validation=data, evaluation=evaluation).fit()
    return recipe.largest


def test_what_runs_out_of_memory_is_done_in_smaller_batches(tmp_path):
    train(OnCrops(16), tmp_path / "roomy")
    assert train(OnCrops(3), tmp_path / "tight") == {"validate": 2, "preview": 2, "evaluate": 2}
    assert rows_of(tmp_path / "tight") == [pytest.approx(rows_of(tmp_path / "roomy")[0], 1e-5)]
    assert_same_bits(tmp_path / "tight", tmp_path / "roomy")
    assert list((tmp_path / "tight" / "previews").iterdir())
    assert train(Refitting(3), tmp_path / "refitted")["refit"] == 2


def test_large_examples_are_measured_so_that_memory_never_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(footprint, "most_bytes", lambda _: 3 * BYTES_PER_PICTURE)
    largest = train(Refitting(16), tmp_path, evaluates=False)
    assert largest == {"validate": 3, "preview": 3, "refit": 3}


def test_what_never_fits_is_on_the_record_and_costs_no_run(tmp_path):
    train(OnCrops(0), tmp_path)
    texts = {entry["name"]: entry["text"] for entry in read_warnings(tmp_path)}
    assert texts.keys() == {"validation", "preview", "evaluation"}
    assert all(f"{name}.every=null" in text for name, text in texts.items())
    assert rows_of(tmp_path)[-1]["step"] == 2
