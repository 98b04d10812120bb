"""The instruments of General MIDI: their names, and the pitches that they can play."""

import re

from impasto.core.errors import UserError, suggestion

INSTRUMENTS = {
    "piano": 1,
    "electric piano": 5,
    "harpsichord": 7,
    "celesta": 9,
    "glockenspiel": 10,
    "music box": 11,
    "vibraphone": 12,
    "marimba": 13,
    "organ": 20,
    "accordion": 22,
    "harmonica": 23,
    "guitar": 25,
    "steel guitar": 26,
    "electric guitar": 28,
    "overdriven guitar": 30,
    "distortion guitar": 31,
    "bass": 33,
    "electric bass": 34,
    "bass guitar": 34,
    "picked bass": 35,
    "fretless bass": 36,
    "synth bass": 39,
    "violin": 41,
    "viola": 42,
    "cello": 43,
    "double bass": 44,
    "contrabass": 44,
    "harp": 47,
    "strings": 49,
    "choir": 53,
    "trumpet": 57,
    "trombone": 58,
    "tuba": 59,
    "horn": 61,
    "saxophone": 66,
    "oboe": 69,
    "bassoon": 71,
    "clarinet": 72,
    "piccolo": 73,
    "flute": 74,
    "recorder": 75,
    "synth": 81,
    "pad": 89,
    "sitar": 105,
    "banjo": 106,
}
"""Their numbers count from 1, as General MIDI does. A program counts from 0."""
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
    names = (name for name, number in INSTRUMENTS.items() if number == program + 1)
    return next(names, f"program {program + 1}")


def program_of(instrument: str | int) -> int:
    """The MIDI program, from 0, for an instrument's name or its General MIDI number from 1."""
    name = " ".join(re.split(r"[\s_-]+", str(instrument).strip().lower()))
    number = int(name) if re.fullmatch(r"[0-9]{1,3}", name) else INSTRUMENTS.get(name, 0)
    if not 1 <= number <= 128:
        raise UserError(
            f"There is no instrument {instrument!r}.{suggestion(name, INSTRUMENTS)} Give a General "
            f"MIDI number from 1 to 128, or one of: {', '.join(INSTRUMENTS)}."
        )
    return number - 1
