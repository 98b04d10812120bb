"""A result keeps what its input had: its detail, its alpha, its colours and all of its width."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageDraw
from torch import nn

import impasto
from impasto import UserError
from impasto.core.settings import validate
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation.model import Translator
from impasto.nn.resampling import resized


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(()))

    def forward(self, images):
        return self.function(images)


def translator(function=torch.clone, channels=3, **domains):
    """A model of 16x16 pictures, whose network is `function`."""
    domains = {"channels_b": channels, "paired": True, "in_pairs": True} | domains
    spec = PairSpec(channels=channels, height=16, width=16, domains=domains)
    settings = {"network": {"type": "restorer", "widths": [1]}}
    model = Translator(validate(Translator.Config, settings), spec)
    model.a_to_b = Applying(function)
    return model


def photograph(height=256, width=384, seed=0, grains=(64, 16, 4, 1)):
    """(1, 3, H, W), with structure at each of these scales."""
    random = torch.Generator().manual_seed(seed)
    layers = (torch.rand(1, 3, height // n, width // n, generator=random) for n in grains)
    return (sum(resized(layer, (height, width)) for layer in layers) / len(grains)).clamp(0, 1)


def saved(path, image):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray((255 * image[0]).round().byte().permute(1, 2, 0).numpy()).save(path)
    return path


def translated(model, source, **options):
    paths = impasto.translate(model, source, out=source.parent / "out", overwrite=True, **options)
    return {path.stem: np.array(Image.open(path)).astype(int) for path in paths}


@pytest.mark.parametrize("in_pairs", [False, True])
@pytest.mark.parametrize("grains", [(64, 16, 4, 1), (128, 1)])
def test_a_model_that_saw_shrunk_pictures_changes_a_large_one_with_its_detail(in_pairs, grains):
    def warmer(x):
        return 0.9 * x + torch.tensor([0.1, 0.0, -0.1]).view(3, 1, 1)

    image = photograph(grains=grains)
    result = translator(warmer, shrunk=True, in_pairs=in_pairs).translate(image)
    expected = (warmer(2 * image - 1) + 1) / 2
    blurred = resized(resized(expected, (16, 24)), (256, 384))
    assert (result - expected).abs().mean() < 0.15 * (blurred - expected).abs().mean()


def test_the_detail_changes_as_the_model_changes_the_picture():
    image = (3 * photograph(grains=(16, 16, 1)) - 1).clamp(0, 1)
    result = translator(lambda x: -x.flip(1), shrunk=True).translate(image)
    assert (result - (1 - image.flip(1))).abs().mean() < 0.02


def test_the_edges_of_labels_are_not_pasted_on_what_is_drawn_from_them():
    labels = photograph(8, 8, grains=(1,)).round().repeat_interleave(32, 2).repeat_interleave(32, 3)
    drawn = photograph(16, 16, seed=1, grains=(4, 1))
    result = translator(lambda _: 2 * drawn - 1, shrunk=True).translate(labels)
    torch.testing.assert_close(result, resized(drawn, (256, 256)).clamp(0, 1))


def badge(colour=(200, 40, 40), hidden=(0, 255, 0)):
    mask = Image.new("L", (256, 256))
    ImageDraw.Draw(mask).ellipse((40, 40, 216, 216), 255)
    alpha = np.array(mask.reduce(4))[:, :, None]
    return Image.fromarray(np.dstack([np.where(alpha, colour, hidden), alpha]).astype("u1"))


@pytest.mark.parametrize("colour", [(200, 40, 40), (10, 10, 10)])
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"factor": 2},
        {"shrunk": True},
        {"shrunk": True, "in_pairs": False},
        {"factor": 3, "channels": 1},
    ],
    ids=str,
)
def test_alpha_is_kept_without_a_fringe(tmp_path, kind, colour):
    def soften(x):
        return nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    (picture := badge(colour)).save(tmp_path / "badge.png")
    result = translated(translator(soften, **kind), tmp_path / "badge.png")["badge"]
    side = 64 * kind.get("factor", 1)
    alpha = picture.getchannel("A").resize((side, side), Image.Resampling.BICUBIC)
    assert np.abs(result[:, :, 3] - alpha).mean() < 0.5
    assert np.abs(result[result[:, :, 3] > 0][:, :3] - colour).max() <= 1


@pytest.mark.parametrize("in_pairs", [False, True])
def test_a_model_of_rgba_lets_no_hidden_colour_into_its_edges(tmp_path, in_pairs):
    def careless(x):
        """Nothing in training tells a network what to draw where nothing is seen."""
        return torch.cat([x[:, :3].masked_fill(x[:, 3:] < -0.99, 1), x[:, 3:]], 1)

    badge().save(tmp_path / "badge.png")
    model = translator(careless, channels=4, shrunk=True, in_pairs=in_pairs)
    result = translated(model, tmp_path / "badge.png")["badge"]
    assert np.abs(result[result[:, :, 3] > 32][:, :3] - (200, 40, 40)).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_each_frame_of_an_animation_keeps_its_alpha(tmp_path, suffix):
    frames = np.zeros((3, 16, 16, 4), "u1")
    for number, frame in enumerate(frames):
        frame[4:12, 4 * number : 4 * number + 6] = 200, 40, 40, 255
    first, *rest = map(Image.fromarray, frames)
    options = {"disposal": 2} if suffix == "gif" else {}
    path = tmp_path / f"moving.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=50, **options)
    (written,) = impasto.translate(translator(), path, out=tmp_path / "out")
    result = tifffile.imread(written)
    assert np.array_equal(result[..., 3], frames[..., 3])
    assert (result[result[..., 3] > 0] == (200, 40, 40, 255)).all()


def test_alpha_in_python_and_on_request_not(tmp_path):
    model, picture = translator(), badge()
    result = model.translate(picture)
    np.testing.assert_allclose(255 * result[0, 3], picture.getchannel("A"), atol=1e-3)
    torch.testing.assert_close(model.translate(result), result)
    assert model.translate(picture.convert("RGB").convert("RGBA")).shape == (1, 3, 64, 64)
    picture.save(tmp_path / "badge.png")
    flat = translated(model, tmp_path / "badge.png", opaque=True)["badge"]
    assert flat[0, 0].tolist() == [255, 255, 255]


def test_a_sketch_on_nothing_is_filled_in_on_paper():
    sketch = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(sketch).ellipse((8, 8, 56, 56), outline="black", width=2)
    result = translator(lambda x: x * 0.5).translate(sketch)
    assert result[0, :, 32, 32].tolist() == [0.75, 0.75, 0.75, 1]


def test_a_panorama_is_translated_whole_and_a_pair_by_half(tmp_path):
    scene, folder = photograph(64, 256, grains=(16, 8)), tmp_path / "in"
    left, right = scene[..., :64], 1 - scene[..., 100:164].square()
    saved(folder / "wide.png", scene)
    saved(folder / "twice.png", scene[..., :128])
    saved(folder / "pair.png", torch.cat([left, right], 3))
    model = translator(joined=True, aspect=1)

    def widths(**options):
        return {name: x.shape[1] for name, x in translated(model, folder, **options).items()}

    assert widths() == {"wide": 256, "twice": 128, "pair": 64}
    saved(folder / "blank.png", torch.ones(1, 3, 32, 64))
    with pytest.raises(UserError, match=r"blank\.png may or may not.*--whole.*--half"):
        widths()
    assert widths(whole=True) == {"wide": 256, "twice": 128, "pair": 128, "blank": 64}
    assert widths(half=True) == {"wide": 128, "twice": 64, "pair": 64, "blank": 32}
