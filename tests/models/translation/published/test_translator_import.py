"""`import`, on checkpoints of CycleGAN, pix2pix, CUT, U-GAT-IT and MUNIT in every form."""

import json
import pickle

import pytest
import torch
from PIL import Image
from support import foreign
from support.foreign import (
    assert_close,
    assert_saving_makes_no_difference,
    fine_tuned,
    imported,
    refusal,
    save,
    translated,
)
from support.pictures import write_noise

import impasto
from impasto import Condition, UserError


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pictures(channels=3, side=16):
    return 2 * torch.rand(2, channels, side, side) - 1


@pytest.fixture
def domains(shapes):
    return [shapes / "blue", shapes / "red"]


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
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:  # newer versions of PyTorch refuse this format
        with pytest.raises(UserError, match=r"before PyTorch 1\.6"):
            imported(path)
    else:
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
    with pytest.raises(UserError, match=r"padding .* as config\.yaml"):
        imported(tmp_path)
    (tmp_path / "config.yaml").write_text("gen: {pad_type: zero, n_downsample: 3}")
    model = imported(tmp_path)
    assert model.config.network.config.padding == "zeros"
    assert model.translate(torch.rand(1, 1, 16, 16)).shape == (1, 3, 16, 16)
    for text, message in {"{activ: selu}": "activ: selu", "{dim: 64}": "not from one run"}.items():
        (tmp_path / "config.yaml").write_text(f"gen: {text}")
        with pytest.raises(UserError, match=message):
            imported(tmp_path)


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (lambda: foreign.paired_unet().state_dict(), dict),
        (foreign.ugatit, lambda w: {"genA2B": w, "genB2A": w}),
        (foreign.munit, lambda w: {"a": w, "b": w}),
    ],
)
def test_a_prefix_a_gpu_and_the_order_make_no_difference(tmp_path, make, wrap):
    (tmp_path / "config.yaml").write_text("gen: {pad_type: reflect}")  # for MUNIT
    assert_saving_makes_no_difference(tmp_path, make(), wrap)


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_munit_brings_its_discriminators(tmp_path, domains):
    critics = {domain: foreign.munit_critic() for domain in "ab"}
    save({domain: foreign.munit() for domain in "ab"}, tmp_path / "gen_00000500.pt")
    save(critics, tmp_path / "dis_00000500.pt")
    (tmp_path / "config.yaml").write_text("gen: {pad_type: reflect}")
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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (foreign.patchgan().state_dict(), "Name the generator's file"),
        ({"a": foreign.munit_critic()}, "Name the generator's file"),
        ({"genA2B": foreign.ugatit()}, "U-GAT-IT, but it lacks the network genB2A"),
    ],
)
def test_a_file_of_another_kind_is_described(cli, tmp_path, content, message):
    torch.save(content, path := tmp_path / "file.pt")
    said = refusal(cli, path)
    assert message in said
    assert "Supported: " in said


def test_pieces_of_two_runs_and_flags_that_do_not_apply(cli, tmp_path):
    path = save(foreign.resnet(), tmp_path / "latest_net_G_A.pth")
    assert "size=big is not possible" in refusal(cli, path, "--size", "big")
    with pytest.raises(UserError, match="--heads does not apply"):
        imported(path, heads=2)
    save(foreign.resnet(width=5), tmp_path / "latest_net_G_B.pth")
    assert "are not of one size" in refusal(cli, path)
