"""`import`, on efficient-t2i's checkpoints."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import foreign
from support.foreign import refusal, save

import impasto


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.slow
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


def test_without_its_flags_the_noise_must_be_named(cli, tmp_path):
    path = save({"net": foreign.t2i()}, tmp_path / "netG_epoch_40.pth")
    assert "--noise" in refusal(cli, path)
    flags = "--noise", "censored_normal", "--unit-noise"
    assert cli("import", path, "--out", tmp_path / "model", *flags).status == 0
    config = impasto.load(tmp_path / "model").config
    assert (config.noise, config.unit_noise) == ("censored_normal", True)


def test_a_discriminator_alone_is_described(cli, tmp_path):
    path = save({"net": {"emb_proj.bias": torch.ones(1)}}, tmp_path / "netD_epoch_40.pth")
    assert "Name the generator's file" in refusal(cli, path)
