"""The playground in Chromium."""

import re
import shutil
import threading
import time

import mido
import numpy as np
import pytest
from PIL import Image
from support.pictures import write_noise
from support.runs import after_each_step
from support.songs import triads, write_midi
from support.tiny import train_tiny
from support.web import MARKUP, expect, server, tab

import impasto
from impasto.web.routes import play as routes


class Playground:
    def __init__(self, page, root):
        self.page, self.root, self.answer = page, root, page.locator("#results")

    def open(self, model, command=None):
        self.page.goto(f"{self.page.home}play")
        self.choose(model)
        if command:
            self.switch(command)

    def choose(self, model):
        with self.page.expect_navigation():
            self.page.get_by_label("Model").select_option(model)

    def switch(self, command):
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=command).click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def generate(self, expected):
        with self.page.expect_response("**/generate"):
            self.page.get_by_role("button", name="Generate").click()
        expect(self.answer).to_contain_text(expected)

    def download(self, suffix):
        self.generate(f"Download {suffix}")
        with self.page.expect_download() as download:
            self.answer.get_by_role("link", name="Download").click()
        return download.value.path()


@pytest.fixture(scope="module")
def playground(browser, trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for name, run in trained.items():
        shutil.copytree(run, root / name)
    with server(root) as address, tab(browser, address) as page:
        yield Playground(page, root)


def test_generate_works_at_first_sight_on_a_slow_connection(playground):
    def late(route):
        time.sleep(0.5)
        route.continue_()

    page = playground.page
    page.route("**/painting.js", late, times=1)
    page.goto(f"{page.home}play?model=gan", wait_until="commit")
    page.get_by_role("button", name="Generate").click()
    expect(playground.answer).to_contain_text("Download")


def test_generate_sends_what_the_form_shows_and_nothing_from_before(
    playground, tmp_path, monkeypatch
):
    page, sent, sample = playground.page, [], impasto.sample

    def noted(model, *, out, **options):
        sent.append({k: [p.name for p in v] if k == "image" else v for k, v in options.items()})
        return sample(model, out=out, **options)

    def fill_in():
        page.get_by_role("checkbox", name="red").check()
        playground.field("Start from pictures").set_input_files(write_noise(tmp_path / "a.png"))
        playground.field("Strength").fill("0.25")

    monkeypatch.setattr(impasto, "sample", noted)
    usual = {"n": 12, "seed": 0}
    playground.open("diffusion")
    fill_in()
    page.get_by_text("More options").click()
    playground.field("Steps").fill("2")
    page.get_by_text("More options").click()
    expect(page.locator("summary")).to_have_text("More options Steps")
    playground.generate("Download")
    assert sent.pop() == usual | {
        "label": ["red"],
        "image": ["a.png"],
        "strength": 0.25,
        "steps": 2,
    }
    page.get_by_role("button", name="Clear").click()
    expect(playground.field("Strength")).to_be_hidden()
    playground.generate("Download")
    assert sent.pop() == usual | {"label": ["red"], "steps": 2}

    fill_in()
    playground.choose("gan")
    playground.generate("gan, with the weights")
    assert sent.pop() == usual
    fill_in()
    playground.switch("Walk")
    playground.switch("New")
    page.get_by_role("button", name="Generate").dblclick()
    expect(playground.answer).to_contain_text("Download")
    assert sent[-1] == usual
    assert playground.answer.locator("img").first.bounding_box()["width"] >= 200

    playground.choose("diffusion")
    page.go_back()
    expect(playground.field("Model")).to_have_value("gan")


def test_a_painted_mask_is_redone_and_a_walk_plays(playground, tmp_path):
    playground.open("diffusion", "Redo a part")
    playground.field("Picture").set_input_files(source := write_noise(tmp_path / "a.png", (32, 32)))
    expect(canvas := playground.page.locator("#mask")).to_be_visible()
    playground.generate("Paint over")
    canvas.click(position={"x": (quarter := canvas.bounding_box()["width"] / 4), "y": quarter})
    with Image.open(playground.download(".png")) as result, Image.open(source) as before:
        changed = (np.asarray(result.convert("RGB")) != np.asarray(before.convert("RGB"))).any(2)
    assert changed[7:9, 7:9].all()
    assert not changed[12:].any()
    playground.field("Picture").set_input_files(write_noise(tmp_path / "b.png", (32, 32)))
    playground.generate("Paint over")

    playground.open("gan", "Walk")
    playground.generate("Download .mp4")
    expect(playground.answer.locator("video")).to_have_js_property("videoWidth", 256)
    playground.field("Save as").select_option("GIF")
    with Image.open(playground.download(".gif")) as walk:
        assert walk.n_frames > 10


@pytest.mark.slow
def test_music_is_heard_and_its_mistakes_are_pointed_at_in_sight(playground, shapes, tmp_path):
    train_tiny("music", shapes, playground.root / "music")
    playground.open("music")
    playground.field("Chords").fill("C G Am F " * 3)
    playground.field("Bars").fill("2")
    assert 0 < mido.MidiFile(playground.download(".mid")).length <= 4.1  # two bars, not twelve
    audio = playground.answer.locator("audio")
    expect(audio).to_have_js_property("readyState", 4)
    assert audio.evaluate("own => own.duration") > 1

    playground.field("Chords").fill("Cmaj7 Dm7 Hm7 G7")
    playground.generate("'Hm7' is no chord")
    expect(playground.answer.get_by_role("link")).to_have_count(0)
    expect(pointer := playground.answer.locator("pre")).to_be_in_viewport()
    words, marks = pointer.inner_text().split("\n")
    assert marks.index("^") == words.index("Hm7")
    assert "monospace" in pointer.evaluate("own => getComputedStyle(own).fontFamily")

    playground.open("music", "Redo a part")
    song = write_midi(tmp_path / "song.mid", triads([0, 5] * 30))
    playground.field("MIDI file").set_input_files(song)
    playground.field("Mode").select_option("continue")
    assert mido.MidiFile(playground.download(".mid")).length > 124
    expect(audio).to_have_js_property("readyState", 4)
    assert 117 < audio.evaluate("own => own.currentTime") < 124
    assert playground.answer.locator(".roll img").bounding_box()["height"] >= 250
    expect(playground.answer.locator(".roll i")).to_be_in_viewport()


@pytest.mark.slow
def test_a_bad_upload_is_named_and_a_good_one_comes_back_whole(playground, tokenizer, tmp_path):
    shutil.copytree(tokenizer, playground.root / "tokens")
    playground.open("tokens")
    (tmp_path / "bad.png").write_text("no picture")
    playground.field("Picture").set_input_files(tmp_path / "bad.png")
    expect(playground.page.locator("#request")).to_contain_text("bad.png cannot be read")
    playground.generate("Cannot read bad.png")
    playground.field("Picture").set_input_files(write_noise(tmp_path / "wide.png", (300, 600)))
    with Image.open(playground.download(".png")) as result:
        assert result.size == (600, 300)
    playground.page.get_by_label("Work at the size").check()
    playground.generate("Scaled and cropped")


@pytest.mark.slow
def test_a_video_is_translated_and_a_style_switches_its_rivals_off(playground, shapes, tmp_path):
    train_tiny("munit", shapes, playground.root / "munit", {"train.steps": 1})
    video = impasto.walk(playground.root / "gan", out=tmp_path / "clip.mp4", frames=3)
    playground.open("munit")
    playground.field("Picture").set_input_files(video)
    playground.generate("“How many”")
    expect(playground.page.locator(".named").first).to_contain_text("How many")
    playground.field("Style").set_input_files(write_noise(tmp_path / "style.png"))
    expect(playground.field("How many")).to_be_disabled()
    playground.generate("Download .mp4")
    expect(playground.answer.locator("video")).to_have_js_property("videoWidth", 256)


@pytest.mark.slow
def test_it_says_when_it_draws_training_captions_or_has_learned_nothing(
    playground, captioned, shapes
):
    train_tiny("gan+text", captioned, playground.root / "text")
    with pytest.raises(ZeroDivisionError), after_each_step(lambda _: 1 / 0):
        train_tiny("cyclegan", shapes, playground.root / "untrained")
    playground.open("text")
    playground.field("Prompt").fill("")
    playground.generate("captions from its training")
    playground.open("untrained")
    expect(playground.answer).to_contain_text("weights of step 0")


@pytest.mark.slow
def test_names_stay_text_and_no_result_is_shown_under_another_model(
    playground, tmp_path, monkeypatch
):
    for name in (MARKUP, "plain"):
        write_noise(tmp_path / name / "a.png")
    train_tiny("gan", tmp_path, playground.root / MARKUP)
    playground.open(MARKUP)
    playground.page.get_by_role("checkbox", name=MARKUP).check()
    playground.download(".zip")
    expect(playground.answer.locator("figcaption").last).to_have_text(MARKUP)

    switched, done, play = threading.Event(), threading.Event(), routes.play
    monkeypatch.setattr(routes, "play", lambda *a: (switched.wait(60), play(*a), done.set())[1])
    playground.page.get_by_role("button", name="Generate").click()
    expect(playground.answer).to_contain_text("Working")
    playground.choose("diffusion")
    switched.set()
    assert done.wait(60)
    expect(playground.answer).to_have_text(re.compile("What diffusion makes"))
