"""`import`, on UniTable's and vvvm23's checkpoints of any size, and on files that do not fit."""

import pytest
import torch
from safetensors.torch import save_file
from support import foreign
from support.foreign import (
    assert_close,
    assert_same_model,
    assert_saving_makes_no_difference,
    fine_tuned,
    imported,
    refusal,
    save,
)

import impasto
from impasto import UserError
from impasto.core import catalog


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("channels", "stages"), [(1, 1), (3, 4)])
def test_a_dvae_of_any_depth(tmp_path, channels, stages):
    theirs, images = foreign.dvae(channels, stages=stages), torch.rand(2, channels, 16, 32)
    model = imported(save(theirs, tmp_path / "vqvae_1m.pt"))
    assert_close(model.logits(images), logits := theirs.encoder(images))
    vectors = theirs.codebook(logits.argmax(1)).permute(0, 3, 1, 2)
    assert_close(model.decode(logits.argmax(1), clip=False), theirs.decoder(vectors))


@pytest.mark.parametrize(("octaves", "blocks"), [((1,), 0), ((3, 1, 2, 1), 3)])
def test_a_vqvae_of_any_depth(tmp_path, octaves, blocks):
    theirs = foreign.vqvae(octaves=octaves, blocks=blocks)
    model = imported(save(theirs, tmp_path / "ffhq128-state-dict-0003.pt"))
    assert (model.config.rates, model.spec.height) == (tuple(2**n for n in octaves), 128)
    for level, book in enumerate(theirs.codebooks):
        assert torch.equal(model.codebook(level), book.embed.T)
        assert torch.equal(model.quantizers[level].counts, book.cluster_size)
    assert model.reconstruct(torch.rand(1, 3, 20, 9)).shape == (1, 3, 20, 9)


@pytest.mark.parametrize(
    ("name", "channels", "options", "pixels"),
    [
        ("kmnist-state-dict-0000.pt", 1, {}, "unit"),
        ("mine.pt", 3, {"pixels": "unit"}, "unit"),
        ("mine.pt", 1, {"pixels": "signed"}, "signed"),
    ],
)
def test_a_vqvae_gets_its_own_range(tmp_path, name, channels, options, pixels):
    model = imported(save(foreign.vqvae(channels), tmp_path / name), **options)
    seen = []
    model.encoders[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.encode(torch.zeros(1, channels, 8, 8))
    assert seen[0].unique().tolist() == [0 if pixels == "unit" else -1]


def test_a_vqvae_whose_name_does_not_give_its_range_is_refused(cli, tmp_path):
    assert "--pixels signed" in foreign.refusal(cli, save(foreign.vqvae(), tmp_path / "mine.pt"))


def test_a_prefix_a_gpu_and_the_order_make_no_difference(tmp_path):
    assert_saving_makes_no_difference(tmp_path, foreign.vqvae().state_dict(), pixels="signed")
    assert_saving_makes_no_difference(
        tmp_path, foreign.dvae().state_dict(), lambda w: {"MODEL": w, "STEP": 3}
    )


def test_half_precision_in_safetensors(tmp_path):
    theirs = foreign.dvae().half()
    save_file(theirs.state_dict(), tmp_path / "half.safetensors")
    assert_same_model(imported(tmp_path), imported(save(theirs.float(), tmp_path / "full.pt")))


@pytest.mark.slow(but=["dvae"])
@pytest.mark.parametrize("make", [foreign.dvae, foreign.vqvae])
def test_a_tokenizer_serves_every_command(cli, tmp_path, shapes, make):
    options = {"size": 8, "pixels": "signed"} if make is foreign.vqvae else {"size": 8}
    file = save(make(), tmp_path / "a.pt")
    out = impasto.import_checkpoint(file, out=tmp_path / "model", **options)
    if "prior" in catalog.names("recipe"):
        prior = {"tokenizer": str(out), "train.steps": 2, "model.network.width": 16}
        assert impasto.train("prior", shapes, out=tmp_path / "prior", settings=prior).step == 2
    for words in (
        ["encode", out, shapes, "--out", tmp_path / "tokens.npz"],
        ["decode", out, tmp_path / "tokens.npz", "--out", tmp_path / "decoded"],
        ["eval", out, shapes, "--unseen"],
    ):
        assert cli(*words).status == 0, words
    recipe, _ = fine_tuned(out, shapes)
    assert_close(recipe.model.pixels.spread, impasto.load(out).pixels.spread)
    for ours, before in zip(recipe.model.parameters(), impasto.load(out).parameters(), strict=True):
        assert_close(ours, before)


def test_an_imported_folder_cannot_name_code_for_a_run(tmp_path, shapes):
    out = impasto.import_checkpoint(save(foreign.dvae(), tmp_path / "a.pt"), out=tmp_path / "model")
    record = out / "imported.json"
    record.write_text(record.read_text().replace('"adamw"', '"torch.optim:SGD"'))
    with pytest.raises(UserError, match="names code"):
        fine_tuned(out, shapes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"background": torch.ones(1), "blocks.0.out.weight_g": torch.ones(1)}, "one-hot encoding"),
        ({"module.quantize_t.embed": torch.ones(1)}, "rosinality's"),
    ],
)
def test_a_file_of_another_kind_is_described(cli, tmp_path, content, message):
    torch.save(content, path := tmp_path / "file.pt")
    said = refusal(cli, path)
    assert message in said
    assert "Supported: " in said


def test_a_prior_is_known_by_its_files_name_and_pixels_are_checked(cli, tmp_path):
    path = save({"fc.weight": torch.ones(1)}, tmp_path / "pixelsnail-cifar10-level-0.pt")
    assert "a PixelSNAIL prior" in refusal(cli, path)
    path = save(foreign.vqvae(), tmp_path / "mine.pt")
    assert "pixels=wide is not possible" in refusal(cli, path, "--pixels", "wide")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder.1.net.2.bias": None}, "it lacks decoder.1.net.2.bias"),
        ({"extra.weight": torch.ones(1)}, "it holds extra.weight, for which"),
        ({"decoder.4.bias": torch.ones(5)}, "decoder.4.bias has the shape [5], where the rest"),
        ({"codebook.weight": torch.ones(12)}, "codebook.weight has the shape [12]"),
        ({"codebook.weight": torch.ones(1, 5)}, "its sizes give no network of ours: codes=1"),
        ({"decoder.4.bias": torch.full((3,), torch.nan)}, "decoder.4.bias is not finite"),
    ],
)
def test_a_mismatch_is_told_in_the_files_own_names(cli, tmp_path, changes, message):
    weights = {k: v for k, v in (foreign.dvae().state_dict() | changes).items() if v is not None}
    assert message in refusal(cli, save(weights, tmp_path / "file.pt"))
