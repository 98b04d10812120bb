"""From a folder to a model in Chromium, on good days and bad."""

import base64
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.pictures import write_noise
from support.runs import free_port
from support.web import (
    MARKUP,
    card,
    device_in_use,
    expect,
    expect_state,
    server,
    tab,
    until,
)

import impasto
from impasto.data.text.caption_folder import add_model_caption
from impasto.runs import folder
from impasto.web.jobs import Queue

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it finds a process in /proc")


@pytest.fixture
def page(studio, browser):
    with server(studio) as address, tab(browser, address) as found:
        yield found


def choose_data(page, name):
    page.get_by_role("link", name="Train", exact=True).click()
    page.get_by_role("link", name=name, exact=True).click()


def without_forecasts(page):
    """Each is a dry run in a new process, which one test is enough for."""
    page.route("**/forecast", lambda route: route.fulfill(status=204))


def start(page, goal, name, minutes=1):
    page.get_by_role("radio", name=goal).check()
    page.get_by_label("How long").fill(str(minutes))
    page.get_by_label("Name").fill(name)
    expect(page.locator(".command")).to_contain_text(f"runs/{name} train.minutes={minutes}")
    command = page.locator(".command").inner_text()
    page.get_by_role("button", name="Start training").dblclick()
    expect(card(page, name)).to_be_visible()
    return command


def from_the_menu(page, name, item):
    card(page, name).get_by_label("More").click()
    card(page, name).get_by_role("button", name=item).click()
    return page.get_by_role("dialog")


def kill(job):
    """End the process of one of this test's own jobs, which is known by the job's folder."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        if os.path.exists(path) and os.fsencode(job.folder) in path.read_bytes().split(b"\0"):
            os.kill(int(path.parent.name), signal.SIGKILL)


def in_two_steps(arguments):
    return [re.sub(r"^train\.minutes=.*", "train.steps=2", word) for word in arguments]


@on_linux
def test_a_run_outlives_the_server_and_a_kill_and_is_used_and_exported(studio, browser):
    port = free_port()
    with server(studio, port) as address, tab(browser, address) as page:
        choose_data(page, "shapes")
        expect(page.locator(".found")).to_contain_text("20 pictures")
        expect(page.locator(".mosaic img")).to_have_count(12)
        page.get_by_label("How long").fill("0.03")
        page.get_by_role("radio", name="New pictures").check()
        expect(page.locator("#forecast")).to_contain_text(re.compile(r"8x8.*about \d", re.S))
        without_forecasts(page)
        with folder.locked(studio / "runs" / "first"):
            start(page, "New pictures", "mine", 0.03)
            expect_state(page, "mine", "waiting")
            kill(*Queue().jobs())
            expect(card(page, "mine")).to_contain_text("ended from outside")
            card(page, "mine").get_by_role("button", name="Try again").click()
            expect_state(page, "mine", "waiting")

    with server(studio, port) as address, tab(browser, address) as page:
        expect_state(page, "mine", "finished")
        assert impasto.info(studio / "runs" / "mine")["finished"]
        dialog = from_the_menu(page, "mine", "Export")
        dialog.get_by_role("button", name="Export").click()
        with page.expect_download() as download:
            dialog.get_by_role("link", name="Download mine.zip").click()
        shutil.unpack_archive(download.value.path(), studio.parent / "given", "zip")
        assert impasto.load(studio.parent / "given" / "mine").spec.classes == ("blue", "red")
        dialog.get_by_role("button", name="Close").click()
        card(page, "mine").get_by_role("link", name="Use").click()
        page.get_by_role("button", name="Generate").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download .zip").click()
        with zipfile.ZipFile(download.value.path()) as samples:
            assert "0011.png" in samples.namelist()


def test_each_goal_starts_the_command_that_it_shows(
    page, studio, captioned, songs, encoder, cli, monkeypatch
):
    monkeypatch.setattr("impasto.data.images.captions.DEFAULT_ENCODER", str(encoder))
    shutil.copytree(captioned, studio / "captioned")
    shutil.copytree(songs, studio / "songs")
    for name in ("noise/0", "noise/1", "noise/2", "other/0", "other/1"):
        write_noise(studio / f"{name}.png", (32, 32))
    without_forecasts(page)
    commands = {}
    with device_in_use(studio / "runs" / "first"):
        for data, goal, name in [
            ("captioned", "Pictures from words", "words"),
            ("captioned", "New pictures", "plain"),
            ("noise", "Denoise", "clean"),
            ("noise", "Enlarge", "large"),
            ("noise", "Change the look", "look"),
            ("songs", "Music", "music"),
        ]:
            choose_data(page, data)
            if name == "look":
                page.get_by_role("link", name=goal).click()
                page.get_by_role("link", name="other", exact=True).click()
            commands[name] = shlex.split(start(page, goal, name))[1:]
        jobs = Queue().jobs()
        assert [job.state for job in jobs] == ["waiting"] * 6

    for job, words in zip(jobs, commands.values(), strict=True):
        assert [word.replace(f"{studio}{os.sep}", "") for word in job.arguments] == words
        assert cli(*in_two_steps(words), "train.batch_size=2").status == 0
    models = {name: impasto.load(studio / "runs" / name) for name in commands}
    assert (models["words"].asks_for(), models["plain"].asks_for()) == ("prompt", None)
    assert (models["clean"].spec.kind, models["large"].enlargement) == ("noisy", 4)
    assert [impasto.info(f"runs/{name}")["recipe"] for name in ("look", "music")] == [
        "cut",
        "music",
    ]


def test_a_run_is_extended_and_grown_from_its_card_and_two_tabs_agree(page, studio, cli):
    second = page.context.new_page()
    second.goto(page.home)
    late = from_the_menu(second, "first", "Train longer")
    blocker = shutil.copytree(studio / "runs" / "first", studio / "runs" / "other")
    with device_in_use(blocker):
        dialog = from_the_menu(page, "first", "Grow")
        dialog.get_by_role("button", name="20 min").click()
        dialog.get_by_role("button", name="Start").click()
        expect_state(page, "first-larger", "waiting")
        dialog = from_the_menu(page, "first", "Train longer")
        dialog.get_by_label("How much").fill("7")
        dialog.get_by_role("button", name="Start").click()
        expect_state(page, "first", "waiting")
        late.get_by_role("button", name="Start").click()
        expect(late).to_contain_text("first is waiting now")
        grown, extended = Queue().jobs()
        card(page, "first-larger").get_by_role("button", name="Stop").click()
        card(page, "first-larger").get_by_role("button", name="Remove").click()
        expect(card(page, "first-larger")).to_have_count(0)

    assert "train.minutes=20" in grown.arguments
    assert 7 <= float(extended.arguments[2].removeprefix("train.minutes=")) < 8
    assert cli(*in_two_steps(grown.arguments)).status == 0
    settings = folder.read_config(studio / "runs" / "first-larger")[1]
    assert settings["train"]["init"] == str(studio / "runs" / "first")


def test_dropped_files_are_checked_and_a_bad_folder_says_why(page, studio, tmp_path):
    for name in ("cats/a.png", f"dogs/{MARKUP}.png"):
        write_noise(tmp_path / "pets" / name)
    (tmp_path / "pets" / "cats" / "broken.png").write_text("no picture")
    page.goto(f"{page.home}train")
    page.get_by_label("Upload a folder").set_input_files(tmp_path / "pets")
    found = page.locator(".found")
    expect(found).to_contain_text(re.compile("2 pictures.*2 classes.*1 skipped", re.S))
    expect(found.get_by_text("uploads/pets/cats/broken.png")).to_be_visible()
    assert (studio / "uploads" / "pets" / "dogs" / f"{MARKUP}.png").is_file()

    page.goto(f"{page.home}train")
    content = base64.b64encode((tmp_path / "pets" / "cats" / "a.png").read_bytes()).decode()
    dropped = page.evaluate_handle(
        """content => {
            const dropped = new DataTransfer();
            const bytes = Uint8Array.from(atob(content), letter => letter.charCodeAt(0));
            dropped.items.add(new File([bytes], "one.png"));
            return dropped;
        }""",
        content,
    )
    page.locator("#drop").dispatch_event("drop", {"dataTransfer": dropped})
    expect(found).to_contain_text("1 picture")

    (studio / "empty").mkdir()
    choose_data(page, "empty")
    expect(page.get_by_role("alert")).to_contain_text("empty")
    expect(page.get_by_role("button", name="Start training")).to_have_count(0)


def test_captions_are_started_marked_and_corrected_but_never_lost(page, studio):
    data = studio / "few"
    for name in "abc":
        write_noise(data / f"{name}.png")
    (data / "a.txt").write_text(f"mine {MARKUP}")

    def row(name, within=page):
        return within.locator(".caption").filter(has_text=f"{name}.png")

    choose_data(page, "few")
    page.get_by_role("link", name="Read the captions").click()
    expect(row("a").get_by_role("textbox")).to_have_value(f"mine {MARKUP}")
    with device_in_use(studio / "runs" / "first"):
        page.get_by_label("Trigger word").fill("zorb")
        page.get_by_role("button", name="Write 2 captions").click()
        expect(page.get_by_role("status").first).to_contain_text("when the device is free")
        (job,) = Queue().jobs()
        assert job.arguments == ["caption", str(data), "--trigger=zorb", "--device=cpu"]
        row("a").get_by_role("textbox").fill("still typing")
        add_model_caption(impasto.list_captions(data)[1], "a red square", "a model")
        job.stop()
        expect(row("b")).to_contain_text("model-written")
    expect(row("a").get_by_role("textbox")).to_have_value("still typing")

    second = page.context.new_page()
    second.goto(page.url)
    row("b").get_by_role("textbox").fill("noise")
    page.keyboard.press("Enter")
    expect(row("b").locator("output")).to_have_text("saved")
    row("b", second).get_by_role("textbox").fill("too late")
    second.keyboard.press("Enter")
    expect(row("b", second)).to_contain_text("changed meanwhile, to “noise”")
    row("c").get_by_role("textbox").fill("the last")
    page.get_by_role("link", name="On to training").click()
    expect(page.get_by_role("radio", name="Pictures from words")).to_be_attached()
    captions = [(each.caption, each.is_model_written) for each in impasto.list_captions(data)]
    assert captions == [("still typing", False), ("noise", False), ("the last", False)]


@contextmanager
def real_server(port):
    """`impasto ui` in a session of its own, which ends as if its terminal were closed."""
    command = [sys.executable, "-m", "impasto", "ui", "--port", str(port), "--no-browser"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield re.search(r"http\S+", process.stderr.readline())[0]
        finally:
            os.killpg(process.pid, signal.SIGHUP)


@on_linux
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_runs_keep_their_turns_through_a_restart_a_stop_and_a_kill(studio, browser):
    port, run = free_port(), studio / "runs" / "long"
    with real_server(port) as address, browser.new_context() as context:
        page = context.new_page()
        page.goto(address)
        without_forecasts(page)
        for name, goal in {"long": "New pictures", "bad": "Enlarge"}.items():
            choose_data(page, "shapes")
            if name == "bad":
                page.get_by_text("More options").click()
                page.get_by_label("Further settings").fill("data.sise=8")
            start(page, goal, name, 30)
    assert [job.state for job in Queue().jobs()] == ["running", "waiting"]

    with server(studio, port) as address, tab(browser, address) as page:
        expect_state(page, "long", "training")
        expect_state(page, "bad", "waiting")
        card(page, "long").get_by_role("button", name="Stop").click()
        expect_state(page, "long", "stopped")
        saved = impasto.info(run)["step"]
        assert saved > 0
        expect_state(page, "bad", "failed")
        expect(card(page, "bad").get_by_role("alert")).to_contain_text("Did you mean data.size")

        card(page, "long").get_by_role("button", name="Resume").click()
        until(lambda: impasto.Run(run).metrics()[-1]["step"] > saved)
        kill(Queue().latest("resume")[run])
        expect(card(page, "long")).to_contain_text("ended from outside")
        card(page, "long").get_by_role("button", name="Resume").click()
        expect_state(page, "long", "training")
        expect(card(page, "long").get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
def test_a_tab_of_an_earlier_server_says_so_and_can_log_in_again(studio, browser):
    port = free_port()
    with browser.new_context() as context:
        page = context.new_page()
        with server(studio, port) as address:
            page.goto(address)
        expect(page.locator("#offline")).to_be_visible()
        with server(studio, port) as address:
            page.reload()
            page.get_by_label("Token").fill(address)
            page.keyboard.press("Enter")
            expect(card(page, "first")).to_be_visible()
