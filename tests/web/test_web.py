"""The web page's server, and what its playground does without a browser."""

import http.client
import shutil
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.runs import free_port
from support.tiny import train_tiny

import impasto
from impasto.web.library import Library
from impasto.web.playground import play, upload_view
from impasto.web.server import serving

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def root(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, recipe in {"gan": "gan", "deep/diffusion": "diffusion", MARKUP: "gan"}.items():
        shutil.copytree(trained[recipe], folder / "runs" / name)
    (folder / "runs" / "linked").symlink_to(trained["diffusion"])
    (folder / "private.txt").write_text("private")
    return folder / "runs"


@pytest.fixture(scope="module")
def address(root):
    with serving(root, port=free_port(), host="127.0.0.1", device="cpu", trust_code=False) as found:
        yield found


def get(address, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_only_what_lies_in_the_folder_is_listed(root):
    library = Library(root, device="cpu", trust_code=False)
    assert set(library.runs()) == {"gan", "deep/diffusion", MARKUP}
    assert "deep/diffusion/best" in library.models()
    for name in ("linked", "../runs/gan", None):
        with pytest.raises(impasto.UserError, match="no such model"):
            library.model(name)


def test_the_server_keeps_to_itself(address, root):
    assert urlsplit(address).hostname == "127.0.0.1"
    assert b'"analytics_enabled":false' in get(address, "/config")[1]
    assert get(address, "/config", Host="example.test")[0] == 403
    for path in (root.parent / "private.txt", root / "gan" / "config.yaml"):
        assert get(address, f"/gradio_api/file={quote(str(path))}")[0] == 403


def test_a_port_in_use_and_a_missing_folder_are_explained(address, root, cli):
    assert "another --port" in cli("ui", root, "--port", urlsplit(address).port).err
    assert "is no folder" in cli("ui", root / "gone").err


def test_a_report_is_served_for_a_listed_run_alone(address):
    status, page = get(address, "/report?run=deep%2Fdiffusion")
    assert (status, b"deep/diffusion" in page) == (200, True)
    assert [get(address, f"/report?run={name}")[0] for name in ("linked", "..", "")] == [404] * 3


def test_a_stack_of_measured_channels_is_uploaded_as_it_is_and_shown_stretched(tmp_path):
    values = np.random.default_rng(0).integers(100, 3000, (3, 5, 16, 16), np.uint16)
    for side in "ab":
        (tmp_path / side).mkdir()
        for number, own in enumerate(values):
            tifffile.imwrite(tmp_path / side / f"{number}.tif", own, imagej=True)
    settings = {"train.steps": 1, "weights.adversarial": 1}
    run = train_tiny("pix2pix", [tmp_path / "a", tmp_path / "b"], tmp_path / "run", settings)
    upload = shutil.copy(tmp_path / "a" / "0.tif", tmp_path / "upload.tif")
    results = play(impasto.load(run), "translate", {"input": upload}, tmp_path)
    assert tifffile.imread(results.download).shape == (5, 16, 16)
    for path in (upload_view(upload)[0], results.pictures[0][0]):
        with Image.open(path) as view:
            assert np.ptp(np.asarray(view.convert("RGB"))) > 150


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n": 10**9}, "up to 32"),
        ({"steps": "many"}, "whole numbers"),
        ({"guidance": "x"}, "a number"),
    ],
)
def test_a_request_need_not_keep_to_the_form(trained, tmp_path, values, message):
    with pytest.raises(impasto.UserError, match=message):
        play(impasto.load(trained["diffusion"]), "sample", values, tmp_path)
