"""A user's own classes: new loss terms, their stored source, and notebooks."""

import json
import shutil
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from support.places import ROOT
from support.runs import assert_same_bits, stopped_at
from support.tiny import TINY, train_tiny

import impasto
from impasto.core.own_code import OwnCode

RECIPE = """
import impasto

WEIGHT = 0.5


def size(x):
    return x.abs().mean()


class Unused:
    pass


class Mine(impasto.DiffusionRecipe):
    def extra_losses(self, denoising, step):
        return {"mine": WEIGHT * size(denoising.estimate - denoising.clean)}
"""
NETWORK = """
from torch import nn
WIDTH = 2 * 4
x = object()  # which the network's own x must not be taken for

def layer(channels):
    return nn.Sequential(nn.Conv2d(channels, WIDTH, 1), nn.Conv2d(WIDTH, channels, 1))

class Net(nn.Module):
    def __init__(self, config, *, channels, condition):
        super().__init__()
        self.layers = layer(channels)

    def forward(self, x, time, condition):
        return self.layers(x) + 0 * condition.vector.sum()
"""
IN_THE_NOTEBOOK = """
own = {"model.network": Net, "train.steps": 2}
first = impasto.train(Edges, data, out="runs/net", settings=own)
impasto.export(first, out="exported", trust_code=True, samples=False)
assert isinstance(impasto.load(first, trust_code=True).network, Net)
WIDTH = 16
assert impasto.load(first, trust_code=True).network.layers[0].out_channels == 8
try:
    impasto.train(Edges, data, out="runs/net", settings=own)
except impasto.UserError as error:
    print(error)
"""


@pytest.mark.slow
def test_the_notebook_runs_shows_its_results_and_leaves_what_others_can_load(tmp_path):
    book = nbformat.read(ROOT / "examples" / "new_loss.ipynb", 4)
    for cell in book.cells:
        cell.source = cell.source.replace(": 300}", ': 2, "data.size": 8, "preview.every": None}')
    book.cells += map(nbformat.v4.new_code_cell, (NETWORK, IN_THE_NOTEBOOK))
    NotebookClient(book, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [cell.outputs for cell in book.cells if cell.cell_type == "code"]
    _, _, trained, samples, swept, gan, _, edited = outputs
    bars = [own.data["text/html"] for own in trained if own.output_type == "display_data"]
    assert len(bars) == 1
    assert '<progress value="2" max="2">' in bars[0]
    assert not any("step 2/2" in own.get("text", "") for own in trained)
    assert "main/edges" in trained[-1].data["text/html"]
    assert "image/png" in samples[-1].data
    assert "±" in swept[-1].data["text/html"]
    assert "<img" in gan[-1].data["text/html"]
    assert "generator/mean" in impasto.Run(tmp_path / "runs" / "matching").metrics()[-1]
    assert "- WIDTH = 8\n  + WIDTH = 16" in "".join(own.get("text", "") for own in edited)

    for place in (tmp_path / "exported", tmp_path / "runs" / "net"):
        with pytest.raises(impasto.UserError, match="--trust-code"):
            impasto.load(place)
        assert impasto.load(place, trust_code=True).sample(1, steps=1).shape[0] == 1
    with pytest.raises(impasto.UserError, match=r"stored code.*--trust-code"):
        impasto.resume(place, settings={"train.steps": 3})
    assert impasto.resume(place, settings={"train.steps": 3}, trust_code=True).step == 3
    again = impasto.export(tmp_path / "exported", out=tmp_path / "again", trust_code=True)
    assert impasto.load(again, trust_code=True).network.layers[0].out_channels == 8


@pytest.fixture
def train(shapes, tmp_path):
    def call(text, out="run"):
        (tmp_path / "mine.py").write_text(text)
        recipe = f"{tmp_path / 'mine.py'}:Mine"
        return impasto.train(recipe, shapes, out=tmp_path / out, settings=TINY["diffusion"])

    return call


def test_a_term_acts_and_without_weight_the_recipe_is_the_built_in_one(train, shapes, tmp_path):
    plain = train_tiny("diffusion", shapes, tmp_path / "plain")
    runs = train(RECIPE.replace("0.5", "0.0"), "zero"), train(RECIPE)
    weights = [
        torch.cat([p.flatten() for p in impasto.load(r).parameters()]) for r in (plain, *runs)
    ]
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])
    assert runs[1].metrics()[-1]["main/mine"] > 0
    assert len(impasto.compare(tmp_path)["rows"]) == 3


def test_a_change_of_code_is_named_and_one_of_comments_is_none(train, tmp_path):
    straight = train(RECIPE, "straight")
    with stopped_at(3):
        train(RECIPE)
    assert (tmp_path / "run" / "code" / "mine.py").read_text() == RECIPE
    for old, new, name in (
        ("0.5", "0.7", "WEIGHT"),
        ("abs", "square", "size"),
        ('"mine"', '"m"', "Mine"),
    ):
        with pytest.raises(impasto.UserError, match=rf"(?s)code of {name} has changed.*\+ .*{new}"):
            train(RECIPE.replace(old, new))
    harmless = RECIPE.replace("pass", "x = 1").replace("(x):", '(x):  # how large\n    """Mean."""')
    assert_same_bits(straight, train(harmless))
    with pytest.raises(impasto.UserError, match="has changed"):  # not "already finished"
        train(RECIPE.replace("0.5", "0.7"))
    shutil.move(tmp_path / "run" / "code", tmp_path / "run" / "before")
    train(RECIPE.replace("0.5", "0.7"))
    assert not (tmp_path / "run" / "code" / "definitions.json").exists()  # it has trained nothing
    impasto.resume(tmp_path / "run", settings={"train.steps": 9})
    assert "0.7" in json.dumps((tmp_path / "run" / "code" / "definitions.json").read_text())


class Judged(impasto.GanRecipe):
    def extra_generator_losses(self, fakes, batch, step):
        return {"dark": 100 * (fakes + 1).square().mean()}

    def extra_discriminator_losses(self, fakes, batch, step):
        assert not fakes.requires_grad
        return {
            "small": sum(p.square().mean() for p in self.groups()["discriminator"][0].parameters())
        }


@pytest.mark.parametrize("name", [name for name in TINY if name in ("gan", "gan+critic")])
def test_a_gans_terms_reach_their_networks(shapes, tmp_path, name):
    with mock.patch(
        "impasto.train", lambda _, *a, train=impasto.train, **k: train(Judged, *a, **k)
    ):
        run = train_tiny(name, shapes, tmp_path, {"log.every": 2})
    first, *_, last = run.metrics()
    assert last["generator/dark"] < first["generator/dark"]
    assert last["discriminator/small"] > 0


def test_what_cannot_be_written_down_is_named(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(
        "import torch\nKERNEL = torch.ones(3)\nif True:\n    class A:\n        k = KERNEL"
    )
    main = ModuleType("__main__")
    exec(script.read_text(), vars(main))
    main.__file__ = str(script)
    monkeypatch.setitem(sys.modules, "__main__", main)
    code = OwnCode.of(["__main__:A", "torch.optim:SGD"])
    assert (code.unknown, list(code.statements["__main__"])) == (["KERNEL"], ["A"])


def test_rolls_and_pieces_display_themselves(songs, tmp_path, monkeypatch):
    from IPython.core.formatters import DisplayFormatter

    model = impasto.load(train_tiny("music", songs, tmp_path, {"train.steps": 1}))
    shell = SimpleNamespace(kernel=None, display_formatter=DisplayFormatter())
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    rolls, pieces = model.sample(2), model.compose(2)
    forms = [
        set(shell.display_formatter.format(own)[0]) for own in (rolls, pieces[0], pieces, rolls + 1)
    ]
    assert [own - {"text/plain"} for own in forms] == [{"image/png"}] * 2 + [{"text/html"}, set()]
    assert type(rolls) is torch.Tensor
