"""Chords, scales, rhythms and rolls; and the mathematics of a roll's denoising."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from impasto import UserError
from impasto.data.midi.chords import (
    NO_CHORD,
    Chord,
    bits,
    parse_chord,
    parse_progression,
    pitch_class,
    to_vectors,
    transposed,
)
from impasto.data.midi.metre import Metre
from impasto.data.midi.rolls import beyond, to_notes, to_roll, top_line
from impasto.models.music import metrics, note_chain
from impasto.models.music.control import Control
from impasto.models.music.rhythm import parse_rhythm
from impasto.models.music.scales import parse_scale, scales_of
from impasto.nn.samplers import guided

COMMON = Metre(4, 4)


def tones(names):
    return bits(map(pitch_class, names.split()))


@pytest.mark.parametrize(
    ("spellings", "notes"),
    [
        ("C Cmaj CM C:maj", "C E G"),
        ("Bb B♭ A#", "Bb D F"),
        ("Bbm Bbmin Bb- Bb:min Bbmi", "Bb Db F"),
        ("F#m7b5 F♯ø F#ø7 F#:hdim7 F#m7(b5) F#-7-5", "F# A C E"),
        ("Cmaj7 CM7 CΔ CΔ7 Cma7 CMaj7", "C E G B"),
        ("CmM7 Cm(maj7) C:minmaj7 Cmmaj7 Cm(+7)", "C Eb G B"),
        ("D7", "D F# A C"),
        ("Dsus Dsus4 D4", "D G A"),
        ("Dsus2", "D E A"),
        ("G7sus4 G:sus4(b7) G7sus", "G C D F"),
        ("Bdim B° Bo Bmb5", "B D F"),
        ("Bdim7 B°7", "B D F Ab"),
        ("Caug C+", "C E G#"),
        ("C7#5 Caug7 C+7 C7+5 C7+", "C E G# Bb"),
        ("C6 C:maj6 Cadd6", "C E G A"),
        ("C6/9 C69 C6add9", "C E G A D"),
        ("Cadd9 C(9) C2", "C E G D"),
        ("Amadd9 Am(add9)", "A C E B"),
        ("C9 C7/9", "C E G Bb D"),
        ("G7b9 G7(b9) G9b9", "G B D F Ab"),
        ("E7(b9,#9)", "E G# B D F G"),
        ("Cmaj9#11", "C E G B D F#"),
        ("E5 Eno3 Eomit3", "E B"),
    ],
)
def test_chords_are_spelled_in_the_usual_ways(spellings, notes):
    root = pitch_class(notes.split()[0])
    for symbol in spellings.split():
        assert parse_chord(symbol) == Chord(root, tones(notes), root), symbol


def test_basses_bars_and_no_chord():
    c, g, a, f = map(parse_chord, ("C", "G/B", "Am7", "F"))
    assert g == parse_chord("G:maj/3") == Chord(7, tones("G B D"), 11)
    assert parse_chord("C/Bb").tones == tones("C E G Bb")
    expected = [c] * 16 + [g] * 8 + [a] * 4 + [f] * 4 + [f] * 16 + [NO_CHORD] * 16
    for text in ("C [G/B Am7 F] % N.C.", "| C | G/B Am7 F | F | NC |", "C, [G/B, Am7, F] - F\nN"):
        assert parse_progression(text, COMMON).tolist() == list(map(list, expected))
    assert parse_progression("[C F]", Metre(6, 8))[:, 0].tolist() == [0] * 6 + [5] * 6
    assert not to_vectors(np.array(NO_CHORD)).any()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("C G Hm7 F", "C G Hm7 F\n      ^^^\n"),
        ("C am", "Did you mean Am?"),
        ("[C D E F G]", "at most 4"),
        ("C | | G", "is empty"),
        ("C [G", "never closed"),
        ("% C", "'%' is no chord"),
        (" ", "No chord is given"),
    ],
)
def test_a_wrong_chord_is_pointed_at(text, shown):
    with pytest.raises(UserError) as error:
        parse_progression(text, COMMON)
    assert shown in str(error.value)


@given(st.text("CBb#m7/()|[]%, 95suadjo+.x?", max_size=18))
def test_any_text_is_read_or_refused(text):
    for parse in (lambda: parse_progression(text, COMMON), lambda: parse_rhythm(text, 16)):
        try:
            assert len(parse()) % 16 == 0
        except UserError as error:
            assert str(error)  # noqa: PT017


@given(st.integers(-30, 30))
def test_transposing_moves_root_tones_and_bass_alike(shift):
    moved = transposed(np.array([parse_chord("C/E"), NO_CHORD]), shift).tolist()
    assert moved == [list(Chord.of(shift % 12, (0, 4, 7), 4)), list(NO_CHORD)]


def test_scales():
    assert parse_scale("Am") == parse_scale("C major") == parse_scale("D  Dorian")
    assert parse_scale("Bb") == tones("Bb C D Eb F G A")
    assert parse_scale("B blues") == tones("B D E F F# A")
    with pytest.raises(UserError, match="Did you mean dorian"):
        parse_scale("D dorain")
    expected = {
        "Csus4": "C D E F G A B",
        "G7": "C D E F G A B",
        "Am7": "C D E F G A B",
        "Am": "C D E F G G# A B",
        "Bdim": "B D F",
        "Am6": "A C E F#",
        "E7#9": "E G# B D G",
    }
    chords = np.array([*map(parse_chord, expected), NO_CHORD])
    assert scales_of(chords).tolist() == [*map(tones, expected.values()), 0xFFF]


def test_rhythms():
    assert parse_rhythm("3.x? | ?", 4).tolist() == [3, 0, 1, -1, -1, -1, -1, -1]
    with pytest.raises(UserError, match="4 sixteenths, and this one 3"):
        parse_rhythm("1111 111", 4)


def test_a_window_strikes_a_held_note_again_and_an_orphan_is_no_note():
    roll = to_roll(np.array([[0, 60, 6], [5, 62, 9], [4, 99, 1]]), 4, 4, range(60, 64))
    assert to_notes(roll, 60).tolist() == [[0, 60, 2], [1, 62, 3]]
    assert beyond(roll, above=True)[:, 1:].tolist() == [[1, 1, 1], *[[0, 0, 1]] * 3]
    assert metrics.sustains_without_onset(roll[None]) == 0
    roll[0, 1, 2] = False
    assert to_notes(roll, 60).tolist() == [[0, 60, 2]]
    assert metrics.sustains_without_onset(roll[None]) == pytest.approx(2 / 3)
    notes = np.array([[0, 60, 8], [0, 64, 8], [2, 62, 3]])
    assert top_line(notes).tolist() == [[0, 64, 2], [2, 62, 3]]


def test_leading_silence_has_the_boundary_of_the_first_note():
    roll = to_roll(np.array([[2, 1, 1]]), 0, 4, range(3))
    assert beyond(roll, above=True).tolist() == [[0, 0, 1]] * 4
    assert beyond(roll, above=False).tolist() == [[1, 0, 0]] * 4


def test_overlaps_are_shared_areas():
    one, other = (
        to_roll(np.array(n), 0, 16, range(4))[None]
        for n in ([[0, 0, 2], [4, 1, 2]], [[0, 0, 2], [4, 2, 2]])
    )
    areas = metrics.overlaps(one, other, 16)
    assert areas == {"pitch_overlap": 0.5, "duration_overlap": 1, "density_overlap": 1}


def test_the_chain_agrees_with_a_sum_over_every_roll():
    generator, steps, alpha, sigma = torch.Generator().manual_seed(0), 5, 0.6, 0.5
    scores = torch.randn(1, 3, steps, 1, generator=generator)
    noisy = torch.randn(1, 2, steps, 1, generator=generator)
    rolls, weights = [], []
    for states in itertools.product(range(3), repeat=steps):
        moves = list(itertools.pairwise((0, *states)))
        if (0, 2) not in moves:
            roll = torch.eye(3)[list(states), 1:].T[None, :, :, None]
            prior = sum(scores[0, b if a else 0, t, 0] for t, (a, b) in enumerate(moves) if b)
            weights.append(prior - (noisy - alpha * roll).square().sum() / (2 * sigma**2))
            rolls.append(roll)
    chances, rolls = torch.stack(weights).softmax(0), torch.cat(rolls)
    seen = note_chain.evidence(noisy, alpha, sigma)
    expected = (chances[:, None, None, None] * rolls).sum(0, keepdim=True)
    torch.testing.assert_close(note_chain.expected_roll(scores, seen), expected)
    found = note_chain.surprise(*(x.expand(len(rolls), -1, -1, -1) for x in (scores, seen)), rolls)
    torch.testing.assert_close(steps * found, -chances.log(), atol=1e-4, rtol=0)


def test_rescaled_guidance_has_the_unguided_spread():
    towards, away = torch.randn(2, 3, 2, 8, 8)
    plain = away + 7.5 * (towards - away)
    ratio = (towards.std((1, 2, 3)) / plain.std((1, 2, 3))).view(-1, 1, 1, 1)
    torch.testing.assert_close(guided(towards, away, 7.5, 0.7), 0.7 * plain * ratio + 0.3 * plain)


def test_a_scale_moves_a_note_to_the_likeliest_allowed_pitch():
    clean = torch.tensor([[0.1, 0.9, 0.3, 0.8], [0.0, 0.7, 0.0, 0.1]]).view(1, 2, 1, 4)
    control, free = Control(allowed=torch.tensor([[True, False, True, True]])), clean[:, 0] >= 0
    expected = [0.1, 0.499, 0.501, 0.8, 0, 0.499, 0, 0.1]
    assert control.edit(clean, 0.001, free).flatten().tolist() == pytest.approx(expected)
