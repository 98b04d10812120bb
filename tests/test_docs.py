"""The docs' examples run, with their lengths cut short, and their links lead somewhere."""

import re
import shlex

import pytest
from PIL import Image
from support.families import REMOVED
from support.pictures import write_noise, write_shapes
from support.places import ROOT
from support.songs import triads, write_midi, write_songs

import impasto
from impasto.core import catalog
from impasto.core.settings import flatten
from impasto.planning.completion import preliminary

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.slow(but=["README.md", "commands.md"])
@each_page
def test_the_examples_run(cli, page, captioned, encoder, tmp_path, monkeypatch):
    write_midi(tmp_path / "song.mid", triads([0, 7, 5, 0]))
    write_songs(tmp_path / "midi")
    monkeypatch.setattr("impasto.data.images.captions.DEFAULT_ENCODER", str(encoder))
    (tmp_path / "captioned").symlink_to(captioned)
    monkeypatch.chdir(tmp_path)
    photos = write_shapes(tmp_path / "photos")
    (photos / "red").rename(photos / "tulips")
    (tmp_path / "raw").symlink_to(photos)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    Image.new("L", (8, 8), 255).save("mask.png")
    write_noise(tmp_path / "photo.jpg")

    for text in blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text(text)
        assert (
            impasto.train("example.yaml", photos, out="yaml", settings={"train.steps": 2}).step == 2
        )
    for line in "".join(blocks(page, "bash")).splitlines():
        program, *words = shlex.split(re.sub(r"train\.minutes=\d+", "train.steps=2", line), True)
        if program == "impasto" and words[0] != "demo":
            assert cli(*words).status == 0, line
    for code in blocks(page, "python"):
        exec(re.sub(r'"train\.minutes": \d+', '"train.steps": 2', code), {"__name__": "example"})


@each_page
def test_the_links_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [text.lower().replace(".", "").replace(" ", "-") for text in headings]


def keys_of(recipe):
    """Its settings with a pretrained critic, and without; and those that only photographs get."""
    without = catalog.find("recipe", recipe).switch
    both = {}, {without: None} if without else {}
    further = {"gan": {"model": {"network": "sketch"}}, "diffusion": {"model": {"guide": {}}}}
    trees = (preliminary(recipe, given).tree() for given in (*both, further.get(recipe, {})))
    return {key for tree in trees for key, _ in flatten(tree)}


@pytest.mark.skipif(bool(REMOVED), reason="the docs name the settings of every family")
def test_every_setting_that_the_docs_name_exists():
    keys = [key for name in catalog.names("recipe") for key in keys_of(name)]
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(rf"`((?:{sections})\.[a-z_.0-9]+)[`=]", text))
    assert len(named) > 30
    missing = {name for name in named if not any(f"{key}.".startswith(f"{name}.") for key in keys)}
    missing -= {"model.a_to_b", "model.b_to_a"}
    files = {
        name for name in missing if name.endswith((".json", ".safetensors", ".py", ".pt", ".csv"))
    }
    assert missing - files <= {"model.levels.1.network.width"}
