"""The web page: its server; and, where Chromium is installed, the page in a browser."""

import http.client
import shutil
import socket
from urllib.parse import quote, urlsplit

import mido
import pytest
from PIL import Image
from support import train_tiny, write_noise

import impasto
from impasto.web.library import Library
from impasto.web.server import serving

MARKUP = "<img src=x onerror=document.title=1>"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def root(shapes, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in (MARKUP, "plain"):
        write_noise(folder / "data" / name / "a.png")
    train_tiny("cyclegan", shapes, folder / "runs" / "translator", {"train.steps": 2})
    train_tiny("music", shapes, folder / "runs" / "deep" / "music")
    train_tiny("gan", folder / "data", folder / "runs" / MARKUP)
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
    assert set(library.runs()) == {"translator", "deep/music", MARKUP}
    assert "deep/music/best" in library.models()
    for name in ("linked", "../runs/translator", None):
        with pytest.raises(impasto.UserError, match="no such model"):
            library.model(name)


def test_the_server_keeps_to_itself(address, root):
    assert urlsplit(address).hostname == "127.0.0.1"
    assert b'"analytics_enabled":false' in get(address, "/config")[1]
    assert get(address, "/config", Host="example.test")[0] == 403
    for path in (root.parent / "private.txt", root / "translator" / "config.yaml"):
        assert get(address, f"/gradio_api/file={quote(str(path))}")[0] == 403


def test_a_port_in_use_and_a_missing_folder_are_explained(address, root, cli):
    assert "another --port" in cli("ui", root, "--port", urlsplit(address).port).err
    assert "is no folder" in cli("ui", root / "gone").err


def test_in_a_browser(address, root, shapes, tmp_path):
    if (program := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        answered = set()
        page.on("response", lambda response: answered.add(urlsplit(response.url).hostname))
        page.goto(address)
        expect(page.locator("#runs article")).to_have_count(3)
        expect(page.locator("#runs")).to_contain_text(MARKUP)
        impasto.resume(root / "translator", settings={"train.steps": 4})
        expect(page.locator("#runs")).to_contain_text("4 of 4")

        def choose(label, option):
            page.get_by_label(label, exact=True).click()
            page.get_by_role("option", name=option, exact=True).click()
            expect(page.get_by_role("option")).to_have_count(0)  # the list fades out

        def generate(suffix):
            page.get_by_role("button", name="Generate").click()
            with page.expect_download() as download:
                page.get_by_text(f"Download {suffix}").click()
            return download.value.path()

        page.get_by_role("tab", name="Playground").click()
        choose("Model", "deep/music")
        page.get_by_label("Chords").fill(MARKUP)
        page.get_by_role("button", name="Generate").click()
        expect(page.locator("#message")).to_contain_text("'<img' is no chord")
        page.get_by_label("Chords").fill("C G")
        assert mido.MidiFile(generate(".mid")).length > 0
        expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()

        choose("Model", MARKUP)
        choose("Class", MARKUP)
        generate(".zip")
        expect(page.locator("#results")).to_contain_text(MARKUP)

        choose("Model", "translator")
        expect(page.get_by_label("From B to A")).to_be_visible()
        page.locator("input[type=file]").first.set_input_files(
            write_noise(tmp_path / "a.png", (21, 34))
        )
        expect(page.get_by_label("Remove Image")).to_be_visible()
        with Image.open(generate(".png")) as result:
            assert result.size == (34, 21)
        assert page.title() == "impasto"
        assert answered <= {"127.0.0.1", None}
