"""Forms, as people type them."""

import pytest

import impasto
from impasto.models.music.form_text import read_form

FORMS = {
    "a a b a": ["AABA", "aaba", "A A B A", "A-A-B-A", "AA'BA''", "A1 A2 B A3", "A1A2BA3", "AA BA"],
    "intro verse chorus outro": [
        "Intro Verse Chorus Outro",
        "INTRO VERSE CHORUS OUTRO",
        "intro, verse, chorus, outro",
        "Intro-Verse-Chorus-Outro",
        "intro/verse/chorus/outro",
        "Intro -> Verse → Chorus | Outro",
        "[Intro] [Verse 1] [Chorus] [Outro]",
        "IntroVerseChorusOutro",
        "Intro, Verse Chorus, Outro",
        "intro_verse_chorus_outro",
    ],
    "verse prechorus chorus verse chorus": [
        "Verse 1 Pre-Chorus Chorus Verse 2 Final Chorus",
        "verse1, pre chorus, chorus, verse2, chorus",
        "Verse I, Pre-chorus, Chorus, Verse II, Chorus",
    ],
    "verse chorus chorus": [
        "Verse Chorus x2",
        "Verse 2x Chorus",
        "Verse, Chorus (x2)",
        "Verse Chorus*2",
    ],
    "intro:4 verse:16": ["Intro:4 Verse:16", "Intro(4), Verse (16 bars)", "intro 4 bars, verse=16"],
    "intro a a b a outro": ["Intro AABA Outro", "Intro, A A B A, Outro"],
    "i v c v c b c o": ["IVCVCBCO", "I V C V C B C O"],
    "a b a b": ["AB x2", "Part A, Part B, Part A, Part B"],
    "head guitarsolo bridge head": ["head guitar solo middle 8 head"],
    "maintheme quietbit maintheme": ["Main theme, quiet bit, main theme"],
    "strophe refrain": ["Strophe Refrain", "strophe refrain"],
    "куплет припев куплет": ["Куплет Припев Куплет"],
    "aメロ サビ": ["Aメロ、サビ"],
    "verse": ["Verse", "verse", "VERSE"],
    "x y x": ["XYX"],
}


@pytest.mark.parametrize("meant", FORMS)
def test_a_form_has_the_sections_that_are_meant(meant):
    for typed in FORMS[meant]:
        found = [f"{name}:{bars}" if bars else name for name, bars in read_form(typed)]
        assert " ".join(found) == meant, typed


@pytest.mark.parametrize("typed", ["", " , ", "A8 B8", "Intro 4 Verse 8", "STROPHE", "A:0", "A?B"])
def test_an_unclear_form_is_refused(typed):
    with pytest.raises(impasto.UserError, match="form"):
        read_form(typed)
