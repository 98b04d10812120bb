"""Variations of a picture, grey masks, walks, and a caller's own noise."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from support.exports import first_noise
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.core.condition import Condition
from impasto.inference.walks import Route, blend_conditions
from impasto.nn.processes import CLEAN, Ddpm, Flow
from impasto.nn.samplers import SAMPLERS, coefficients

LEARNED = {"train.steps": 150, "log.every": 50, "model.sampling.steps": 10}


@pytest.fixture(scope="module")
def diffusion(shapes, tmp_path_factory):
    return impasto.load(train_tiny("diffusion", shapes, tmp_path_factory.mktemp("run"), LEARNED))


@pytest.fixture(scope="module")
def gan(trained):
    model = impasto.load(trained["gan"])
    model.network.out.apply(lambda layer: [w.mul_(4) for w in layer.parameters(recurse=False)])
    return model


@pytest.fixture(params=["diffusion", "gan"])
def model(request):
    return request.getfixturevalue(request.param)


def error(one, other):
    return float((one - other).abs().mean())


@pytest.mark.parametrize("process", [Flow(shift=2), Ddpm(), Ddpm(timesteps=10, spacing="leading")])
def test_a_strength_is_a_share_of_the_way(process):
    assert process.levels_from(0, 10) == [CLEAN]
    assert process.levels_from(1, 10) == process.levels(10)
    half = torch.tensor(process.levels_from(0.5, 10))
    torch.testing.assert_close(half, torch.tensor(process.levels(10)[5:]))
    starts = [process.levels_from(share / 10, 10)[0].sigma for share in range(11)]
    assert all(low < high for low, high in pairwise(starts))


@pytest.mark.slow(but=["diffusion"])  # a GAN searches anew for each strength
def test_the_stronger_a_variation_the_less_stays(model):
    picture = model.sample(1, label="red", seed=5)
    varied = [model.sample(8, label="red", image=picture, strength=s) for s in (0, 0.4, 0.8, 1)]
    errors = [error(variation, picture) for variation in varied]
    assert errors == sorted(errors)
    assert errors[0] < 0.2 * errors[-1]
    assert torch.equal(varied[-1], model.sample(8, label="red"))


def test_without_a_label_each_picture_decides(model):
    pictures = model.sample(2, label=["red", "blue"], seed=5)
    varied = model.sample(4, image=pictures, strength=0.15)
    nearest = torch.cdist(varied.flatten(1), pictures.flatten(1)).argmin(1)
    assert nearest.tolist() == [0, 1, 0, 1]


def test_noise_and_a_first_index_pick_from_the_seeds_series(model):
    shape = model.shape if hasattr(model, "shape") else (model.config.noise_width,)
    torch.testing.assert_close(model.sample(noise=first_noise(*shape).numpy()), model.sample(4))
    torch.testing.assert_close(model.sample(3, first=33), model.sample(36)[33:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 0.5}, "Give an --image"),
        ({"image": torch.zeros(1, 3, 8, 8), "strength": 1.5}, "strength of 1.5"),
        ({"image": torch.zeros(1, 3, 8, 8), "strength": float("nan")}, "strength of nan"),
        ({"noise": torch.zeros(2, 5)}, "of shape"),
        ({"noise": torch.zeros(2, 5), "first": 1}, "Slice"),
        ({"first": -1}, "no sample -1"),
    ],
)
def test_what_cannot_be_meant_is_refused(model, options, message):
    with pytest.raises(UserError, match=message):
        model.sample(**options)


def test_a_grey_mask_is_a_strength(diffusion, tmp_path):
    pictures = diffusion.sample(8, seed=5)
    errors = [
        error(diffusion.inpaint(pictures, torch.full((8, 8), level)), pictures)
        for level in (0.0, 0.3, 0.7, 1.0)
    ]
    assert errors[0] == 0
    assert all(low < high for low, high in pairwise(errors))

    photo = Image.effect_noise((64, 64), 60).convert("RGB")
    photo.save(tmp_path / "photo.png")
    Image.linear_gradient("L").save(tmp_path / "mask.png")
    (path,) = impasto.inpaint(
        diffusion, tmp_path / "photo.png", mask=tmp_path / "mask.png", out=tmp_path / "out"
    )
    change = abs(np.asarray(Image.open(path), float) - np.asarray(photo)).reshape(8, -1).mean(1)
    assert change[0] == 0 < change[1] < change[4] < change[7]
    with pytest.raises(UserError, match="is a picture"):
        impasto.inpaint(diffusion, path, mask=tmp_path / "photo.png", out=tmp_path / "refused")


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize(("frames", "stops"), [(10, 3), (7, 2), (5, 5), (40, 7)])
def test_a_route_visits_each_stop_and_moves_evenly(frames, stops, loop):
    route = Route(frames, loop, exact=True)
    weights = route.weights(stops)
    torch.testing.assert_close(weights.sum(1), torch.ones(frames))
    assert torch.equal(weights[route.frames_at(stops)], torch.eye(stops))
    strides = torch.cat([weights, weights[:loop]]).diff(dim=0).abs().amax(1)
    assert strides.max() <= 1 / ((frames - 1 + loop) // (stops - 1 + loop)) + 1e-6


def test_texts_of_two_lengths_are_themselves_at_the_stops():
    words, mask = torch.randn(2, 3, 4), torch.tensor([[True, False, False], [True, True, True]])
    blended = blend_conditions(Route(5).weights(2), Condition(None, words, mask))
    assert torch.equal(blended.mask[[0, 4]], mask)
    torch.testing.assert_close(blended.sequence[[0, 4]][mask], words[mask])
    torch.testing.assert_close(blended.sequence[2, 2], words[1, 2])


def test_diffusion_walks_through_seeds_and_exactly_through_pictures(diffusion):
    path = diffusion.walk(5, label=["red", "blue"], seed=[3, 4])
    torch.testing.assert_close(
        path[:1], diffusion.sample(1, label="red", seed=3), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(
        path[4:], diffusion.sample(1, label="blue", seed=4), atol=1e-4, rtol=0
    )
    pictures = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    for options in ({}, {"label": ["red", "blue"]}):
        path = diffusion.walk(12, image=pictures, loop=True, **options)
        torch.testing.assert_close(path[::4], pictures, atol=2e-3, rtol=0)


def test_a_loop_comes_to_its_pictures_without_a_jump(model):
    pictures = model.sample(2, label=["red", "blue"], seed=5)
    path = model.walk(60, image=pictures, loop=True)
    assert error(path[::30], pictures) < 0.2 * error(*pictures)
    strides = torch.tensor(list(map(error, path, path.roll(1, 0)))) / error(*pictures)
    # Between red and blue the data has nothing, so somewhere a good model has to leap.
    assert strides[[0, 1, 30, 31]].max() < 0.15
    assert strides.median() < 0.1


@pytest.mark.slow(but=["gan"])
def test_a_video_is_written_frame_by_frame_in_true_colours(model, tmp_path, monkeypatch):
    import av

    monkeypatch.setattr(type(model), "at_once", lambda *_: 4)
    monkeypatch.setattr(torch, "cat", refusing_more_than(4, torch.cat))
    path = impasto.walk(model, out=tmp_path / "walk.mp4", frames=10, fps=5, loop=True)
    monkeypatch.undo()
    with av.open(path) as file:
        assert file.streams.video[0].average_rate == 5
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    expected = 255 * model.walk(10, loop=True).permute(0, 2, 3, 1).numpy()
    assert abs(frames[:, 16::32, 16::32] - expected).mean() < 3


def refusing_more_than(most, join):
    def joined(tensors, *args):
        result = join(tensors, *args)
        assert result.ndim < 4 or len(result) <= most
        return result

    return joined


def test_a_gif_goes_back_unless_it_loops(diffusion, tmp_path, cli):
    for loop, count in ((False, 10), (True, 6)):
        path = impasto.walk(diffusion, out=tmp_path / f"{loop}.gif", frames=6, loop=loop)
        assert len(list(ImageSequence.Iterator(Image.open(path)))) == count
    with pytest.raises(UserError, match="--fps"):
        impasto.walk(diffusion, out=tmp_path / "strip.png", fps=10)


def test_the_commands_take_files_of_any_size(trained, tmp_path, cli):
    Image.new("RGB", (50, 30), "red").save(picture := tmp_path / "my sketch.jpg")
    shown = "--image", picture
    done = cli("sample", trained["diffusion"], *shown, "--strength", 0, "--out", tmp_path / "a")
    assert done.status == 0
    assert Image.open(tmp_path / "a" / "0000.png").getpixel((3, 3))[0] > 250
    assert (
        cli("walk", trained["diffusion"], *shown, "--frames", 4, "--out", tmp_path / "a.mp4").status
        == 0
    )
    missing = cli("sample", trained["gan"], "--image", tmp_path / "no.png", "--out", tmp_path / "b")
    assert missing.status == 2
    assert "no.png" in missing.err


@pytest.mark.parametrize("process", [Flow(shift=2), Ddpm()])
@pytest.mark.parametrize("name", SAMPLERS)
def test_a_table_of_coefficients_takes_a_samplers_steps(name, process):
    levels, noises = process.levels(7), torch.randn(8, 5)

    def denoise(x, level):
        return (x + level.sigma).tanh()

    expected = SAMPLERS[name](denoise, noises[7], levels, iter(noises).__next__)
    x = last_x = last_clean = noises[7]
    for row, level, fresh in zip(
        coefficients(SAMPLERS[name], levels), levels, noises, strict=False
    ):
        clean = denoise(x, level)
        x, last_x, last_clean = row @ torch.stack([x, clean, fresh, last_x, last_clean]), x, clean
    torch.testing.assert_close(x, expected, atol=1e-4, rtol=0)
