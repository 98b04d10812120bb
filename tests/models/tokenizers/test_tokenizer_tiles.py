"""Large pictures go through tokenizers in tiles, with the result of one pass."""

import pytest
import torch
from torch import nn

from impasto import DataSpec
from impasto.core.seeds import forked
from impasto.core.settings import validate
from impasto.inference import coder
from impasto.models.tokenizers.dvae.model import Dvae
from impasto.models.tokenizers.vqvae.model import Vqvae

KINDS = {
    "dvae": (Dvae, {"rate": 4, "codes": 32, "network": {"width": 8, "blocks": 2}}),
    "ema": (Vqvae, {"network": {"width": 8, "blocks": 1}, "quantizer": {"codes": 32, "width": 4}}),
    "fsq": (Vqvae, {"network": {"type": "rezero", "width": 8, "blocks": 0}, "quantizer": "fsq"}),
}


def random_tokenizer(kind, monkeypatch):
    """With no weight at zero, so that every layer carries influence from afar."""
    cls, settings = KINDS[kind]
    with forked():
        torch.manual_seed(0)
        config = validate(cls.Config, settings | {"pixels": "signed"})
        model = cls(config, DataSpec(channels=3, height=8, width=8)).eval()
        for weight in model.parameters():
            nn.init.normal_(weight, std=weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3)
        for norm in (part for part in model.modules() if isinstance(part, nn.BatchNorm2d)):
            norm.reset_parameters()
        pictures = torch.rand(2 if cls is Dvae else 1, 3, 150, 203)
        if kind == "ema":
            model.quantize(model.padded(2 * pictures - 1), start=True)
    monkeypatch.setattr(coder, "_SURELY_FITS", 0)
    monkeypatch.setattr(coder, "_TILE_BYTES", 2**18)
    return model, pictures


@pytest.mark.parametrize("kind", [*KINDS, "norms"])
def test_tiles_agree_with_one_pass(kind, monkeypatch):
    model, pictures = random_tokenizer("dvae" if kind == "norms" else kind, monkeypatch)
    if kind == "norms":  # as a user's autoencoder may have
        model.encoder.insert(2, nn.GroupNorm(2, 8))
        model.decoder.insert(1, nn.GroupNorm(2, 8))
    with torch.no_grad():
        whole = model.tokenize(model.padded(2 * pictures - 1))
        restored = (model.detokenize(whole)[:, :, :150, :203] + 1) / 2
    for found, wanted in zip(model.encode(pictures), whole, strict=True):
        assert len(wanted.unique()) > 1
        assert (found != wanted).sum() <= 2  # rounding may tip a near tie
    tiled = model.decode(whole, size=(150, 203), clip=False)
    torch.testing.assert_close(tiled, restored, atol=1e-4, rtol=1e-4)


def test_no_pass_grows_with_the_picture(monkeypatch):
    model, _ = random_tokenizer("dvae", monkeypatch)
    sizes, largest = [], []
    for network in (model.encoder, model.decoder):
        network.register_forward_hook(lambda _, x, y: sizes.extend([x[0].numel(), y.numel()]))
    for side in (300, 600):
        model.reconstruct(torch.rand(1, 3, side, side))
        largest.append(max(sizes))
    assert largest[0] == largest[1] <= 2**18 / 4


def test_logits_go_in_tiles_too(monkeypatch):
    model, pictures = random_tokenizer("dvae", monkeypatch)
    tiled = model.logits(pictures)
    monkeypatch.undo()
    torch.testing.assert_close(tiled, model.logits(pictures), atol=1e-3, rtol=0)


def test_a_tokenizer_that_sees_everything_takes_the_picture_whole(monkeypatch, capsys):
    model, pictures = random_tokenizer("dvae", monkeypatch)
    model.encoder.register_forward_hook(lambda _, x, y: y - y.mean())
    (found,) = model.encode(pictures[:1])
    assert torch.equal(found, model.tokenize(model.padded(2 * pictures[:1] - 1))[0])
    assert "too far to work in tiles" in capsys.readouterr().err
