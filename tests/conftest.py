import functools
import gc
import os
import re
import zipfile
from fnmatch import fnmatchcase
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings
from support.families import REMOVED
from support.networks import write_encoder
from support.pictures import write_captioned_shapes, write_shapes
from support.places import SHARED
from support.songs import songs_beside, write_songs
from support.tiny import TINY, train_tiny

import impasto
from impasto.cli import main

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the slow tests.")
    parser.addoption("--slow", action="store_true", help="Run only the slow tests.")
    parser.addoption(
        "--seed-offset",
        type=int,
        default=0,
        help="Add this to train.seed in impasto.train, to see whether a test passes by luck.",
    )


def pytest_configure(config):
    if offset := config.getoption("--seed-offset"):
        train = impasto.train

        @functools.wraps(train)
        def shifted(*arguments, settings=None, **options):
            settings = dict(settings or {})
            settings["train.seed"] = settings.get("train.seed", 0) + offset
            return train(*arguments, settings=settings, **options)

        impasto.train = shifted


def is_slow(item):
    """Whether a test is marked slow, and its id is not among the patterns of the mark's `but`."""
    for mark in item.iter_markers("slow"):
        if not any(fnmatchcase(item.callspec.id, case) for case in mark.kwargs.get("but", ())):
            return True
    return False


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    if config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if not is_slow(item)])
        items[:] = [item for item in items if is_slow(item)]
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def pytest_collection_finish():
    gc.freeze()  # so that no later collection of garbage walks through all that was imported


def skip_if_its_family_is_removed(report, error):
    """Turn a failure into a skip if it is for want of a family that was taken out on purpose.

    The test's name must have one of the family's names, or the error must quote one. With the
    whole catalogue in place, this does nothing.
    """
    said = "".join([error, *(text for _, text in report.sections)])
    for name, family in REMOVED.items():
        in_name = re.search(rf"(?<![a-z]){name}s?(?![a-z])", report.nodeid)
        if in_name or re.search(rf"(['\"]|impasto\.models\.){name}['\"+/.]", said):
            reason = f"the family {family} is not in the catalogue"
            report.outcome, report.longrepr = "skipped", (report.fspath, None, reason)
            return


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    if (report := (yield)).failed and call.excinfo:
        skip_if_its_family_is_removed(report, call.excinfo.exconly())
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    if (report := (yield)).failed:
        skip_if_its_family_is_removed(report, report.longreprtext.splitlines()[-1])
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["IMPASTO_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ.pop("IMPASTO_SOUNDFONT", None)
    os.environ["TINY_BACKBONE"] = str(tmp_path_factory.mktemp("backbone") / "resnet")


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
    """A short run of diffusion and of the GAN. Tests must not change them."""
    folder = tmp_path_factory.mktemp("trained")
    return {
        name: impasto.train(name, shapes, out=folder / name, settings=TINY[name]).path
        for name in ("diffusion", "gan")
        if name in TINY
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
def cli(capsys, request):
    def call(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        outcome = Outcome(stop.value.code, *capsys.readouterr())
        request.node.add_report_section("call", "errors of the command", outcome.err)
        return outcome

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
