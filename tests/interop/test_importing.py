"""`import`, on checkpoints of other sizes and forms than the reference ones, and on bad files."""

import json
import sys
import types
import zipfile
from collections import defaultdict
from typing import Any

import foreign
import numpy as np
import pytest
import torch
from foreign import assert_close, imported, save, translated
from PIL import Image
from safetensors.torch import load_file, save_file
from support import after_each_step, write_noise

import impasto
from impasto import Condition, UserError
from impasto.data.midi.rolls import lengths


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pictures(channels=3, side=16):
    return 2 * torch.rand(2, channels, side, side) - 1


def assert_same_model(one, other):
    assert one.config == other.config
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def fine_tuned(folder, data, settings=(), recipe=None):
    """The recipe after a step that is too small to move a weight, and the run."""
    recipes, recipe = [], recipe or impasto.info(folder)["recipe"]
    groups = json.loads((folder / "imported.json").read_text())["settings"]["optimizers"]
    still = {f"optimizers.{group}.lr": 1e-12 for group in groups}
    run = {
        "train.init": str(folder),
        "train.steps": 1,
        "train.batch_size": 2,
        "train.device": "cpu",
    }
    with after_each_step(lambda learner: recipes.append(learner.recipe)):
        run = impasto.train(
            recipe,
            data,
            out=folder.with_name(f"run-{recipe}"),
            settings=run | still | dict(settings),
        )
    return recipes[0].eval(), run


@pytest.fixture
def domains(shapes):
    return [shapes / "blue", shapes / "red"]


# Sizes and forms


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
        ("mine.pt", 1, {}, "unit"),
        ("mine.pt", 3, {}, "signed"),
        ("mine.pt", 1, {"pixels": "signed"}, "signed"),
    ],
)
def test_a_vqvae_gets_its_own_range(tmp_path, capsys, name, channels, options, pixels):
    model = imported(save(foreign.vqvae(channels), tmp_path / name), **options)
    seen = []
    model.encoders[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.encode(torch.zeros(1, channels, 8, 8))
    assert seen[0].unique().tolist() == [0 if pixels == "unit" else -1]
    assert ("see --pixels" in capsys.readouterr().err) == (name == "mine.pt" and not options)


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (foreign.resnet, {"blocks": 6, "channels": (1, 3)}),
        (foreign.resnet, {"dropout": True, "antialias": True}),
        (foreign.resnet, {"norm": "batch"}),
        (foreign.resnet, {"norm": "batch", "dropout": True, "antialias": True}),
        (foreign.resnet, {"norm": "none", "blocks": 1}),
        (foreign.paired_unet, {"channels": (3, 1)}),
        (foreign.paired_unet, {"norm": "instance"}),
        (foreign.paired_unet, {"norm": "none", "widths": (4, 7)}),
    ],
)
def test_a_generator_in_each_form_that_the_flags_allow(tmp_path, network, options):
    theirs, images = network(**options), pictures(options.get("channels", [3])[0], 32)
    model = imported(save(theirs, tmp_path / "any name.pth"))
    assert_close(translated(model, images), theirs(images))


def test_an_old_cyclegan_file_with_idle_statistics(tmp_path):
    theirs, images = foreign.resnet(), pictures()
    old = theirs.state_dict() | {f"model.2.running_{n}": torch.rand(4) for n in ("mean", "var")}
    path = save(old, tmp_path / "horse2zebra.pth", _use_new_zipfile_serialization=False)
    assert_close(translated(imported(path), images), theirs(images))


def test_a_lone_generator_from_b_to_a_and_the_flags_beside_it(tmp_path, capsys):
    theirs, images = foreign.resnet(), pictures()
    save(foreign.resnet(), tmp_path / "run" / "5_net_G_B.pth")
    save(theirs, tmp_path / "run" / "40_net_G_B.pth")
    flags = "--- Options ---\n   crop_size: 32   \t[default: 256]\n   load_size: 36\n"
    (tmp_path / "run" / "train_opt.txt").write_text(flags)
    model = imported(tmp_path / "run")
    assert_close(translated(model, images), theirs(images))
    assert (model.spec.height, model.spec.domains.margin, model.spec.domains.swapped) == (
        32,
        4,
        True,
    )
    said = capsys.readouterr().err
    assert "epoch 40" in said
    assert "only goes B to A" in said


def test_the_full_ugatit_tells_its_size(tmp_path):
    generators = {key: foreign.ugatit(blocks=2, positions=36) for key in ("genA2B", "genB2A")}
    model = imported(path := save(generators, tmp_path / "cats_params_latest.pt"))
    assert (model.spec.shape, model.is_tied_to_size) == ((3, 24, 24), True)
    assert torch.equal(
        model.b_to_a.blocks[1].second.weight, generators["genB2A"]["UpBlock1_2.conv2.weight"]
    )
    assert imported(path, size="16x36").translate(torch.rand(1, 3, 9, 9)).shape == (1, 3, 9, 9)
    with pytest.raises(UserError, match="tied to one size, which is not 32x32"):
        imported(path, size=32)


def test_munit_takes_its_padding_from_its_config(tmp_path):
    both = {"a": foreign.munit(1, halvings=3), "b": foreign.munit(3, halvings=3)}
    save(both, tmp_path / "checkpoints" / "gen_00000020.pt")
    (tmp_path / "config.yaml").write_text("gen: {pad_type: zero, n_downsample: 3}")
    model = imported(tmp_path)
    assert model.config.network.config.padding == "zeros"
    assert model.translate(torch.rand(1, 1, 16, 16)).shape == (1, 3, 16, 16)
    for text, message in {"{activ: selu}": "activ: selu", "{dim: 64}": "not from one run"}.items():
        (tmp_path / "config.yaml").write_text(f"gen: {text}")
        with pytest.raises(UserError, match=message):
            imported(tmp_path)


def test_efficient_t2i_with_its_flags_and_its_discriminator(cli, tmp_path):
    critic = foreign.t2i_critic()
    save({"it": 40, "net": foreign.t2i(norm="instance")}, tmp_path / "log" / "netG_epoch_40.pth")
    save({"it": 40, "net": critic}, tmp_path / "log" / "netD_epoch_40.pth")
    (tmp_path / "log" / "config.yaml").write_text(
        "!!python/object:argparse.Namespace\nprior: uniform\nnormalize_prior: true\nloss: r1sgan\n"
        "resume: !!python/object/apply:pathlib.PosixPath [logs, old]\n"
    )
    out = tmp_path / "model"
    assert cli("import", tmp_path / "log", "--out", out).status == 0
    config = impasto.load(out).config
    assert (config.noise, config.unit_noise, config.network.config.norm) == (
        "uniform",
        True,
        "instance",
    )
    carried = load_file(out / "discriminators.safetensors")
    ours = "discriminator.body.6.widen.parametrizations.weight.original"
    assert torch.equal(carried[ours], critic["block6.conv_sc.weight_orig"])

    np.save(vectors := tmp_path / "vectors.npy", np.random.default_rng(0).random((1, 1, 5)))
    assert (
        cli("sample", out, "--out", tmp_path / "drawn", "-n", 1, "--vectors", vectors).status == 0
    )
    for asked in ([], ["--prompt", "a bird"]):
        outcome = cli("sample", out, "--out", tmp_path / "none", *asked)
        assert (outcome.status, "--vectors FILE.npy" in outcome.err) == (2, True)


def with_texture_encoder(weights, encoder):
    return weights | {f"txt_enc.{name}": tensor for name, tensor in encoder.state_dict().items()}


def test_polyffusion_with_the_texture_encoder_of_polydis(tmp_path):
    encoder = foreign.Polydis().requires_grad_(False)
    weights = with_texture_encoder(foreign.roll_unet(context=12), encoder)
    model = imported(save({"model": weights}, tmp_path / "weights.pt"), heads=2)
    assert (model.spec.roll.given, model.config.network.config.heads) == (("texture",), 2)
    rolls = (torch.rand(1, 2, 128, 128) < 0.05).float()
    pieces = torch.from_numpy(lengths(rolls.numpy() > 0.5)).float().view(4, 32, 128)
    towards, _ = model.conditioner.pair({"texture": rolls}, 1)
    assert_close(towards.sequence, encoder(pieces).view(1, 1, 12))


def write_polyffusion(folder, context, **params):
    save({"model": foreign.roll_unet(context=context), "step": 7}, folder / "chkpts" / "weights.pt")
    (folder / "params.json").write_text(
        json.dumps({"n_heads": 2, "img_h": 16, "img_w": 24} | params)
    )
    return folder


def test_polyffusion_without_an_encoder_or_without_a_condition(tmp_path):
    raw = imported(write_polyffusion(tmp_path, 4 * 36))
    chords = torch.rand(1, 16, 36)
    towards, away = raw.conditioner.pair({"chords": chords}, 1)
    assert torch.equal(towards.sequence, chords[:, ::4].reshape(1, 1, -1))

    (tmp_path / "params.json").write_text('{"n_heads": 2, "cond_mode": "uncond"}')
    free, inputs = imported(tmp_path), (torch.randn(1, 2, 16, 24), torch.tensor([90]), 1, 1)
    assert free.spec.roll.given == ()
    assert_close(free.denoiser.output(*inputs, Condition()), raw.denoiser.output(*inputs, away))

    by_texture = imported(write_polyffusion(tmp_path, 24))
    towards, _ = by_texture.conditioner.pair({"texture": torch.zeros(1, 2, 16, 24)}, 1)
    assert towards.sequence.shape == (1, 16, 24)


def test_the_combined_fgg_of_another_depth(tmp_path):
    weights = foreign.roll_unet(4, multipliers=(1, 2, 1, 1), blocks=3, attending=(1, 3))
    model = imported(save({"model": weights}, tmp_path / "weights.pt"))
    network = model.config.network.config
    assert (network.multipliers, network.blocks, network.attention_levels) == (
        (1, 2, 1, 1),
        3,
        (1, 3),
    )
    assert model.spec.roll.given == ("chords", "rhythm")
    assert (model.process.timesteps, model.process.betas) == (200, (0.001, 0.02))


def test_lightnings_pickled_settings_are_passed_over(tmp_path, monkeypatch):
    settings = type("DictConfig", (), {"__module__": "omegaconf.dictconfig"})()
    vars(settings).update(ref_type=Any, object_type=dict, key_type=int, cache=defaultdict(dict))
    weights = {f"model.{name}": tensor for name, tensor in foreign.roll_unet(6).items()}
    content = {"state_dict": weights, "global_step": 12, "hyper_parameters": {"params": settings}}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "omegaconf", types.ModuleType("omegaconf"))
        patch.setitem(
            sys.modules, "omegaconf.dictconfig", types.SimpleNamespace(DictConfig=type(settings))
        )
        save(content | {"score": np.float64(0.5)}, tmp_path / "run" / "chkpts" / "last.ckpt")
    assert (
        impasto.info(impasto.import_checkpoint(tmp_path / "run", out=tmp_path / "a"))["step"] == 12
    )


# How it was saved


def saved_on_a_gpu(content, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        save(content, path)
    assert b"cuda:3" in path.read_bytes()
    return path


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (lambda: foreign.dvae().state_dict(), lambda w: {"MODEL": w, "STEP": 3}),
        (lambda: foreign.vqvae().state_dict(), dict),
        (lambda: foreign.paired_unet().state_dict(), dict),
        (foreign.ugatit, lambda w: {"genA2B": w, "genB2A": w}),
        (foreign.munit, lambda w: {"a": w, "b": w}),
        (lambda: foreign.roll_unet(4), lambda w: {"model": w}),
    ],
)
def test_a_prefix_a_gpu_and_the_order_make_no_difference(tmp_path, monkeypatch, make, wrap):
    weights = make()
    wrapped = wrap({f"module.{name}": weights[name] for name in sorted(weights, reverse=True)})
    model = imported(saved_on_a_gpu(wrapped, tmp_path / "gpu.pt", monkeypatch))
    assert_same_model(model, imported(save(wrap(weights), tmp_path / "plain.pt")))


def test_half_precision_in_safetensors(tmp_path):
    theirs = foreign.dvae().half()
    save_file(theirs.state_dict(), tmp_path / "half.safetensors")
    assert_same_model(imported(tmp_path), imported(save(theirs.float(), tmp_path / "full.pt")))


# Fine-tuning, and the other commands


def test_cyclegans_discriminators_go_on_judging_their_own_domains(tmp_path, domains, capsys):
    theirs = {name: foreign.resnet() for name in ("G_A", "G_B")}
    theirs |= {name: foreign.patchgan() for name in ("D_A", "D_B")}
    for name, network in theirs.items():
        save(network, tmp_path / "run" / f"latest_net_{name}.pth")
    out, images = (
        impasto.import_checkpoint(tmp_path / "run", out=tmp_path / "model", size=16),
        pictures(),
    )
    recipe, run = fine_tuned(out, domains)
    assert "With it come discriminators.b, discriminators.a." in capsys.readouterr().err
    for domain, name in {"b": "D_A", "a": "D_B"}.items():
        assert_close(recipe.discriminators[domain](images, Condition()), theirs[name](images)[:, 0])
    assert_close(translated(impasto.load(run), images, reverse=True), theirs["G_B"](images))

    (out / "discriminators.safetensors").unlink()  # a resume needs nothing of it
    assert impasto.resume(run.path, settings={"train.steps": 2}).step == 2


def test_a_discriminator_too_deep_for_the_new_images_starts_afresh(tmp_path, domains, capsys):
    save(foreign.resnet(), tmp_path / "latest_net_G.pth")
    save(foreign.patchgan(layers=3), tmp_path / "latest_net_D.pth")
    fine_tuned(
        impasto.import_checkpoint(tmp_path, out=tmp_path / "model"), domains, {"data.size": 8}
    )
    assert "discriminators.b cannot be used with these settings" in capsys.readouterr().err


def test_pix2pix_and_cut_bring_what_their_training_needs(tmp_path, domains):
    critic = foreign.patchgan(6, norm="batch")
    save(foreign.paired_unet(), tmp_path / "pairs" / "latest_net_G.pth")
    save(critic, tmp_path / "pairs" / "latest_net_D.pth")
    recipe, _ = fine_tuned(
        impasto.import_checkpoint(tmp_path / "pairs", out=tmp_path / "a"), domains
    )
    assert (type(recipe).__name__, recipe.config.loss) == ("Pix2pixRecipe", "sgan")
    assert_close(recipe.discriminators["b"].body[3].weight, critic.model[3].weight)

    critic, images = foreign.patchgan(antialias=True, layers=1), pictures()
    heads = {
        f"mlp_{n}": [torch.nn.Linear(i, 7), torch.nn.ReLU(), torch.nn.Linear(7, 7)]
        for n, i in enumerate([3, 8, 16, 16, 16])
    }
    for name, network in {
        "G": foreign.resnet(antialias=True),
        "D": critic,
        "F": foreign.Holder(**heads),
    }.items():
        save(network, tmp_path / "cut" / f"latest_net_{name}.pth")
    out = impasto.import_checkpoint(tmp_path / "cut", out=tmp_path / "b", size=16)
    recipe, _ = fine_tuned(out, domains)
    assert_close(recipe.discriminators["b"](images, Condition()), critic(images)[:, 0])
    assert_close(recipe.helpers["head_3"][2].weight, heads["mlp_3"][2].weight)


def test_ugatit_brings_its_step_and_four_discriminators(tmp_path, domains):
    critics = {
        f"dis{s}{d}": foreign.UgatitCritic(layers=1 + (s == "G")) for s in "GL" for d in "AB"
    }
    content = {name: critic.state_dict() for name, critic in critics.items()}
    content |= {"genA2B": foreign.ugatit(), "genB2A": foreign.ugatit()}
    path = save(content, tmp_path / "cats_params_0002000.pt")
    out, images = impasto.import_checkpoint(path, out=tmp_path / "model", size=16), pictures()
    assert impasto.info(out)["step"] == 2000
    recipe, _ = fine_tuned(out, domains)
    for name, key in {"a": "disLA", "b": "disLB", "global_a": "disGA", "global_b": "disGB"}.items():
        critics[key].train()(images)  # as ours has, it takes a step of the power iteration
        found = recipe.discriminators[name](images, Condition())
        torch.testing.assert_close(found, critics[key].eval()(images), atol=0.02, rtol=0.1)


def test_munit_brings_its_discriminators(tmp_path, domains):
    critics = {domain: foreign.munit_critic() for domain in "ab"}
    save({domain: foreign.munit() for domain in "ab"}, tmp_path / "gen_00000500.pt")
    save(critics, tmp_path / "dis_00000500.pt")
    recipe, _ = fine_tuned(
        impasto.import_checkpoint(tmp_path, out=tmp_path / "model", size=16), domains
    )
    assert_close(
        recipe.discriminators["b"].scales[1][2].weight, critics["b"]["cnns.1.1.conv.weight"]
    )


def test_a_discriminator_that_cannot_be_carried_is_named_and_stops_nothing(cli, tmp_path):
    save(foreign.resnet(), tmp_path / "latest_net_G.pth")
    (tmp_path / "latest_net_D.pth").write_bytes(b"")
    outcome = cli("import", tmp_path, "--out", out := tmp_path / "model")
    assert outcome.status == 0
    assert "D could not be carried: latest_net_D.pth, which belongs to it, is empty" in outcome.err
    origin = json.loads(cli("info", out, "--json").out)["imported"]
    assert (origin["carried"], "could not be carried" in origin["notes"][-1]) == ([], True)

    write_noise(tmp_path / "photo.png", (20, 30))
    assert cli("translate", out, tmp_path / "photo.png", "--out", tmp_path / "drawn").status == 0
    assert Image.open(tmp_path / "drawn" / "photo.png").size == (30, 20)


@pytest.mark.parametrize("make", [foreign.dvae, foreign.vqvae])
def test_a_tokenizer_serves_every_command(cli, tmp_path, shapes, make):
    out = impasto.import_checkpoint(save(make(), tmp_path / "a.pt"), out=tmp_path / "model", size=8)
    prior = {"tokenizer": str(out), "train.steps": 1, "model.network.width": 16}
    assert (
        impasto.train(
            "prior", shapes, out=tmp_path / "prior", settings=prior | {"train.steps": 2}
        ).step
        == 2
    )
    for words in (
        ["encode", out, shapes, "--out", tmp_path / "tokens.npz"],
        ["decode", out, tmp_path / "tokens.npz", "--out", tmp_path / "decoded"],
        ["eval", out, shapes],
    ):
        assert cli(*words).status == 0, words
    recipe, _ = fine_tuned(out, shapes)
    assert_close(recipe.model.pixels.spread, impasto.load(out).pixels.spread)
    for ours, before in zip(recipe.model.parameters(), impasto.load(out).parameters(), strict=True):
        assert_close(ours, before)


def test_a_model_of_music_samples_and_trains_on(cli, tmp_path, songs):
    out = impasto.import_checkpoint(write_polyffusion(tmp_path, 144), out=tmp_path / "model")
    assert impasto.info(out)["step"] == 7
    assert (
        cli(
            "sample", out, "--out", tmp_path / "drawn", "-n", 1, "--chords", "C", "--steps", 2
        ).status
        == 0
    )
    recipe, _ = fine_tuned(out, songs, {"model.sampling.steps": 2, "data.pitches": [48, 71]})
    assert_close(
        recipe.model.denoiser.network.stem.weight, impasto.load(out).denoiser.network.stem.weight
    )


def test_an_imported_folder_cannot_name_code_for_a_run(tmp_path, shapes):
    out = impasto.import_checkpoint(save(foreign.dvae(), tmp_path / "a.pt"), out=tmp_path / "model")
    record = out / "imported.json"
    record.write_text(record.read_text().replace('"adamw"', '"torch.optim:SGD"'))
    with pytest.raises(UserError, match="names code"):
        fine_tuned(out, shapes)


# Files that cannot be taken


def refusal(cli, path, *flags):
    outcome = cli("import", path, "--out", out := path.parent / "refused", *flags)
    assert (outcome.status, outcome.out, out.exists()) == (2, "", False)
    return outcome.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"fc.weight": torch.ones(2)}, "no known format: it holds the tensors fc.weight"),
        ({"epoch": 1, 2: None}, "it holds the entries epoch, 2"),
        ([torch.ones(1)], "no named tensors"),
        (torch.nn.Linear(1, 1), "holds a pickled torch.nn.modules.linear.Linear"),
        ({"background": torch.ones(1), "blocks.0.out.weight_g": torch.ones(1)}, "one-hot encoding"),
        ({"module.quantize_t.embed": torch.ones(1)}, "rosinality's"),
        (foreign.patchgan().state_dict(), "Name the generator's file"),
        ({"a": foreign.munit_critic()}, "Name the generator's file"),
        ({"genA2B": foreign.ugatit()}, "U-GAT-IT, but it lacks the network genB2A"),
        ({"model": foreign.roll_unet(context=7)}, "codes of width 7, but holds no encoder"),
    ],
)
def test_a_file_of_another_kind_is_described(cli, tmp_path, content, message):
    torch.save(content, path := tmp_path / "file.pt")
    said = refusal(cli, path)
    assert message in said
    assert "Supported: diffusers' UNet2DModel; UniTable's dVAE" in said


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


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_that_is_cut_off_anywhere(cli, tmp_path, is_zip):
    path = save(foreign.dvae(), tmp_path / "file.pt", _use_new_zipfile_serialization=is_zip)
    content = path.read_bytes()
    for length in (2, 30, 900, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert "cut off or damaged" in refusal(cli, path), length


def test_what_is_no_checkpoint_at_all(cli, tmp_path):
    weights, path = foreign.dvae().state_dict(), tmp_path / "file.pt"
    whole, row = save(weights, path).read_bytes(), weights["codebook.weight"].numpy().tobytes()
    for content, message in {
        whole.replace(row, bytes(len(row))): "does not match its checksums",
        b"": "is empty",
        b"<!DOCTYPE html>": "is a web page",
        b"version https://git-lfs.github.com/spec/v1": "Git LFS pointer",
        b"some words": "no PyTorch or safetensors file",
    }.items():
        path.write_bytes(content)
        assert message in refusal(cli, path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("best.pt", whole)
    assert "must be unpacked" in refusal(cli, path)
    assert "does not exist" in refusal(cli, tmp_path / "gone.pt")
    (tmp_path / "empty").mkdir()
    assert "holds nothing" in refusal(cli, tmp_path / "empty")


def test_a_pickle_runs_nothing(cli, tmp_path):
    class Opening:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    path = save({"MODEL": foreign.dvae().state_dict(), "LOSS": Opening()}, tmp_path / "file.pt")
    assert "would run its code" in refusal(cli, path)
    assert not (tmp_path / "made").exists()


def test_pieces_of_two_runs_and_flags_that_do_not_apply(cli, tmp_path):
    path = save(foreign.resnet(), tmp_path / "latest_net_G_A.pth")
    assert "--heads does not apply" in refusal(cli, path, "--heads", 2)
    assert "size=big is not possible" in refusal(cli, path, "--size", "big")
    assert "no revisions" in refusal(cli, path, "--revision", "main")
    assert "already holds" in cli("import", path, "--out", tmp_path).err
    save(foreign.resnet(width=5), tmp_path / "latest_net_G_B.pth")
    assert "are not of one size" in refusal(cli, path)
    assert "say channels: 64" in refusal(
        cli, write_polyffusion(tmp_path / "music", 144, channels=64)
    )
