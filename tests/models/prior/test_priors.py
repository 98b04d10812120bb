"""Priors and latent diffusion: causality, cached sampling, and their tie to one tokenizer."""

import json
import math
import shutil
from unittest import mock

import pytest
import torch
from support.pictures import write_noise
from support.runs import after_each_step, assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny, words
from torch.utils.flop_counter import FlopCounterMode

import impasto
from impasto import Condition, ConditionSpec, UserError
from impasto.core.specs import Grid
from impasto.models.prior.autoregressive import draw_tokens, fill_plainly
from impasto.models.prior.published.pixelsnail import PixelSnail
from impasto.models.prior.transformer import CausalTransformer
from impasto.models.tokenizers.vqvae.model import Vqvae

_SNAIL = {"width": 8, "inner_width": 6, "heads": 2}
NETWORKS = {
    "transformer": (CausalTransformer, {"width": 8, "blocks": 2, "heads": 2}),
    "pixelsnail": (PixelSnail, _SNAIL | {"head_blocks": 1, "vocabulary": "table"}),
    "without attention": (PixelSnail, _SNAIL | {"attention": False, "kernel": 3, "blocks": 3}),
}
LONGER = {"train.steps": 200, "log.every": 100, "optimizers.main.lr": 0.02}

BRIEF = {"train.steps": 2, "preview.every": None}


@pytest.fixture(params=NETWORKS)
def network(request):
    """Gives a network with no weight at zero, a condition for it, and some tokens."""

    def build(size, conditioned=True):
        torch.manual_seed(0)
        cls, settings = NETWORKS[request.param]
        spec = ConditionSpec(vector=3, grid=5) if conditioned else ConditionSpec()
        made = cls(
            cls.Config(**settings),
            level=Grid(stride=2, codes=7, width=3),
            size=size,
            condition=spec,
        )
        for parameter in made.requires_grad_(False).parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        condition = Condition(torch.randn(2, 3), grid=torch.randn(2, 5, *size))
        return made.eval(), condition if conditioned else Condition(), torch.randint(7, (2, *size))

    return build


def test_a_token_changes_the_logits_after_it_and_none_at_or_before_it(network):
    made, condition, tokens = network((4, 5))
    before = made(tokens, condition).flatten(1, 2)
    for position in range(20):
        changed = tokens.clone()
        changed.view(2, -1)[:, position] = (tokens.flatten(1)[:, position] + 1) % 7
        after = made(changed, condition).flatten(1, 2)
        assert torch.equal(after[:, : position + 1], before[:, : position + 1])
        assert position == 19 or not torch.allclose(after, before)


@pytest.mark.parametrize("conditioned", [True, False])
@pytest.mark.parametrize("size", [(6, 7), (1, 1), (3, 1)])
def test_cached_and_plain_logits_agree(network, size, conditioned):
    made, condition, tokens = network(size, conditioned)
    seen, filled = [], torch.zeros_like(tokens)

    def follow(position, logits):
        seen.append(logits)
        return tokens.flatten(1)[:, position]

    made.fill(filled, condition, follow)
    assert torch.equal(filled, tokens)
    plain = made(tokens, condition).flatten(1, 2)
    torch.testing.assert_close(torch.stack(seen, 1), plain, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.5, 0.0, 0.15, 0.25]),
        ({"temperature": 0.5}, [0.01, 0.25, 0.0, 0.0225, 0.0625]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-45}, [0, 1, 0, 0, 0]),
        ({"top_k": 3}, [0, 0.5, 0, 0.15, 0.25]),
        ({"top_k": 99, "top_p": 1}, [0.1, 0.5, 0.0, 0.15, 0.25]),
        ({"top_p": 0.7}, [0, 0.5, 0, 0, 0.25]),
        ({"top_p": 1e-9}, [0, 1, 0, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_from_the_distribution_that_is_asked_for(options, expected):
    logits = torch.tensor([0.1, 0.5, 0.0, 0.15, 0.25]).log().expand(1000, -1)
    shares = draw_tokens(logits, torch.arange(1000) / 1000, **options).bincount(minlength=5) / 1000
    expected = torch.tensor(expected) / sum(expected)
    torch.testing.assert_close(shares, expected, atol=2e-3, rtol=0)
    assert torch.equal(shares == 0, expected == 0)


@pytest.fixture(scope="module")
def prior(shapes, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prior")
    return train_tiny(
        "prior", shapes, folder, LONGER | {"train.steps": 100, "log.every": 25}, tokenizer
    ).path


def assert_draws_the_classes(run):
    model = impasto.load(run)
    for channel, label in ((0, "red"), (2, "blue")):
        images = model.sample(20, label=label)
        assert (images.mean((2, 3)).argmax(1) == channel).float().mean() >= 0.9
        assert len(images.flatten(1).unique(dim=0)) > 1


def test_a_prior_learns_its_classes_and_logs_each_level(prior):
    assert_draws_the_classes(prior)
    row = rows_of(prior)[-1]
    for level in (0, 1):
        assert row[f"main/cross_entropy_{level}"] < 1
        assert row[f"main/accuracy_{level}"] > 0.4
        assert {f"validation/cross_entropy_{level}", f"validation/accuracy_{level}"} <= row.keys()


@pytest.mark.slow
def test_latent_diffusion_learns_its_classes_and_inpaints(shapes, tokenizer, tmp_path):
    run = train_tiny("diffusion+latent", shapes, tmp_path, LONGER, tokenizer)
    assert_draws_the_classes(run)
    model, mask = impasto.load(run), torch.arange(8).expand(8, 8) > 4
    assert model.network.stem.in_channels == 2 * 4
    images = model.sample(2)
    redone = model.inpaint(images, mask, label="red")
    assert torch.equal(redone[..., :5], images[..., :5])
    assert not torch.equal(redone, images)


@pytest.mark.slow(but=["prior"])
@pytest.mark.parametrize("name", ["prior", "prior+pixelsnail"])
def test_cached_sampling_draws_what_plain_sampling_draws(name, shapes, tokenizer, tmp_path):
    model = impasto.load(train_tiny(name, shapes, tmp_path, {"train.steps": 20}, tokenizer))
    options = {"guidance": 2, "top_k": 8, "temperature": 0.8}
    cached = model.sample(6, **options)
    torch.testing.assert_close(model.sample(40, **options)[:6], cached)

    def plainly(self, tokens, condition, choose):
        fill_plainly(lambda drawn: self(drawn, condition), tokens, choose)

    with mock.patch.object(type(model.levels[0].network), "fill", plainly):
        assert torch.equal(model.sample(6, **options), cached)
    for other in ({"guidance": 0}, {"top_p": 0.2}, {"temperature": 3}, {"top_k": 1}, {"seed": 1}):
        assert not torch.equal(model.sample(6, **options | other), cached)


@pytest.mark.slow(but=["prior-dvae"])
@pytest.mark.parametrize("kind", ["dvae", "vqgan"])
@pytest.mark.parametrize("name", ["prior", "diffusion+latent"])
def test_every_tokenizer_serves_and_is_carried_along(kind, name, shapes, tmp_path):
    source = train_tiny(kind, shapes, tmp_path / "tokenizer")
    identity = impasto.load(source).identity()
    straight = train_tiny(name, shapes, tmp_path / "straight", BRIEF, source)
    with stopped_at(1):
        train_tiny(name, shapes, tmp_path / "run", BRIEF, source)
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "run" / "model")
    run = train_tiny(name, shapes, tmp_path / "run", BRIEF, source)
    assert_same_bits(straight, run)
    assert impasto.load(run).tokenizer.identity() == identity
    assert impasto.info(run)["tokenizer"]["identity"] == identity
    assert impasto.encode(run, shapes, out=tmp_path / "tokens.npz")["images"] == 20


def test_tokens_are_extracted_once_and_are_those_of_the_mirrored_images(
    shapes, tokenizer, tmp_path, cache
):
    flips = BRIEF | {"data.flip": True}
    cached = train_tiny("prior", shapes, tmp_path / "first", flips, tokenizer)
    unmeasured = flips | {"model.leftovers": False}  # which takes a few pictures of its own
    with mock.patch.object(Vqvae, "tokenize", side_effect=AssertionError):
        train_tiny("prior+pixelsnail", shapes, tmp_path / "second", unmeasured, tokenizer)
    with mock.patch("impasto.training.building.tokenized", lambda data, _: data):
        assert_same_bits(cached, train_tiny("prior", shapes, tmp_path / "live", flips, tokenizer))


def test_other_data_is_read_as_the_tokenizers_was(tokenizer, tmp_path):
    for index in range(3):
        write_noise(tmp_path / "data" / f"{index}.png", (20, 30), "L")
    run = train_tiny("prior", tmp_path / "data", tmp_path / "run", BRIEF, tokenizer)
    assert impasto.load(run).sample(1).shape == (1, 3, 8, 8)
    dataset = [(torch.rand(1, 9, 9), index % 2) for index in range(10)]
    run = train_tiny("prior", dataset, tmp_path / "wide", BRIEF | {"data.size": "6x14"}, tokenizer)
    assert impasto.load(run).sample(1, label=1).shape == (1, 3, 6, 14)


@pytest.mark.slow
def test_levels_train_one_by_one_and_combine(cli, shapes, tokenizer, tmp_path):
    def train(out, level, more=()):
        return train_tiny(
            "prior", shapes, tmp_path / out, {"level": level, **dict(more)}, tokenizer
        )

    top, bottom = train("top", 1, LONGER), train("bottom", 0, LONGER | {"model.network.width": 24})
    assert not any("_0" in key for key in rows_of(top)[-1])
    assert list((top.path / "previews").iterdir())
    with pytest.raises(UserError, match=r"Level 0 .* is untrained"):
        impasto.load(top).sample(1)
    assert "None of these has trained level 0" in cli("combine", top, "--out", tmp_path / "no").err
    assert cli("combine", top, bottom, "--out", tmp_path / "whole").status == 0
    assert_draws_the_classes(tmp_path / "whole")

    chained = train("chained", 0, {"train.init": str(top)})
    kept, trained = (impasto.load(run).levels[1].state_dict() for run in (top, chained))
    torch.testing.assert_close(kept, trained, rtol=0, atol=0)
    assert impasto.load(chained).sample(1).shape == (1, 3, 8, 8)


@pytest.mark.slow
def test_pieces_from_different_tokenizers_refuse_to_combine(cli, shapes, prior, tmp_path):
    other = train_tiny("vqvae", shapes, tmp_path / "other")
    piece = train_tiny("prior", shapes, tmp_path / "piece", {"level": 0}, other)
    new = "--out", tmp_path / "new"
    for message, command in {
        "different tokenizers": ("combine", piece, prior, *new),
        "was not trained on the tokenizer": (
            *("train", "prior", shapes, *new, f"tokenizer={other}", f"train.init={prior}"),
        ),
        "cannot change to it": ("resume", piece, f"tokenizer={prior}"),
    }.items():
        outcome = cli(*command)
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err

    moved = shutil.copytree(other.path / "model", tmp_path / "moved")
    impasto.resume(other, settings={"train.steps": 10})
    assert "has changed since this run began" in cli("resume", piece, "train.steps=10").err
    assert cli("resume", piece, f"tokenizer={moved}").status == 0
    assert impasto.load(piece).tokenizer.identity() == impasto.load(moved).identity()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": None}, "is built on a tokenizer"),
        ({"tokenizer": "nowhere"}, "does not exist"),
        ({"level": 2}, "levels are 0 (the finest) to 1"),
        ({"data.channels": 1}, "the tokenizer takes 3"),
        ({"model.levels.2.network.width": 8}, "model.levels.2"),
        ({"model.levels.1.network.widht": 8}, "Did you mean model.levels.1.network.width"),
        ({"model.network.heads": 7}, "not a multiple"),
    ],
)
def test_impossible_settings_are_refused(cli, shapes, tokenizer, tmp_path, settings, message):
    given = words({"tokenizer": str(tokenizer), "train.steps": 1} | settings)
    outcome = cli("train", "prior", shapes, "--out", tmp_path / "run", *given)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("flag", ["--temperature=-1", "--top-k=0", "--top-p=1.5", "--steps=3"])
def test_impossible_sampling_options_are_refused(cli, prior, tmp_path, flag):
    outcome = cli("sample", prior, "--out", tmp_path / "out", flag)
    assert outcome.status == 2
    assert flag[2:].partition("=")[0] in outcome.err


def test_the_refusal_of_onnx_gives_its_reason(cli, prior, tmp_path):
    outcome = cli("export", prior, "--out", tmp_path / "out", "--format=onnx")
    assert (outcome.status, "token by token" in outcome.err) == (2, True)


def test_cached_sampling_does_a_fraction_of_the_arithmetic(network):
    made, condition, tokens = network((4, 4))

    def choose(position, logits):
        return logits.argmax(1)

    with FlopCounterMode(display=False) as cached:
        made.fill(tokens, condition, choose)
    with FlopCounterMode(display=False) as plain:
        fill_plainly(lambda drawn: made(drawn, condition), tokens, choose)
    assert 0 < 4 * cached.get_total_flops() < plain.get_total_flops()


def test_nan_weights_give_an_error_and_no_picture(prior):
    model = impasto.load(prior)
    model.levels[1].network.out.bias[3] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        model.sample(2)


def test_a_tokenizer_inside_a_model_cannot_name_code_unasked(prior, tmp_path):
    folder = shutil.copytree(prior / "model", tmp_path / "model")
    description = json.loads((folder / "config.json").read_text())
    description["data"]["tokenizer"]["config"]["network"]["type"] = "support.toys:Anything"
    (folder / "config.json").write_text(json.dumps(description))
    with pytest.raises(UserError, match="--trust-code"):
        impasto.load(folder)


@pytest.mark.slow
def test_the_best_model_guards_against_overfitting(tokenizer, tmp_path, capsys):
    for index in range(12):
        write_noise(tmp_path / "data" / ("train" if index < 4 else "val") / f"{index}.png")
    settings, frozen = LONGER | {"validation.every": 10}, []
    with after_each_step(lambda learner: frozen.append(learner.recipe.model.tokenizer.training)):
        run = train_tiny("prior", tmp_path / "data", tmp_path / "run", settings, tokenizer)
    losses = [row["validation/loss"] for row in rows_of(run)]
    assert impasto.info(run)["best"]["score"] == min(losses) < 0.8 * losses[-1]
    assert f"name {run.path / 'best'}" in capsys.readouterr().err
    assert not any(frozen)


def test_a_level_is_added_with_its_own_network_but_not_on_other_classes(
    cli, shapes, tokenizer, tmp_path
):
    top = train_tiny("prior", shapes, tmp_path / "top", BRIEF | {"level": 1}, tokenizer)
    assert "Level 0 is untrained" in cli("info", top).out
    settings = BRIEF | {"train.init": top, "level": 0}
    own = {"model.levels.0.network.expansion": 1}
    model = impasto.load(
        impasto.train("prior", shapes, out=tmp_path / "a", settings=settings | own)
    )
    assert [level.network.config.expansion for level in model.levels] == [1, 2]
    with pytest.raises(UserError, match="cannot be kept"):
        impasto.train(
            "prior", shapes, out=tmp_path / "b", settings=settings | {"condition": "none"}
        )


def test_the_last_prior_gives_a_level_even_if_it_was_named_before(prior, tmp_path, capsys):
    other = shutil.copytree(prior / "model", tmp_path / "other")
    impasto.combine(prior, other, prior, out=tmp_path / "whole")
    assert f"Level 0 is from {prior}." in capsys.readouterr().err


def test_shared_settings_still_reach_the_levels_of_a_combined_prior(prior, shapes, tmp_path):
    whole = impasto.combine(prior, out=tmp_path / "whole")
    settings = BRIEF | {"train.init": whole, "model.network.dropout": 0.3}
    model = impasto.load(impasto.train("prior", shapes, out=tmp_path / "run", settings=settings))
    assert [level.network.config.dropout for level in model.levels] == [0.3, 0.3]


@pytest.mark.slow(but=["prior+pixelsnail"])
@pytest.mark.parametrize("name", ["prior", "prior+pixelsnail"])
def test_the_token_loop_never_waits_for_a_value_so_it_can_be_recorded(
    name, shapes, tokenizer, tmp_path
):
    """Tensors on the meta device have no values to give."""
    model = impasto.load(train_tiny(name, shapes, tmp_path, BRIEF, tokenizer), device="cpu")
    with pytest.raises(UserError, match="need a CUDA device"):
        model.sample(1, cuda_graphs=True)
    level, pick = model.levels[-1].to("meta"), model.picker(0.8, 5, 0.9)
    uniform, labels = torch.rand(3, math.prod(level.size)), torch.zeros(3, dtype=torch.int64)
    with torch.no_grad():
        tokens, _ = level.draw(uniform.to("meta"), [], labels.to("meta"), 2.0, pick)
    assert tokens.shape == (3, *level.size)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["prior", "prior+pixelsnail"])
def test_replayed_sampling_gives_the_same_pictures(name, shapes, tokenizer, tmp_path, monkeypatch):
    model = impasto.load(train_tiny(name, shapes, tmp_path, (), tokenizer), device="cuda")
    monkeypatch.setattr(model, "at_once", lambda pixels: 4)
    eager, replayed = (model.sample(18, guidance=2, cuda_graphs=on) for on in (False, True))
    torch.testing.assert_close(replayed, eager)
