"""Runs' cards, their comparison and their report, in Chromium."""

import json
import re
import shutil

import pytest
import torch
from support.pictures import write_noise
from support.runs import stopped_at
from support.tiny import train_tiny
from support.web import MARKUP, card, expect, expect_state, logged_in, server, tab

import impasto
from impasto.reports import report
from impasto.runs import folder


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


def test_an_open_page_has_no_run_read_again_until_it_changes(studio, monkeypatch):
    with server(studio) as address, logged_in(address) as client:
        version = re.search(r'data-version="(\w+)"', client.get("").text)[1]
        with monkeypatch.context() as patch:
            for module in ("board", "routes.compare"):
                patch.delattr(f"impasto.web.{module}.overview")
            for page in ("", "compare"):
                assert client.get(page, params={"version": version}).status_code == 204
        with folder.locked(studio / "runs" / "first"):
            assert client.get("", params={"version": version}).status_code == 200


def test_compare_names_its_runs_and_keeps_up_with_them(studio, browser, shapes):
    with server(studio) as address, tab(browser, address) as page:
        page.get_by_role("link", name="Compare").click()
        table = page.locator("#comparison table").first
        expect(table).to_contain_text("first")
        train_tiny("gan", shapes, studio / "runs" / MARKUP, {"r1.weight": 0.5, "train.steps": 2})
        expect(table.locator("tr").filter(has_text=MARKUP)).to_contain_text("0.5")
        page.get_by_role("checkbox", name="first").check()
        expect(table).not_to_contain_text(MARKUP)
        page.get_by_role("link", name="Compare").click()
        expect(page.get_by_role("checkbox", name="first")).to_be_checked()
        expect(page.locator("article")).to_have_count(1)


@pytest.mark.slow
def test_runs_appear_with_their_true_state_and_a_damaged_one_spoils_no_other(
    browser, stopped, trained, tmp_path
):
    def add(name, source=trained["diffusion"]):
        return shutil.copytree(source, tmp_path / f".{name}")

    def show(*names):
        for name in names:
            (tmp_path / f".{name}").rename(tmp_path / name)

    with server(tmp_path) as address, tab(browser, address) as page:
        expect(page.get_by_role("link", name="Train a model")).to_be_visible()
        add("killed", stopped)
        (add("fresh", stopped) / "metrics.jsonl").unlink()
        add("good")
        with folder.locked(tmp_path / ".fresh"):
            show("killed", "fresh", "good")
            expect_state(page, "killed", "stopped")
            expect_state(page, "fresh", "starting")
            expect_state(page, "good", "finished")
            expect(card(page, "killed")).to_contain_text("trained for 1:00")

        card(page, "good").get_by_label("More").click()
        checkpoint = max((add("byte") / "checkpoints").iterdir())
        checkpoint.write_bytes(checkpoint.read_bytes().replace(b"progress", b"progresz"))
        with (add("row") / "metrics.jsonl").open("a") as file:
            file.write('{"step": 9}\n')
        (add("newer") / "data.json").write_text('{"format_version": 99}')
        (add("weights") / "model" / "model.safetensors").write_text("cut off")
        for path in filter(lambda path: path.is_file(), add("halves").rglob("*")):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with folder.locked(tmp_path / "killed"):
            show("byte", "row", "newer", "weights", "halves")
            expect_state(page, "killed", "training")
            expect(card(page, "killed")).to_contain_text("started in a terminal")
        for name, way_out in {
            "byte": "goes on from the checkpoint before",
            "row": "not whole. Restore",
            "newer": "Upgrade",
            "weights": "writes it again",
            "halves": "Restore",
        }.items():
            expect(card(page, name)).to_contain_text(way_out)
            expect(card(page, name)).not_to_contain_text(re.compile("Error|Expecting|column"))
            expect_state(page, name, "damaged")
        expect(card(page, "good").get_by_role("alert")).to_have_count(0)
        with page.expect_popup() as opened:  # its menu has stayed open
            card(page, "good").get_by_role("link", name="Report").click()
        expect(opened.value.locator("h1")).to_contain_text("good")
        opened.value.close()
        for name in ("weights", "byte"):
            card(page, name).get_by_role("button", name="Resume").click()
        for name in ("weights", "byte"):
            expect_state(page, name, "finished")

        page.get_by_role("link", name="Compare").click()
        expect(page.locator("#comparison")).to_contain_text("validation/loss")
        expect(page.locator("#comparison")).to_contain_text("newer is left out")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_no_page_is_wider_than_a_phone(studio, browser, scheme):
    name = "a-very-long-name-" * 4
    shutil.copytree(studio / "runs" / "first", studio / "runs" / name)
    shutil.copytree(studio / "shapes", studio / name)
    phone = {"viewport": {"width": 340, "height": 700}, "color_scheme": scheme}
    with server(studio) as address, tab(browser, address, **phone) as page:
        for path in (
            *("", "train", f"train?in=0/{name}", f"train?data=0/{name}"),
            *(f"captions?data=0/{name}", f"play?model=runs/{name}", "compare"),
        ):
            page.goto(page.home + path, wait_until="networkidle")
            assert page.evaluate("document.documentElement.scrollWidth") <= 340, path
        ink = page.locator("article dd").first.evaluate("own => getComputedStyle(own).color")
        assert (int(re.search(r"\d+", ink)[0]) > 128) == (scheme == "dark")


@pytest.mark.slow
def test_a_report_keeps_the_chosen_preview_and_knows_its_own_age(browser, stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    for number in range(4):
        write_noise(tmp_path / "test" / ("blue", "red")[number % 2] / f"{number}.png")
    impasto.evaluate(run, tmp_path / "test", n=4, backbone=torch.nn.Flatten())
    report.write_report(run, is_training=True, patience=600)
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        page.goto((run / "report.html").as_uri())
        expect(page.locator("main")).to_contain_text(re.compile(r"Written \d{4}.*sample is small"))
        expect(page.locator("h1 .badge").last).to_have_text("training")
        expect(page.locator("#stale")).to_be_hidden()
        page.get_by_text("1", exact=True).first.click()
        page.clock.fast_forward("11:00")
        expect(page.locator("#held")).to_be_visible()
        expect(page.locator(".frame img:visible")).to_have_attribute("alt", "samples at step 1")
        with page.expect_navigation():
            page.locator(".film label").last.click()
        expect(page.locator("h1 .badge").last).to_have_text("stale")
        expect(page.locator("#stale")).to_be_visible()
