"""Bytes to text: Unicode is read in silence, and a guess is always told."""

import pytest

from impasto import UserError
from impasto.data.text import prompts
from impasto.io.text_files import decode_text, guesses_noted
from impasto.planning.yaml_settings import read_yaml

WESTERN = ["café", "a café, at night", "naïve Straße", "it’s a “cat” for €5"]  # noqa: RUF001
WESTERN += [
    "crème brûlée à Noël",
    "¿qué? ¡olé!",
    "coração",
    "½ cup, 20°C, 5 m², 10µm",
    "col·lecció",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_exactly_and_in_silence(encoding, capsys):
    for text in [*WESTERN, "", "ok", "½ cup", "©", "ÀÉÎÕÜ ÇÑ", "猫", "кот", "😀", "^_^, >_<, ♥"]:
        assert decode_text(text.encode(encoding), "a.txt") == text
    assert decode_text("a\r\nb\rc\n\x1a".encode(encoding), "a.txt") == "a\nb\nc\n"
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("text", WESTERN)
def test_western_text_is_read_with_a_warning(text, capsys):
    assert decode_text(text.encode("cp1252"), "a.txt") == text
    assert "read as Windows-1252: a.txt" in capsys.readouterr().err


def test_garbled_prompts_and_settings_are_refused(tmp_path):
    (path := tmp_path / "polish.txt").write_bytes("name: mały kot na dachu\n".encode("cp1250"))
    for read in (prompts.lines, read_yaml):
        with pytest.raises(UserError, match=r"polish\.txt"):
            read(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("красный квадрат", "cp1251"), ("a photo of кот", "cp1251"), ("γάτα", "cp1253")],
)
def test_text_that_is_plainly_in_another_encoding_is_refused(text, encoding):
    with pytest.raises(UserError, match=r"encoding of a\.txt. Save it as UTF-8"):
        decode_text(text.encode(encoding), "a.txt")


def test_many_guesses_make_one_line(capsys):
    with guesses_noted(notes := []):
        for number in range(100):
            decode_text("a café".encode("cp1252"), f"{number}.txt")
    assert len(notes) == 1
    assert "0.txt, 1.txt, 2.txt and 97 more" in notes[0]
    assert capsys.readouterr().err == ""
    decode_text("a café".encode("cp1252"), "later.txt")
    assert "later.txt" in capsys.readouterr().err
