"""Training and using any of the tiny recipes, on whichever device."""

from functools import partialmethod
from unittest import mock

import pytest
import torch
from support.learning import pictures_from
from support.runs import rows_of
from support.songs import songs_beside
from support.tiny import TINY, train_tiny, translates

from impasto.core.catalog import find
from impasto.core.seeds import Noise

ONLY_STEPS = {"train.steps": 2, "train.workers": 0, "log.every": 1}
ONLY_STEPS |= {f"{name}.every": None for name in ("validation", "preview", "checkpoint")}


def short(name):
    return name.rpartition(":")[2]


def _is_replayable(name):
    is_plain = ":" not in name and not TINY[name].get("pool")
    return is_plain and find("recipe", name.partition("+")[0]).is_replayable


every_recipe = pytest.mark.parametrize("recipe", TINY, ids=short)
every_replayable_recipe = pytest.mark.parametrize("recipe", list(filter(_is_replayable, TINY)))


class TinyRuns:
    """Runs of one recipe. What they need (data, a tokenizer) is made at once, on the CPU."""

    def __init__(self, recipe, request):
        self.recipe, fixture = recipe, request.getfixturevalue
        self.folder, self.data = fixture("tmp_path"), fixture("shapes")
        self.tokenizer = fixture("tokenizer") if "tokenizer" in TINY[recipe] else None
        if recipe.endswith("+text"):
            self.data = fixture("captioned")
        elif recipe.startswith("music"):
            self.data = songs_beside(self.data)
        elif translates(recipe) and recipe != "denoise":
            self.data = [self.data / "blue", self.data / "red"]

    def train(self, name, settings):
        return train_tiny(self.recipe, self.data, self.folder / name, settings, self.tokenizer)


def outputs_of(model):
    """Samples, translations or reconstructions: the same on any device, but for rounding."""
    images = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return pictures_from(model, images).cpu().float()


def first_losses(run, endings=("/loss",)):
    losses = {key: value for key, value in rows_of(run)[0].items() if key.endswith(endings)}
    assert losses
    return losses


def assert_agrees_with_the_cpu(runs, device, tolerance):
    """Given the same noise, the first step has the CPU's losses and gradients. Gives the run."""
    settings, numbers = ONLY_STEPS | {"train.precision": "fp32"}, ("/loss", "/grad_norm")
    with mock.patch.object(Noise, "__init__", partialmethod(Noise.__init__, portable=True)):
        expected = runs.train("cpu", settings)
        run = runs.train("device", settings | {"train.device": device})
    wanted = pytest.approx(first_losses(expected, numbers), rel=tolerance, abs=tolerance / 20)
    assert first_losses(run, numbers) == wanted
    return run
