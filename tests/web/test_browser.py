"""The web page and the report, in Chromium. `make browser` installs that."""

import json
import re
import shutil
import threading
import zipfile
from contextlib import contextmanager
from urllib.parse import urlsplit

import mido
import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.runs import after_each_step, free_port, stopped_at
from support.songs import triads, write_midi
from support.tiny import train_tiny

import impasto
from impasto.reports import report
from impasto.runs import folder
from impasto.web import forms
from impasto.web.server import serving

MARKUP = "<img src=x onerror=document.title=1>"
PROGRAMS = "chromium", "chromium-browser", "google-chrome"
PROGRAM = next(filter(None, map(shutil.which, PROGRAMS)), None)
pytestmark = pytest.mark.skipif(PROGRAM is None, reason="Chromium is not installed: make browser")
expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=PROGRAM, args=["--disable-gpu"])


@contextmanager
def site(browser, root):
    with (
        serving(
            root, port=free_port(), host="127.0.0.1", device="cpu", trust_code=False
        ) as address,
        browser.new_context(reduced_motion="reduce") as context,
    ):
        page, hosts = context.new_page(), set()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.set_default_timeout(30_000)
        page.goto(address)
        yield page
        assert page.title() == "impasto"
        assert hosts <= {"127.0.0.1", None}


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("option")).to_have_count(0)  # the list fades out


def card(page, name):
    return page.locator("#runs article").filter(
        has=page.locator("h1", has_text=re.compile(f"^{name}"))
    )


@pytest.fixture(scope="module")
def stopped(shapes, tmp_path_factory):
    """A run that has logged three steps since its only checkpoint, that of step 0."""
    run = tmp_path_factory.mktemp("stopped")
    with stopped_at(3):
        train_tiny("diffusion", shapes, run, {"log.every": 1, "preview.every": 1})
    max((run / "checkpoints").iterdir()).unlink()
    rows = [row | {"images_per_second": 0.4} for row in impasto.Run(run).metrics()]
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return run


@pytest.mark.slow
def test_runs_appear_with_their_true_state_and_a_damaged_one_spoils_no_other(
    browser, stopped, trained, tmp_path
):
    def add(name, source=trained["diffusion"]):
        return shutil.copytree(source, tmp_path / f".{name}")

    def show(*names):
        for name in names:
            (tmp_path / f".{name}").rename(tmp_path / name)

    with site(browser, tmp_path) as page:
        expect(page.locator("#runs")).to_contain_text("impasto train diffusion PHOTOS --out")
        page.get_by_role("tab", name="Playground").click()
        expect(page.locator("#results")).to_contain_text("impasto demo")

        add("killed", stopped)
        (add("fresh", stopped) / "metrics.jsonl").unlink()
        add("good")
        with folder.locked(tmp_path / ".fresh"):
            show("killed", "fresh", "good")
            expect(page.get_by_label("Model", exact=True)).not_to_have_value("")
            page.get_by_role("tab", name="Runs").click()
            for name, state in {
                "killed": "stopped",
                "fresh": "starting",
                "good": "finished",
            }.items():
                expect(card(page, name).locator(".state")).to_have_text(state)
            expect(card(page, "killed")).to_contain_text("time1:00")

        checkpoint = max((add("byte") / "checkpoints").iterdir())
        checkpoint.write_bytes(checkpoint.read_bytes().replace(b"progress", b"progresz"))
        with (add("row") / "metrics.jsonl").open("a") as file:
            file.write('{"step": 9}\n')
        (add("newer") / "data.json").write_text('{"format_version": 99}')
        with folder.locked(tmp_path / "killed"):
            show("byte", "row", "newer")
            expect(card(page, "killed").locator(".state")).to_have_text("training")
            expect(page.locator("#runs article")).to_have_count(6)
        for path in filter(lambda path: path.is_file(), add("halves").rglob("*")):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        show("halves")
        reasons = {"byte": "checksum", "row": "not whole", "newer": "Upgrade", "halves": "Restore"}
        for name, reason in reasons.items():
            expect(card(page, name)).to_contain_text(reason)
            expect(card(page, name).locator(".state")).to_have_text("damaged")
        expect(card(page, "good").locator(".problem")).to_have_count(0)

        names = page.locator("#runs .legend").first.locator("span")
        colour = "all => all.map(one => getComputedStyle(one, '::before').backgroundColor)"
        assert len(set(names.evaluate_all(colour))) == 7
        chart = page.locator("#runs .chart").first
        expect(chart.locator("svg")).to_contain_text("step")
        assert chart.locator("figcaption span").bounding_box()["height"] < 25

        page.get_by_label("Runs to show").press("Backspace")
        page.keyboard.press("Escape")
        expect(page.locator("#runs article")).to_have_count(6)
        page.wait_for_timeout(500)
        page.set_viewport_size({"width": 380, "height": 700})
        page.reload()
        expect(page.locator("#runs article")).to_have_count(6)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        with page.expect_popup() as opened:
            card(page, "good").get_by_role("link", name="Report").click()
        expect(opened.value.locator("h1")).to_contain_text("good")

        page.set_viewport_size({"width": 1280, "height": 700})
        page.get_by_role("tab", name="Compare").click()
        expect(page.locator("#comparison")).to_contain_text("validation/loss")
        expect(page.locator("#comparison")).to_contain_text("newer is left out")


@pytest.mark.slow
def test_a_report_shows_each_preview_its_warnings_and_its_own_age(browser, stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    for number in range(4):
        write_noise(tmp_path / "test" / ("blue", "red")[number % 2] / f"{number}.png")
    impasto.evaluate(run, tmp_path / "test", n=4, backbone=torch.nn.Flatten())
    report.write_report(run, is_training=True, patience=60)
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        page.goto((run / "report.html").as_uri())
        page.get_by_text("1", exact=True).first.click()
        expect(page.locator(".frame img:visible")).to_have_attribute("alt", "samples at step 1")
        expect(page.locator("main")).to_contain_text(re.compile(r"Written \d{4}.*sample is small"))
        expect(page.locator("h1 .badge").last).to_have_text("training")
        expect(page.locator("#stale")).to_be_hidden()
        page.clock.fast_forward("01:05")
        expect(page.locator("h1 .badge").last).to_have_text("stale")
        expect(page.locator("#stale")).to_be_visible()


@pytest.fixture(scope="module")
def playground(browser, shapes, captioned, trained, tokenizer, tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for name in (MARKUP, "plain"):
        write_noise(root / "data" / name / "a.png")
    train_tiny("gan", root / "data", root / "runs" / MARKUP)
    train_tiny("gan+text", captioned, root / "runs" / "text")
    train_tiny("music", shapes, root / "runs" / "music")
    shutil.copytree(trained["diffusion"], root / "runs" / "diffusion")
    shutil.copytree(tokenizer, root / "runs" / "tokens")
    with pytest.raises(ZeroDivisionError), after_each_step(lambda _: 1 / 0):
        train_tiny("cyclegan", shapes, root / "runs" / "untrained")
    with site(browser, root / "runs") as page:
        page.get_by_role("tab", name="Playground").click()
        yield Playground(page)


class Playground:
    def __init__(self, page):
        self.page, self.answer = page, page.locator("#results")

    def open(self, model, command=None):
        if self.page.get_by_label("Model", exact=True).input_value() != model:
            choose(self.page, "Model", model)
        form = f"form-{model.encode().hex()}-"
        expect(self.page.locator(f"[id^={form}]")).to_be_visible()
        if command:
            self.page.get_by_role("radio", name=command).check()
            expect(self.page.locator(f"#{form}{command.lower()}")).to_be_visible()

    def field(self, label, role="textbox"):
        return self.page.get_by_role(role, name=re.compile(f"^{label}")).first

    def upload(self, path):
        panel = self.page.locator("#play")
        if (clear := panel.get_by_label("Clear", exact=True)).count():
            clear.first.click()
        panel.locator("input[type=file]").first.set_input_files(path)
        expect(panel.get_by_label("Clear", exact=True).first).to_be_visible()

    def generate(self, expected):
        self.page.get_by_role("button", name="Generate").locator("visible=true").click()
        expect(self.answer).to_contain_text(expected)

    def download(self, suffix):
        self.generate(f"Download {suffix}")
        with self.page.expect_download() as download:
            self.answer.get_by_role("link", name="Download").click()
        return download.value.path()


def test_a_run_is_shown_compared_and_sampled(browser, trained, tmp_path):
    shutil.copytree(trained["diffusion"], tmp_path / "first")
    with site(browser, tmp_path) as page:
        expect(card(page, "first").locator(".state")).to_have_text("finished")
        page.get_by_role("tab", name="Compare").click()
        expect(page.locator("#comparison")).to_contain_text("validation/loss")
        page.get_by_role("tab", name="Playground").click()
        with zipfile.ZipFile(Playground(page).download(".zip")) as samples:
            assert "0011.png" in samples.namelist()


@pytest.mark.slow
def test_music_is_heard_and_its_mistakes_are_pointed_at_in_sight(playground, tmp_path):
    playground.open("music")
    playground.field("Chords").fill("C G Am F " * 3)
    playground.field("Bars").fill("2")
    assert 0 < mido.MidiFile(playground.download(".mid")).length <= 4.1  # two bars, not twelve
    playground.page.wait_for_function("document.querySelector('#results audio').duration > 1")

    playground.field("Chords").fill("Cmaj7 Dm7 Hm7 G7")
    playground.generate("'Hm7' is no chord")
    expect(playground.answer.get_by_role("link")).to_have_count(0)
    expect(pointer := playground.answer.locator("pre")).to_be_in_viewport()
    words, marks = pointer.inner_text().split("\n")
    assert marks.index("^") == words.index("Hm7")
    assert "monospace" in pointer.evaluate("own => getComputedStyle(own).fontFamily")

    playground.open("music", "Inpaint")
    playground.upload(write_midi(tmp_path / "song.mid", triads([0, 5])))
    choose(playground.page, "Mode", "continue")
    assert mido.MidiFile(playground.download(".mid")).length > 12


@pytest.mark.slow
def test_a_bad_upload_is_named_and_a_good_one_comes_back_whole(playground, tmp_path):
    playground.open("tokens")
    (tmp_path / "bad.png").write_text("no picture")
    playground.upload(tmp_path / "bad.png")
    playground.generate("bad.png")
    playground.upload(write_noise(tmp_path / "wide.png", (300, 600)))
    with Image.open(playground.download(".png")) as result:
        assert result.size == (600, 300)
    playground.field("Work at the size", "checkbox").check()
    playground.generate("Scaled and cropped")


@pytest.mark.slow
def test_it_says_when_it_draws_training_captions_or_has_learned_nothing(playground):
    playground.open("text")
    playground.field("Prompt").fill("")
    playground.generate("captions from its training")
    playground.open("untrained")
    expect(playground.answer).to_contain_text("weights of step 0")


@pytest.mark.slow
def test_samples_are_large_and_never_shown_under_another_models_name(playground, monkeypatch):
    playground.open(MARKUP)
    choose(playground.page, "Class", MARKUP)
    playground.download(".zip")
    expect(playground.answer.locator("figcaption").first).to_have_text(MARKUP)
    assert playground.answer.locator("img").first.bounding_box()["width"] >= 160

    switched, done, play = threading.Event(), threading.Event(), forms.play
    monkeypatch.setattr(forms, "play", lambda *a: (switched.wait(30), play(*a), done.set())[1])
    playground.generate("Working")
    playground.open("diffusion")
    switched.set()
    assert done.wait(30)
    playground.page.wait_for_timeout(1000)
    expect(playground.answer).to_contain_text("diffusion, with the weights of step")
    expect(playground.answer.get_by_role("link")).to_have_count(0)


@pytest.mark.slow
def test_a_painted_mask_is_redone_and_a_walk_plays(playground, tmp_path):
    playground.open("diffusion", "Inpaint")
    playground.upload(source := write_noise(tmp_path / "a.png", (32, 32)))
    playground.generate("Paint over")
    canvas = playground.page.locator("#mask")
    canvas.click(position={"x": (quarter := canvas.bounding_box()["width"] / 4), "y": quarter})
    with Image.open(playground.download(".png")) as result, Image.open(source) as before:
        changed = (np.asarray(result.convert("RGB")) != np.asarray(before.convert("RGB"))).any(2)
    assert changed[7:9, 7:9].all()
    assert not changed[12:].any()

    playground.open("diffusion", "Walk")
    with Image.open(playground.download(".gif")) as walk:
        assert walk.n_frames > 10
