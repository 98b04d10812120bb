import os
import re
import zipfile
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings
from support import (
    SHARED,
    TINY,
    songs_beside,
    train_tiny,
    write_captioned_shapes,
    write_encoder,
    write_shapes,
    write_songs,
)

import impasto
from impasto.cli import main

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


# Slow cases that repeat, for a close relative, what another case of the same test shows.
SLOW = re.compile(
    r"test_compiled_steps.*\[(ugatit|munit|cyclegan|cut|GcGan|vqgan|\w+\+)"
    r"|test_a_tiny_dataset.*\[(ugatit|munit|vqgan|\w+\+)"
    r"|(test_any_checkpoint|test_recomputing_act|test_the_seed_matters).*\[(ugatit|vqgan|\w+\+)"
    r"|(test_observing_and_loader|test_samples_have_the|test_nothing_on_the).*\[(\w+\+|.*-\w+\+)"
    r"|test_the_defaults_build_for_any.*\[size[134]-(vqgan|prior|cut|ugatit|munit)"
    r"|test_a_signal_to_the_real_command.*extra1"
    r"|test_biggan_deep_resumes_exactly"
    r"|test_the_demo_ends.*\[(ugatit|munit|cut|vqgan)"
    r"|test_a_discriminator_that_has_won\[cut"
    r"|test_every_recipe.py.*\[(.*-)?(gan|prior)\+text"
    r"|test_the_other_forms_learn_too\[(diffusion-settings[02]|gan)"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW.search(item.nodeid):
            item.add_marker(pytest.mark.slow)
        if "gpu" in item.keywords:
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["IMPASTO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache folder for this test alone."""
    monkeypatch.setenv("IMPASTO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Red and blue squares in class folders. Tests must not change it."""
    folder = write_shapes(tmp_path_factory.mktemp("data") / "shapes")
    write_songs(songs_beside(folder))  # which `train_tiny` gives to music in its place
    return folder


@pytest.fixture(scope="session")
def songs(shapes):
    return songs_beside(shapes)


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A short run of each built-in recipe. Tests must not change them."""
    folder = tmp_path_factory.mktemp("trained")
    return {
        name: impasto.train(name, shapes, out=folder / name, settings=TINY[name]).path
        for name in ("diffusion", "gan")
    }


@pytest.fixture(scope="session")
def tokenizer(shapes, tmp_path_factory):
    """A two-level VQ-VAE that has learned `shapes`. Tests must not change it."""
    longer = {"train.steps": 150, "crop": None, "log.every": 50}
    return train_tiny("vqvae", shapes, tmp_path_factory.mktemp("tokenizer"), longer).path


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A tiny text encoder, which `train_tiny` then uses. Tests must not change it."""
    folder = write_encoder(tmp_path_factory.mktemp("encoder"), pooling={"pooling_mode": "mean"})
    os.environ["TINY_ENCODER"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def captioned(encoder, tmp_path_factory):
    """Coloured shapes with captions, and no classes. Tests must not change it."""
    return write_captioned_shapes(tmp_path_factory.mktemp("data") / "captioned")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def call(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return Outcome(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def shared_data(tmp_path):
    def unpack(name):
        archive = SHARED / "data" / f"{name}.zip"
        if not archive.exists():
            pytest.skip(f"the development data ({name}) is not beside this checkout")
        with zipfile.ZipFile(archive) as file:
            file.extractall(tmp_path)
        return tmp_path / archive.stem

    return unpack
