"""`train.init` at a larger size or budget: a GAN and its critic go on from what they know."""

import shutil

import pytest
import torch
from support.networks import tiny_backbone, write_resnet
from support.pictures import write_noise
from support.tiny import train_tiny
from torch import nn

import impasto
from impasto import UserError
from impasto.engine.checkpoints import Checkpoints
from impasto.nn.blocks import zero_
from impasto.nn.growing import widened
from impasto.nn.half_precision import doubled

SKETCH = "gan+sketch+critic"
HEAD = "projected.critic.heads.0.direction"


@pytest.fixture(scope="module")
def first(shapes, tmp_path_factory):
    return train_tiny(SKETCH, shapes, tmp_path_factory.mktemp("first"), {"train.steps": 4}).path


def grown(init, data, out, backbone=None, **more):
    """A run with no size of its own, and its state before the first step."""
    critic = {"backbone": str(backbone or tiny_backbone()), "stages": 2, "width": 12}
    settings = {"train.init": init, "train.steps": 1, "train.batch_size": 2, "critic": critic}
    settings |= {"checkpoint.keep": 5, "optimizers.generator.lr": 1e-9, "sketch.crop": 6}
    settings = {key: value for key, value in (settings | more).items() if value is not ...}
    run = impasto.train("gan", data, out=out, settings=settings)
    return impasto.load(run), Checkpoints(run.path).load(0)[0]["recipe"]


def test_a_widened_network_computes_the_same_and_can_use_its_new_channels():
    def network(width):
        return nn.Sequential(nn.Conv2d(2, width, 3), nn.ReLU(), nn.Conv2d(width, 2, 1))

    torch.manual_seed(0)
    small, large, x = network(3), network(7), torch.randn(4, 2, 5, 5)
    large.load_state_dict(widened(large, small.state_dict()))
    torch.testing.assert_close(large(x), small(x))
    large(x).sum().backward()
    assert large[2].weight.grad[:, 3:].all()
    with pytest.raises(RuntimeError, match="size mismatch"):
        small.load_state_dict(widened(small, large.state_dict()))


def test_it_grows_in_size_and_width_and_keeps_its_painter_and_critic(
    first, shapes, tmp_path, capsys
):
    model, state = grown(first, shapes, tmp_path, **{"data.size": 16})
    said = capsys.readouterr().err
    assert "and from its critic" in said
    assert "other settings" not in said
    old, new = impasto.load(first).network, model.network
    assert model.sample(1).shape == (1, 3, 16, 16)
    assert new.grid == old.grid
    assert min(new.config.widths) > max(old.config.widths)

    torch.manual_seed(0)
    inputs = torch.randn(2, 5, 10, 10), torch.randn(2, 40), torch.randn(2, 4, 6, 6)
    zero_(new.painter.levels[-1].paint)
    inside = (..., slice(1, -1), slice(1, -1))
    torch.testing.assert_close(new.painter(*inputs)[inside], doubled(old.painter(*inputs))[inside])
    heads = Checkpoints(first).load(4)[0]["recipe"]
    assert torch.equal(state[HEAD][:8], heads[HEAD])


def test_the_size_follows_the_budget_and_the_files_unless_it_is_given(first, tmp_path):
    for name in ("blue", "red"):
        write_noise(tmp_path / "data" / name / "0.png", (32, 24))
    model, _ = grown(first, tmp_path / "data", tmp_path / "free")
    assert model.spec.shape == (3, 32, 24)
    model, _ = grown(first, tmp_path / "data", tmp_path / "held", **{"data.size": 8})
    assert len(model.network.config.painter) == 2


@pytest.mark.parametrize("lacking", ["checkpoints", "backbone", "classes", "width"])
def test_a_critic_that_is_gone_or_of_no_use_starts_afresh(first, shapes, tmp_path, capsys, lacking):
    init = (
        shutil.copytree(first / "model", tmp_path / "copy") if lacking == "checkpoints" else first
    )
    backbone = write_resnet(tmp_path / "other", 1) if lacking == "backbone" else None
    more = {"classes": {"condition": "none"}, "width": {"critic.width": 4}}.get(lacking, {})
    model, _ = grown(init, shapes, tmp_path / "run", backbone, **more)
    assert "any discriminator, start afresh" in capsys.readouterr().err
    old = impasto.load(first).network.painter.stem.weight
    torch.testing.assert_close(model.network.painter.stem.weight[:16], old)


def test_a_generator_that_draws_whole_pictures_gains_a_level(shapes, tmp_path):
    small = train_tiny("gan+critic", shapes, tmp_path / "small", {"train.steps": 2})
    more = {"data.size": 16, "sketch.crop": ..., "anchor": {"layout": 4, "look": 2}}
    model, _ = grown(small.path, shapes, tmp_path / "large", **more)
    assert model.network.shape == (3, 16, 16)
    torch.testing.assert_close(model.network.stem.weight, impasto.load(small).network.stem.weight)
    with pytest.raises(UserError, match="do not fit"):
        grown(small.path, shapes, tmp_path / "other", **more | {"data.size": 10})


def test_a_narrower_network_is_refused(first, shapes, tmp_path):
    with pytest.raises(UserError, match="do not fit"):
        grown(first, shapes, tmp_path, **{"model.network.widths": [8, 8]})
