"""Lead sheets, the questions that the composer is asked about them, and the measures of tunes."""

import copy

import numpy as np
import pytest

from impasto.data.midi.chords import parse_progression, transposed
from impasto.data.midi.keys import Key
from impasto.data.midi.metre import COMMON_TIME
from impasto.models.music import tune_measures
from impasto.models.music.composer import questions
from impasto.models.music.composer.sheets import Close, Kind, LeadSheet
from impasto.models.music.tune_measures import Tune

YES, NO = np.ones(1, bool), np.zeros(1, bool)
MOTIF = [(0, 64, 2), (2, 62, 2), (4, 60, 4), (8, 62, 2), (12, 64, 4)]
BARS = [
    MOTIF,
    [(0, 67, 12)],
    [(onset, pitch + 5, length) for onset, pitch, length in MOTIF],
    [*MOTIF[:4], (10, 65, 2), (12, 67, 4)],
    MOTIF,
    [(0, 62, 4), (6, 60, 10)],
    [],
    [],
]
TUNE = np.array([(16 * n + at, *rest) for n, bar in enumerate(BARS) for at, *rest in bar])
CHORDS = parse_progression("C G F [Dm G] C C Am C", COMMON_TIME)


def sheet_of(shift=0):
    tune = TUNE + np.array([0, shift, 0])
    sheet = LeadSheet.of(tune, transposed(CHORDS, shift), COMMON_TIME, Key(shift % 12))
    sheet.find_closes(sheet.analyse(), ends_song=True)
    return sheet


def is_same(one, other):
    return np.array_equal(one.context, other.context) and np.array_equal(one.options, other.options)


def test_a_sheet_finds_the_echoes_the_breaths_and_the_close():
    sheet = sheet_of()
    assert np.array_equal(sheet.tune(), TUNE)
    kinds = [Kind.NEW, Kind.NEW, Kind.RHYTHM, Kind.VARIED, Kind.SAME, Kind.NEW, Kind.REST]
    assert sheet.bars["kind"][:7].tolist() == kinds
    assert sheet.bars["echo"][[2, 4]].tolist() == [2, 4]
    assert sheet.bars["breathes"].nonzero()[0].tolist() == [1, 5]
    assert sheet.bars["left"][2:6].tolist() == [3, 2, 1, 0]
    assert sheet.bars["close"][5] == Close.LAST | Close.TUNE_HOME | Close.CHORD_HOME


def test_no_question_about_the_tune_sees_its_answer_or_what_follows():
    whole = sheet_of()
    for step in range(6 * 16):
        begun = copy.deepcopy(whole)
        begun.pitch[step:], begun.is_struck[step:], begun.ago[step + 1 :] = 0, False, 0
        begun.bars["opening"] = 0
        asked = (questions.ask_step(own, np.array([step]), NO, YES) for own in (whole, begun))
        assert is_same(*asked), step


def test_no_question_about_a_chord_or_a_plan_sees_its_answer_or_what_follows():
    whole = sheet_of()
    for step in range(0, len(CHORDS), 4):
        begun, bar = copy.deepcopy(whole), np.array([step // 16])
        begun.bars[["kind", "echo", "breathes"]][bar[0] :] = 0, 0, 0
        assert is_same(*(questions.ask_plan(own, bar) for own in (whole, begun))), step
        begun.chords[step:] = -1, 0, -1
        asked = (questions.ask_chord(own, np.array([step]), NO, YES) for own in (whole, begun))
        assert is_same(*asked), step


@pytest.mark.parametrize("shift", [-5, 3])
def test_a_song_teaches_the_same_tune_in_any_key(shift):
    steps, yes = np.arange(6 * 16), np.ones(6 * 16, bool)
    sheets = sheet_of(), sheet_of(shift)
    assert is_same(*(questions.ask_step(own, steps, yes, yes) for own in sheets))
    assert np.array_equal(*(questions.answer_step(own, steps) for own in sheets))


def test_joined_sheets_ask_what_each_would_alone():
    alone, steps, yes = sheet_of(2), np.arange(6 * 16), np.ones(6 * 16, bool)
    joined = LeadSheet.joined([sheet_of(), alone])
    for ask in (questions.ask_step, questions.ask_chord):
        assert is_same(ask(alone, steps, yes, yes), ask(joined, steps + len(CHORDS), yes, yes))


def test_the_measures_of_a_tune_are_counts():
    notes = np.array([(0, 60, 2), (8, 62, 2), (16, 62, 2), (24, 72, 2), (32, 71, 8)])
    measured = tune_measures.measures([Tune.of(notes, 16)])
    assert list(measured.values()) == pytest.approx([2 / 4, 1 / 4, 12, 1 / 3, 1])
    assert tune_measures.measures([Tune.of(notes[:1], 16)]) == {}


def test_a_copy_is_found_in_any_key_and_rhythm():
    other = TUNE * np.array([2, 1, 1]) + np.array([0, 7, 0])
    runs = len(TUNE) - 15
    assert tune_measures.copied([other], [TUNE]) == 1
    assert tune_measures.copied([other], [TUNE[:16]]) == pytest.approx(1 / runs)
    assert tune_measures.copied([other], [TUNE[::-1]]) == 0
