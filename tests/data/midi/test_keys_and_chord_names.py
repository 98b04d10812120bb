"""Keys, the names of chords, Roman numerals and the names of instruments."""

import numpy as np
import pretty_midi
import pytest
from hypothesis import given, strategies as st

from impasto import UserError
from impasto.data.midi.chord_names import progression_of, symbol_of
from impasto.data.midi.chords import Chord, parse_chord, parse_progression, transposed
from impasto.data.midi.instruments import program_of
from impasto.data.midi.keys import KEYS, Key, key_of
from impasto.data.midi.metre import Metre
from impasto.data.midi.numerals import parse_with_numerals

COMMON = Metre(4, 4)
NO_NOTES = np.zeros((0, 3), int)
G, A_MINOR = Key(7), Key(9, is_minor=True)

classes = st.integers(0, 11)
any_chord = st.builds(Chord.of, classes, st.sets(classes).map({0}.union), classes)


@given(any_chord, st.sampled_from(KEYS))
def test_any_chord_is_read_back_from_its_symbol(chord, key):
    assert parse_chord(symbol_of(chord, key)) == chord


@given(st.data(), st.sampled_from([COMMON, Metre(3, 4), Metre(6, 8), Metre(5, 4)]))
def test_any_progression_is_read_back_from_its_text(data, metre):
    beats = 2 * int(metre.steps) // metre.beat
    few = st.sampled_from([parse_chord(name) for name in ("C", "G7/B", "N.C.")])
    chords = np.repeat(data.draw(st.lists(few, min_size=beats, max_size=beats)), metre.beat, 0)
    assert np.array_equal(parse_progression(progression_of(chords, metre, G), metre), chords)


@pytest.mark.parametrize(
    ("key", "text"),
    [(Key(4), "E G#m C#m7 B/D#"), (Key(3), "Eb Ab [Bb7 Gm] Db"), (Key(2, True), "Dm Bb A/C# Gm6")],
)
def test_chords_are_spelled_as_their_key_asks(key, text):
    assert progression_of(parse_progression(text, COMMON), COMMON, key) == text


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_cadence_tells_its_key_whose_name_an_outside_reader_knows(key):
    cadence = parse_progression("Cm Fm G7 Cm" if key.is_minor else "C Am F G7", COMMON)
    assert key_of(NO_NOTES, transposed(cadence, key.tonic)) == key
    number = pretty_midi.key_name_to_key_number(str(key))
    assert number == key.tonic + 12 * key.is_minor
    assert (7 * key.sharps - key.scale) % 12 == 0


@pytest.mark.parametrize(
    ("key", "numerals", "symbols"),
    [
        (G, "I vi [ii7 V7] I", "G Em [Am7 D7] G"),
        (G, "IVmaj7 bVII vii° V7/V", "Cmaj7 F F#dim A7"),
        (G, "I63 I64 V42 Vsus4", "G/B G/D D7/C Dsus4"),
        (G, "I Em V/F#", "G Em D/F#"),
        (A_MINOR, "i VI III VII", "Am F C G"),
        (A_MINOR, "iv bVII V vii°7", "Dm G E G#dim7"),
    ],
)
def test_numerals_stand_for_the_chords_of_a_key(key, numerals, symbols):
    wanted = parse_progression(symbols, COMMON)
    assert np.array_equal(parse_with_numerals(numerals, COMMON, key), wanted)


@pytest.mark.parametrize(("text", "key", "message"), [("I V", None, "--key"), ("I6", G, "I63")])
def test_a_numeral_that_is_unclear_is_refused_with_a_way_out(text, key, message):
    with pytest.raises(UserError, match=message):
        parse_with_numerals(text, COMMON, key)


def test_every_instrument_is_known_by_an_outside_librarys_name_for_it():
    names = map(pretty_midi.program_to_instrument_name, range(128))
    assert list(map(program_of, names)) == list(range(128))
