"""The masked prior, and what any prior does with a user's pictures: score, inpaint and vary."""

import csv
import io
import json
import math
import shutil
from itertools import product

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support.pictures import write_noise
from support.runs import assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny

import impasto
from impasto import Condition, ConditionSpec, UserError
from impasto.core.seeds import Noise
from impasto.core.specs import Grid
from impasto.models.prior.editing import extended
from impasto.models.prior.leftovers import Leftovers
from impasto.models.prior.masked import MaskedNetwork, hidden_in_training

LONGER = {"train.steps": 150, "log.every": 50, "optimizers.main.lr": 0.02}


def network(size, codes=7, **settings):
    torch.manual_seed(0)
    config = MaskedNetwork.Config(width=8, blocks=1, heads=2, attended=2, **settings)
    level = Grid(stride=2, codes=codes, width=3)
    made = MaskedNetwork(config, level=level, size=size, condition=ConditionSpec())
    for parameter in made.requires_grad_(False).parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    return made.eval()


@pytest.fixture(scope="module")
def prior(shapes, tokenizer, tmp_path_factory):
    return train_tiny("prior+masked", shapes, tmp_path_factory.mktemp("p"), LONGER, tokenizer).path


@pytest.fixture
def model(prior):
    return impasto.load(prior)


@pytest.mark.parametrize("steps", [1, 3, 99])
def test_the_probabilities_of_all_grids_add_up_to_one(steps):
    grids = torch.tensor(list(product(range(3), repeat=6))).view(-1, 2, 3)
    logits = network((2, 3), 3, steps=steps)(grids, Condition()).log_softmax(3)
    assert logits.gather(3, grids[..., None]).sum((1, 2)).exp().sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("size", [(7, 9), (1, 1), (1, 5)])
def test_sampling_sees_the_logits_that_training_grades_and_draws_every_token(size):
    made, wanted = network(size, cooling=1), torch.randint(7, (2, *size))
    tokens = torch.full_like(wanted, made.hidden)

    def follow(positions, logits):
        positions = positions % math.prod(size)
        graded = made.guess(wanted, tokens == made.hidden, Condition()).flatten(1, 2)
        torch.testing.assert_close(logits, graded[:, positions], atol=1e-4, rtol=0)
        assert (tokens.flatten(1)[:, positions] == made.hidden).all()
        return wanted.flatten(1)[:, positions]

    made.fill(tokens, Condition(), follow)
    assert torch.equal(tokens, wanted)


def test_training_hides_from_one_token_to_all():
    counts = hidden_in_training((4, 4), Noise(rows=range(512), total=512)).sum((1, 2))
    assert (counts.min(), counts.max()) == (1, 16)


def test_shifted_pictures_train_otherwise_and_resume_to_the_same_bits(shapes, tokenizer, tmp_path):
    def train(name, shift):
        return train_tiny("prior+masked", shapes, tmp_path / name, {"shift": shift}, tokenizer)

    whole = train("whole", 1)
    assert rows_of(whole)[0]["main/loss"] != rows_of(train("plain", 0))[0]["main/loss"]
    with stopped_at(3):
        train("cut", 1)
    assert_same_bits(train("cut", 1), whole)


def test_it_learns_its_classes(model):
    for channel, label in ((0, "red"), (2, "blue")):
        images = model.sample(20, label=label)
        assert (images.mean((2, 3)).argmax(1) == channel).float().mean() >= 0.9
        assert len(images.flatten(1).unique(dim=0)) > 1
    torch.testing.assert_close(model.sample(40)[:6], model.sample(6))


def test_bits_are_the_tokens_own_and_fewer_under_the_right_class(model, shapes):
    red = model.pictures(shapes / "red")
    scores = model.score(red, label="red")
    assert scores.bits.mean() < model.score(red).bits.mean()
    assert model.score(red).bits.mean() < model.score(red, label="blue").bits.mean()
    torch.testing.assert_close(scores.bits_map.mean((1, 2)), scores.bits)
    tokens = model.tokenizer.encode(red)
    vectors = [model.tokenizer.embed(tokens[1], 1)]
    nats = sum(
        torch.nn.functional.cross_entropy(
            level(grid, vectors[n:], model.request(["red"] * 10), None).movedim(3, 1),
            grid,
            reduction="sum",
        )
        for n, (level, grid) in enumerate(zip(model.levels, tokens, strict=True))
    )
    count = sum(level.numel() for level in tokens)
    assert float(scores.bits.mean()) == pytest.approx(float(nats) / count / math.log(2), rel=1e-4)


def test_a_spot_that_the_tokenizer_cannot_draw_is_odd_and_lights_the_map(model, shapes):
    plain = model.pictures(shapes / "red")
    spotted = plain.clone()
    spotted[:, 1, 6:, :2] = 1
    scores = model.score(spotted)
    assert scores.excess.min() > model.score(plain).excess.max()
    assert torch.equal(scores.excess_map[:, 6, 0], scores.excess_map.amax((1, 2)))


def test_usual_leftovers_have_no_excess_whatever_their_code():
    torch.manual_seed(0)
    leftovers, tokens = Leftovers(Grid(stride=2, codes=2, width=1), 3), torch.randint(2, (64, 8, 8))
    spread = (0.05 + 0.3 * tokens).repeat_interleave(2, 1).repeat_interleave(2, 2)[:, None]
    leftovers.measure([(spread * torch.randn(64, 3, 16, 16), tokens)])
    excess = leftovers(spread * torch.randn(64, 3, 16, 16), tokens)
    assert [float(excess[tokens == code].mean()) for code in (0, 1)] == pytest.approx(
        [0, 0], abs=0.6
    )


def test_score_lists_any_file_oddest_first_and_writes_maps(cli, prior, shapes, tmp_path):
    folder = shutil.copytree(shapes / "red", tmp_path / "in")
    write_noise(folder / "=odd.jpg", (20, 30))
    rows = json.loads(cli("score", prior, folder, "--json", "--out", tmp_path / "maps").out)["rows"]
    assert (len(rows), rows[0]["file"]) == (11, "=odd.jpg")
    assert Image.open(tmp_path / "maps" / "=odd-excess.png").size == (8, 8)
    assert len(list((tmp_path / "maps").iterdir())) == 22
    table = list(csv.DictReader(io.StringIO(cli("score", prior, folder, "--csv").out)))
    assert (table[0]["file"], float(table[0]["bits"])) == ("'=odd.jpg", rows[0]["bits"])
    assert "=odd.jpg" in cli("score", prior, folder / "=odd.jpg").out
    tifffile.imwrite(folder / "stains.tif", np.ones((2, 8, 8), np.uint16), imagej=True)
    outcome = cli("score", prior, folder, "--json")
    assert json.loads(outcome.out)["rows"] == rows
    assert "stains.tif" in outcome.err
    assert "--overwrite" in cli("score", prior, folder, "--out", tmp_path / "maps").err


def test_score_refuses_a_folder_that_cannot_be_made(model, shapes, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be a folder"):
        impasto.score(model, shapes / "red", out=tmp_path / "file" / "maps", overwrite=True)


def test_only_a_prior_scores(tokenizer, shapes):
    with pytest.raises(UserError, match="no likelihood"):
        impasto.score(tokenizer, shapes)


@pytest.mark.parametrize("name", ["masked", "in reading order"])
def test_inpainting_keeps_the_rest_and_nothing_of_what_is_masked(
    name, model, shapes, tokenizer, tmp_path
):
    if name != "masked":
        model = impasto.load(train_tiny("prior", shapes, tmp_path, tokenizer=tokenizer))
    images, mask = model.pictures(shapes / "red"), torch.arange(8).expand(8, 8) > 4
    redone = model.inpaint(images, mask)
    assert torch.equal(redone[..., :5], images[..., :5])
    assert torch.equal(model.inpaint(torch.where(mask, 1, images), mask), redone)
    assert not torch.equal(model.inpaint(images, mask, seed=1), redone)


def test_what_is_masked_in_a_larger_file_leaves_no_trace(prior, tmp_path):
    picture, mask = Image.open(write_noise(tmp_path / "a.png", (40, 40))), Image.new("L", (40, 40))
    mask.paste(255, (0, 0, 10, 10))
    mask.save(tmp_path / "mask.png")
    results = []
    for colour in ("black", "white"):
        picture.paste(colour, (0, 0, 10, 10))
        picture.save(tmp_path / "a.png")
        paths = {"out": tmp_path / colour, "mask": tmp_path / "mask.png"}
        results += impasto.inpaint(prior, tmp_path / "a.png", **paths)
    assert results[0].read_bytes() == results[1].read_bytes()


def test_the_kept_part_decides_what_is_inpainted(tmp_path):
    images = torch.eye(3).repeat(8, 1)[:, :, None, None].expand(-1, -1, 16, 16)
    dataset, brief = list(images), {"train.steps": 60}
    tokenizer = train_tiny("vqvae", dataset, tmp_path / "codes", brief).path
    model = impasto.load(
        train_tiny("prior+masked", dataset, tmp_path / "p", LONGER | brief, tokenizer)
    )
    redone = model.inpaint(images, torch.arange(16).expand(16, 16) > 7)
    assert torch.equal(redone[..., 13:].mean((2, 3)).argmax(1), images[:, :, 0, 0].argmax(1))


def test_a_variation_moves_further_the_stronger_it_is(model, shapes):
    images = model.pictures(shapes / "red")
    restored = model.tokenizer.reconstruct(images)
    varied = (model.sample(10, image=images, strength=share) for share in (0, 0.5, 0.99))
    none, some, most = ((each - restored).abs().mean() for each in varied)
    assert none < 1e-6 < some < most


def test_any_guidance_for_a_picture_needs_a_label(model, shapes):
    images, usual = model.pictures(shapes / "red"), model.config.conditioner.guidance
    with pytest.raises(UserError, match="a picture needs a label"):
        model.sample(1, image=images[:1], guidance=usual)


def test_a_hole_is_continued_from_its_surroundings():
    is_known = torch.ones(1, 1, 9, 13, dtype=torch.bool)
    is_known[..., 2:7, 3:] = False
    filled = extended(torch.where(is_known, 0.3, 9.0), is_known)
    torch.testing.assert_close(filled, torch.full_like(filled, 0.3))
    assert not extended(filled, torch.zeros_like(is_known)).any()


def test_steps_revisions_and_cooling_set_the_passes_and_their_temperature():
    def logits_of_passes(**settings):
        made, seen = network((4, 4), **settings), []

        def choose(positions, logits):
            seen.append(logits)
            return torch.zeros(logits.shape[:2], dtype=torch.int64)

        made.fill(torch.full((1, 4, 4), made.hidden), Condition(), choose)
        return seen

    warm, cool = (logits_of_passes(steps=5, revisions=2, cooling=share) for share in (1, 0.5))
    assert (len(warm), len(logits_of_passes(steps=3, revisions=0))) == (7, 3)
    for number, gain in ((0, 1), (4, 2), (6, 2)):
        torch.testing.assert_close(cool[number], gain * warm[number])
