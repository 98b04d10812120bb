"""What we parse ourselves: what is written reads back, and anything else is read or refused."""

import csv
import io
import json
import os
from contextlib import suppress

import pytest
import torch
from hypothesis import example, given, settings, strategies as st

import impasto
from impasto import UserError
from impasto.core.settings import flatten
from impasto.core.specs import grid_sizes
from impasto.core.text import tidy
from impasto.data.layout.images import list_images
from impasto.data.midi import scores
from impasto.data.midi.chords import Chord, parse_chord, parse_progression
from impasto.data.midi.metre import Metre
from impasto.data.midi.songs import read_song
from impasto.data.sources import Entry, Source
from impasto.data.text.caption_files import find_captions
from impasto.inference.results.token_files import Encoded, TokenFile, write_tokens
from impasto.models.music.rhythm import FREE, parse_rhythm
from impasto.planning.config import as_tree, parse_config
from impasto.planning.yaml_settings import parse_overrides

# Set PARSER_EXAMPLES higher for a deeper search.
thorough = settings(max_examples=int(os.environ.get("PARSER_EXAMPLES", "40")))


def pieces(*words, most=12):
    """Text from a format's own words, which gets further into a parser than random letters."""
    parts = st.one_of(st.sampled_from(words), st.sampled_from(words), st.text(max_size=2))
    return st.lists(parts, max_size=most).map("".join)


@st.composite
def damaged(draw, content):
    changed = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(changed)))
        changed[start : start + draw(st.sampled_from([1, 1, 1, 0, 9]))] = draw(
            st.binary(min_size=1, max_size=1)
        )
    return bytes(changed)


KEYS = st.lists(st.text("abc_", min_size=1, max_size=3), min_size=2, max_size=2).map(".".join)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3), max_leaves=4)


@pytest.mark.slow
@thorough
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_overrides_written_as_json_read_back(table):
    words = [f"{key}={json.dumps(value)}" for key, value in table.items()]
    assert parse_overrides(words) == table


REAL_KEYS = ["train", "train.steps", "data.size", "model.network", "model.network.type", "augment"]
REAL_KEYS += ["optimizers.generator.lr", "optimizers.generator", "log.every", "r1", "r1.every"]
YAML_WORDS = [*"[]{}:,'\"#|>-?1\n\t ", "&a ", "*a", "!!bool ", "!!int ", "!!set ", "<<: ", "null"]
YAML_WORDS += ["type: ", "adam", "1e999", "48x64", ".nan", "2024-13-45", "%YAML 1.9\n---", "\\U"]


@thorough
@given(st.lists(st.tuples(st.sampled_from(REAL_KEYS), pieces(*YAML_WORDS, most=5)), max_size=2))
def test_any_overrides_give_a_configuration_or_are_refused(pairs):
    with suppress(UserError):
        tree = as_tree(parse_overrides(f"{key}={text}" for key, text in pairs))
        assert dict(flatten(parse_config("gan", tree).tree()))


ROOTS = {
    letter + sign: (natural + shift) % 12
    for letter, natural in zip("CDEFGAB", (0, 2, 4, 5, 7, 9, 11), strict=True)
    for sign, shift in {"": 0, "#": 1, "b": -1, "♯": 1, "♭": -1}.items()
}
QUALITIES = {
    (0, 4, 7): ["", "maj", ":maj"],
    (0, 3, 7): ["m", "min", "-", ":min"],
    (0, 4, 7, 10): ["7", ":7"],
    (0, 4, 7, 11): ["maj7", "M7", "Δ"],
    (0, 3, 6, 10): ["m7b5", "ø", ":hdim7"],
    (0, 3, 6, 9): ["dim7", "°7"],
    (0, 5, 7): ["sus", "sus4"],
    (0, 4, 7, 10, 1): ["7b9", "7(b9)"],
}


@st.composite
def chords(draw):
    root, bass = draw(st.sampled_from(list(ROOTS))), draw(st.sampled_from([None, *ROOTS]))
    intervals = draw(st.sampled_from(list(QUALITIES)))
    symbol = root + draw(st.sampled_from(QUALITIES[intervals])) + (f"/{bass}" if bass else "")
    tones = {(ROOTS[root] + step) % 12 for step in intervals} | {ROOTS[bass or root]}
    return symbol, Chord(ROOTS[root], sum(1 << tone for tone in tones), ROOTS[bass or root])


@thorough
@given(st.lists(st.lists(chords(), min_size=1, max_size=2), min_size=1, max_size=3), st.booleans())
def test_a_progression_reads_back(bars, has_lines):
    words = [" ".join(symbol for symbol, _ in bar) for bar in bars]
    text = f"| {' | '.join(words)} |" if has_lines else " ".join(f"[{own}]" for own in words)
    expected = [list(chord) for bar in bars for _, chord in bar for _ in range(16 // len(bar))]
    assert parse_progression(text, Metre(4, 4)).tolist() == expected


@thorough
@given(
    st.sampled_from("CF"), pieces(*"b#m/(),:+-1357", "no", "add", "sus", "13", "alt", "G", most=6)
)
def test_any_symbol_is_no_chord_or_one_that_holds_its_bass(root, rest):
    if chord := parse_chord(root + rest):
        assert 0 <= chord.root < 12
        assert 0 < chord.tones < 2**12
        assert chord.tones >> chord.bass & 1


SIGNS = {FREE: "?", 0: "0.-", 1: "1xX", 2: "2", 9: "9"}


@given(st.data(), st.integers(2, 16), st.sampled_from([" ", "|", " | ", ", ", "\n"]))
def test_a_rhythm_reads_back_and_a_step_too_many_is_refused(data, steps, between):
    bar = st.lists(st.sampled_from(list(SIGNS)), min_size=steps, max_size=steps)
    bars = data.draw(st.lists(bar, min_size=1, max_size=3))
    text = between.join("".join(data.draw(st.sampled_from(SIGNS[n])) for n in b) for b in bars)
    assert parse_rhythm(text, steps).reshape(-1, steps).tolist() == bars
    with pytest.raises(UserError, match=f"this one {steps + 1}"):
        parse_rhythm(text + "x", steps)


PICTURES = ["a.png", "my café.JPG", "猫/b, c.png"]


class Files(Source):
    def __init__(self, path, files):
        super().__init__(path)
        self.files = dict.fromkeys(PICTURES, b"") | files

    def entries(self):
        return (Entry(name, f"{len(content)}:") for name, content in self.files.items())

    def open(self, name):
        return io.BytesIO(self.files[name])


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    def read(name, content):
        found = find_captions(list_images([Files(tmp_path_factory.getbasetemp(), {name: content})]))
        return {key[2:]: texts for key, texts in found.texts.items()} if found else {}

    return read


CAPTIONS = pieces(*",;|\t\n\"' ", ", ", ', "', "cat", "é", "b.png", most=8).map("a {}".format)


@thorough
@example(
    ['a sign, "Stop"'] * 3, ",", csv.QUOTE_MINIMAL, "\n", "utf-8", "", ["image", "text"], False
)
@given(
    st.lists(CAPTIONS, min_size=3, max_size=3),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["", "My pictures, 2024\n\n"]),
    st.sampled_from([["file_name", "text"], ["File Name", "CAPTION"], ["Image", "Prompt"]]),
    st.booleans(),
)
def test_a_table_reads_back(
    captions, texts, separator, quoting, end, encoding, title, header, swap
):
    texts = [text.replace("\ufeff", "").replace("\r", "\n") for text in texts]
    rows = [header, *zip(PICTURES, texts, strict=True)]
    writer = csv.writer(
        file := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=end
    )
    writer.writerows(row[::-1] if swap else row for row in rows)
    found = captions("metadata.csv", (title + file.getvalue()).encode(encoding))
    assert found == {name: [tidy(text)] for name, text in rows[1:]}


TABLE_WORDS = [*',;\t\n"[]{}: 1', "a.png", "file_name", "text", "cat", "['a', ", "{[]}", "'b']"]
FIELDS = st.sampled_from(
    ["a.png", "file_name", "caption", "images", "annotations", "id", "image_id"]
)
DOCUMENTS = st.recursive(
    st.one_of(st.none(), st.integers(0, 1), FIELDS),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(FIELDS, inner)),
    max_leaves=10,
)


@thorough
@given(
    st.one_of(
        st.tuples(
            st.sampled_from(["metadata.csv", "x.tsv", "a.txt"]), pieces(*TABLE_WORDS, most=16)
        ),
        st.tuples(
            st.sampled_from(["metadata.jsonl", "captions.json", "a.json"]),
            DOCUMENTS.map(json.dumps),
        ),
    ),
    st.one_of(st.just(b""), st.binary(max_size=3)),
)
def test_any_table_gives_captions_of_our_pictures_or_is_refused(captions, file, tail):
    with suppress(UserError):
        found = captions(file[0], file[1].encode() + tail)
        assert found.keys() <= set(PICTURES)
        assert all(text and text == tidy(text) for texts in found.values() for text in texts)


@pytest.fixture(scope="module")
def model(tokenizer):
    return impasto.load(tokenizer)


def encoded(model, name, size):
    random, grids = torch.Generator().manual_seed(sum(size)), grid_sizes(model.levels, *size)
    return Encoded(name, size, [torch.randint(16, (1, *grid), generator=random) for grid in grids])


def assert_same_items(found, items):
    assert [item[:2] for item in found] == [item[:2] for item in items]
    torch.testing.assert_close([item.tokens for item in found], [item.tokens for item in items])


NAMES = st.lists(st.text("a é猫#", min_size=1, max_size=3), min_size=1, max_size=3).map("/".join)


@given(
    st.dictionaries(
        NAMES, st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=4
    )
)
def test_tokens_read_back(model, tmp_path_factory, sizes):
    items = [encoded(model, name, size) for name, size in sizes.items()]
    write_tokens(path := tmp_path_factory.getbasetemp() / "round.npz", items, model)
    assert_same_items(TokenFile(path, model), items)


@thorough
@given(st.data())
def test_a_damaged_token_file_gives_its_own_tokens_or_is_refused(model, tmp_path_factory, data):
    items, path = [encoded(model, "a.png", (7, 7))], tmp_path_factory.getbasetemp() / "whole.npz"
    if not path.exists():
        write_tokens(path, items, model)
    (copy := path.with_name("damaged.npz")).write_bytes(data.draw(damaged(path.read_bytes())))
    with suppress(UserError):
        torch.testing.assert_close(TokenFile(copy, model)[0].tokens, items[0].tokens)


TRACK = bytes.fromhex(
    "00 ff5804 03021808 00 ff5103 07a120 00 f00a 41104212401215 0217f7 00 b0407f"
    "00 903c40 00 912440 60 803c00 00 812400 00 904040 8140 4000 00 b04000 00 ff2f00"
)


@thorough
@given(damaged(b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk" + len(TRACK).to_bytes(4) + TRACK))
def test_a_damaged_midi_file_gives_a_song_or_a_reason(content):
    with suppress(scores.Unusable):
        song = read_song(scores.parse(content), pedal=True)
        assert song.notes[:, 2].min() > 0
        assert song.steps >= (song.notes[:, 0] + song.notes[:, 2]).max()
