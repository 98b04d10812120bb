"""Labels on contact sheets, with whatever fonts this machine has and with none."""

import pytest
import torch
from PIL import Image

from impasto.core.recipe_monitoring import Sheet
from impasto.io.writing import fonts, sheets
from impasto.io.writing.pictures import save_png
from impasto.io.writing.sheets import contact_sheet


def drawn(*labels):
    return contact_sheet(Sheet(torch.zeros(len(labels), 1, 64, 64), 1, labels))


@pytest.fixture(autouse=True)
def _nothing_remembered():
    yield
    fonts.font_for.cache_clear()
    sheets._announce.cache_clear()


@pytest.mark.parametrize("pair", ["éß", "кт", "猫犬", "אב", "กข"])
def test_two_labels_never_look_alike(pair):
    first, second = (drawn(*labels).tobytes() for labels in (pair, pair[0] * 2))
    assert first != second


def test_without_a_font_rows_are_numbered_and_the_key_is_given(monkeypatch, tmp_path, capsys):
    fonts.font_for.cache_clear()
    monkeypatch.setattr(fonts, "_candidates", lambda _: ())
    for _ in range(2):
        page = drawn("猫", "cat", "犬", "猫")
    assert page.tobytes() == drawn("#1", "cat", "#2", "#1").tobytes()
    assert capsys.readouterr().err.count("#1: 猫\n#2: 犬") == 1
    save_png(page, tmp_path / "grid.png")
    with Image.open(tmp_path / "grid.png") as saved:
        assert saved.text == {"Description": "#1: 猫\n#2: 犬"}


def test_a_font_is_not_used_for_a_character_that_it_lacks():
    assert fonts._has(fonts.default_font(), "a")
    assert not fonts._has(fonts.default_font(), "猫")
    assert fonts.font_for("é\U0010fff0") is None


def test_arabic_is_not_drawn_backwards_where_it_cannot_be_shaped(monkeypatch):
    fonts.font_for.cache_clear()
    monkeypatch.setattr(fonts.features, "check", lambda _: False)
    assert drawn("قطة").tobytes() == drawn("#1").tobytes()


def test_wide_characters_wrap_at_half_as_many(monkeypatch):
    monkeypatch.setattr(sheets, "font_for", lambda _: fonts.default_font())
    (label,), _ = sheets._labels(["猫" * 40], 2)
    assert label.lines == ["猫" * 12, "猫" * 10 + "..."]
