"""Recipes that are small enough to follow by hand."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

from impasto import Loss, Phase, Recipe, Settings, Trainer

SGD = {"type": "torch.optim:SGD", "lr": 0.1}


def line_data(count=12):
    x = torch.linspace(-1, 1, 2 * count).reshape(2, count).T.contiguous()
    return TensorDataset(x, 3 * x[:, :1] + 1)


class Regression(Recipe):
    score = "error"

    def __init__(self, model=None, poisoned=()):
        super().__init__()
        torch.manual_seed(0)
        self.model = model() if model else nn.Linear(2, 1)
        self.poisoned = poisoned

    def groups(self):
        return {"main": [self.model]}

    def phases(self):
        return [Phase("main", self.loss, "main")]

    def loss(self, batch, step):
        x, y = batch
        x = x * float("nan") if step.index in self.poisoned else x
        return Loss({"error": (self.model(x) - y).square().mean()})

    def validate(self, batch, step):
        return {"error": (self.model(batch[0]) - batch[1]).square().mean()}


def with_batch_norm():
    return nn.Sequential(nn.Linear(2, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))


def fit(recipe, out, settings=(), *, data=None, validation=None):
    base = {"train.steps": 6, "train.batch_size": 4, "train.device": "cpu", "log.every": 1}
    base |= {"optimizers.main": SGD} if "main" in recipe.groups() else {}
    Trainer(
        recipe, data or line_data(), base | dict(settings), out=out, validation=validation
    ).fit()
    return recipe


class OwnDenoiser(nn.Module):
    class Config(Settings):
        kernel: int = 3

    def __init__(self, config, *, channels, condition):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, config.kernel, padding="same")

    def forward(self, x, time, condition):
        return self.conv(x)


class NormedCritic(nn.Module):
    def __init__(self, config, *, shape, condition):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm2d(shape[0]), nn.Conv2d(shape[0], 1, shape[1:]))

    def forward(self, images, condition):
        return self.layers(images).flatten()


class Pixels(torch.nn.Module):
    """A backbone: the mean colour of each quarter."""

    def forward(self, images):
        return torch.nn.functional.adaptive_avg_pool2d(images, 2)
