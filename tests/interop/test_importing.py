"""`import`, on files that are no checkpoint of a known format. Each family tests its own."""

import pickle
import zipfile

import pytest
import torch
from support import foreign
from support.foreign import refusal, save

from impasto.interop.importing import formats


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"fc.weight": torch.ones(2)}, "no known format: it holds the tensors fc.weight"),
        ({"epoch": 1, 2: None}, "it holds the entries epoch, 2"),
        ([torch.ones(1)], "no named tensors"),
        (torch.nn.Linear(1, 1), "holds a pickled torch.nn.modules.linear.Linear"),
    ],
)
def test_a_file_of_another_kind_is_described(cli, tmp_path, content, message):
    torch.save(content, path := tmp_path / "file.pt")
    said = refusal(cli, path)
    assert message in said
    assert "Supported: " in said


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_that_is_cut_off_anywhere(cli, tmp_path, is_zip):
    path = save(foreign.dvae(), tmp_path / "file.pt", _use_new_zipfile_serialization=is_zip)
    content = path.read_bytes()
    cause = "cut off or damaged"
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:  # newer versions of PyTorch refuse the old format, even whole
        cause = "the format from before PyTorch 1.6"
    for length in (2, 30, 900, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert cause in refusal(cli, path), length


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


@pytest.mark.parametrize("name", ["runs/gone", "./someone/gone", "checkpoints/gone.pt"])
def test_a_mistyped_path_is_not_sent_to_the_hub(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "fetch", lambda *_: pytest.fail("the hub was asked"))
    assert "does not exist. Name a file" in cli("import", name, "--out", "model").err


def test_a_pickle_runs_nothing(cli, tmp_path):
    class Opening:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    path = save({"MODEL": foreign.dvae().state_dict(), "LOSS": Opening()}, tmp_path / "file.pt")
    assert "would run its code" in refusal(cli, path)
    assert not (tmp_path / "made").exists()


def test_a_revision_of_a_file_and_a_folder_in_use_are_refused(cli, tmp_path):
    path = save({}, tmp_path / "file.pt")
    assert "no revisions" in refusal(cli, path, "--revision", "main")
    assert "already holds" in cli("import", path, "--out", tmp_path).err


def test_what_two_formats_claim_is_not_left_to_their_order(cli, tmp_path, monkeypatch):
    both = [formats.Format(name, (f"{name}.pt",), lambda _: True, None) for name in ("one", "two")]
    monkeypatch.setattr(formats, "formats", lambda: both)
    paths = [save({}, tmp_path / "run" / f"{name}.pt") for name in ("one", "two")]
    assert "several projects: one.pt, two.pt. Name one" in refusal(cli, tmp_path / "run")
    assert "networks of one and of two" in refusal(cli, paths[0])
