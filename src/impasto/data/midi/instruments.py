"""The instruments of General MIDI: their names, and the pitches that they can play."""

import re

from impasto.core.errors import UserError, suggestion

_GENERAL_MIDI = """
acoustic grand piano, bright acoustic piano, electric grand piano, honky-tonk piano,
electric piano 1, electric piano 2, harpsichord, clavinet, celesta, glockenspiel, music box,
vibraphone, marimba, xylophone, tubular bells, dulcimer, drawbar organ, percussive organ,
rock organ, church organ, reed organ, accordion, harmonica, tango accordion,
acoustic guitar (nylon), acoustic guitar (steel), electric guitar (jazz), electric guitar (clean),
electric guitar (muted), overdriven guitar, distortion guitar, guitar harmonics, acoustic bass,
electric bass (finger), electric bass (pick), fretless bass, slap bass 1, slap bass 2, synth bass 1,
synth bass 2, violin, viola, cello, contrabass, tremolo strings, pizzicato strings, orchestral harp,
timpani, string ensemble 1, string ensemble 2, synth strings 1, synth strings 2, choir aahs,
voice oohs, synth voice, orchestra hit, trumpet, trombone, tuba, muted trumpet, french horn,
brass section, synth brass 1, synth brass 2, soprano sax, alto sax, tenor sax, baritone sax, oboe,
english horn, bassoon, clarinet, piccolo, flute, recorder, pan flute, blown bottle, shakuhachi,
whistle, ocarina, lead 1 (square), lead 2 (sawtooth), lead 3 (calliope), lead 4 (chiff),
lead 5 (charang), lead 6 (voice), lead 7 (fifths), lead 8 (bass + lead), pad 1 (new age),
pad 2 (warm), pad 3 (polysynth), pad 4 (choir), pad 5 (bowed), pad 6 (metallic), pad 7 (halo),
pad 8 (sweep), fx 1 (rain), fx 2 (soundtrack), fx 3 (crystal), fx 4 (atmosphere), fx 5 (brightness),
fx 6 (goblins), fx 7 (echoes), fx 8 (sci-fi), sitar, banjo, shamisen, koto, kalimba, bagpipe,
fiddle, shanai, tinkle bell, agogo, steel drums, woodblock, taiko drum, melodic tom, synth drum,
reverse cymbal, guitar fret noise, breath noise, seashore, bird tweet, telephone ring, helicopter,
applause, gunshot
"""
NAMES = [name.strip() for name in _GENERAL_MIDI.split(",")]
"""By program, which counts from 0. Users count from 1, as General MIDI does."""
_EVERYDAY = {
    "piano": 1,
    "electric piano": 5,
    "organ": 20,
    "guitar": 25,
    "nylon guitar": 25,
    "acoustic guitar": 26,
    "steel guitar": 26,
    "jazz guitar": 27,
    "electric guitar": 28,
    "bass": 33,
    "electric bass": 34,
    "bass guitar": 34,
    "picked bass": 35,
    "double bass": 44,
    "harp": 47,
    "strings": 49,
    "choir": 53,
    "horn": 61,
    "brass": 62,
    "saxophone": 66,
    "sax": 66,
    "synth": 81,
    "pad": 89,
}
BASS_PROGRAMS = {*range(32, 40), 43, 58}
UNPITCHED_PROGRAMS = range(115, 128)  # from the woodblock to the gunshot

# The lowest and the highest sounding pitch, from each program up to the next that is listed.
_RANGES = {
    0: (21, 108),  # pianos
    4: (28, 103),  # electric pianos
    6: (29, 89),  # harpsichord and clavinet
    8: (60, 108),  # celesta
    9: (72, 108),  # glockenspiel
    10: (60, 96),  # music box
    11: (53, 89),  # vibraphone
    12: (45, 96),  # marimba
    13: (65, 108),  # xylophone
    14: (60, 77),  # tubular bells
    15: (48, 88),  # dulcimer
    16: (36, 96),  # organs
    21: (41, 93),  # accordion
    22: (60, 96),  # harmonica
    23: (41, 93),  # bandoneon
    24: (40, 83),  # acoustic guitars
    26: (40, 86),  # electric guitars
    32: (28, 55),  # basses
    40: (55, 100),  # violin
    41: (48, 88),  # viola
    42: (36, 76),  # cello
    43: (28, 55),  # double bass
    44: (28, 96),  # tremolo and pizzicato strings
    46: (24, 103),  # harp
    47: (36, 57),  # timpani
    48: (28, 96),  # string ensembles
    52: (40, 81),  # voices
    55: (36, 84),  # orchestra hit
    56: (54, 84),  # trumpet
    57: (40, 72),  # trombone
    58: (28, 58),  # tuba
    59: (54, 82),  # muted trumpet
    60: (35, 77),  # horn
    61: (36, 84),  # brass sections
    64: (56, 87),  # soprano saxophone
    65: (49, 80),  # alto saxophone
    66: (44, 75),  # tenor saxophone
    67: (37, 68),  # baritone saxophone
    68: (58, 91),  # oboe
    69: (52, 81),  # cor anglais
    70: (34, 72),  # bassoon
    71: (50, 91),  # clarinet
    72: (74, 108),  # piccolo
    73: (60, 96),  # flute, recorder, pan flute and bottle
    77: (62, 88),  # shakuhachi
    78: (60, 96),  # whistle
    79: (60, 89),  # ocarina
    80: (0, 127),  # synthesizers
    104: (48, 77),  # sitar
    105: (48, 84),  # banjo
    106: (48, 79),  # shamisen
    107: (50, 84),  # koto
    108: (55, 88),  # kalimba
    109: (55, 81),  # bagpipe
    110: (55, 96),  # fiddle
    111: (57, 81),  # shehnai
    112: (72, 96),  # tinkle bell
    113: (60, 84),  # agogo
    114: (48, 88),  # steel drums
    115: (0, 127),  # unpitched
}


def range_of(program: int) -> range:
    """The pitches that a program's instrument can play. They always span over an octave."""
    lowest, highest = _RANGES[max(first for first in _RANGES if first <= program)]
    return range(lowest, highest + 1)


def name_of(program: int) -> str:
    """Its everyday name, if it has one."""
    names = (name for name, number in _EVERYDAY.items() if number == program + 1)
    return next(names, NAMES[program])


def program_of(instrument: str | int) -> int:
    """The MIDI program, from 0, for an instrument's name or its General MIDI number from 1.

    Of a name such as "Pad 2 (warm)" or "Slap bass 1", the brackets or the 1 may be left out.
    """
    word = _letters(str(instrument))
    is_number = re.fullmatch(r"\s*[0-9]{1,3}\s*", str(instrument))
    number = int(instrument) if is_number else _NUMBERS.get(word, 0)
    if not 1 <= number <= 128:
        raise UserError(
            f"There is no instrument {instrument!r}."
            f"{suggestion(str(instrument).lower(), [*_EVERYDAY, *NAMES])} Give a General MIDI "
            'name, such as "alto sax" or "pad 2 (warm)"; its number, from 1 to 128; or one of: '
            f"{', '.join(_EVERYDAY)}."
        )
    return number - 1


def _letters(name: str) -> str:
    return re.sub(r"[\W_]|(?<=sax)ophone", "", name.lower())


_NUMBERS = (
    {
        _letters(spelling): program + 1
        for program, name in reversed([*enumerate(NAMES)])
        for spelling in (name, name.partition("(")[0], name.removesuffix(" 1"))
    }
    | {"clavi": 8, "synthchoir": 55}
    | {_letters(name): number for name, number in _EVERYDAY.items()}
)
