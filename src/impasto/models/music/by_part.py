"""Wishes that are typed for all parts or for some: "busy", or "Melody=C4-E5,Piano=low"."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from impasto.core.errors import UserError
from impasto.data.midi.chords import NOTE, pitch_class, plain_signs
from impasto.models.music.ensemble import Ensemble

T = TypeVar("T")

_DENSITIES = {"sparse": 0.6, "usual": 1.0, "busy": 1.5}
_LEAST_DENSITY, _MOST_DENSITY = 0.25, 3
_VOICES = {
    "soprano": "C4-A5",
    "mezzo": "A3-F5",
    "alto": "F3-D5",
    "tenor": "C3-A4",
    "baritone": "A2-F4",
    "bass": "E2-E4",
}
_PITCH = rf"{NOTE}\d|\d{{1,3}}"


def by_part(
    ensemble: Ensemble, text: object, read: Callable[[str], T], unnamed: Sequence[int]
) -> tuple[dict[int, T], dict[int, T]]:
    """The value that names no part, for each of the parts `unnamed`; and those that name theirs."""
    for_all, singled_out = {}, {}
    for choice in [] if text is None else str(text).split(","):
        name, _, value = choice.rpartition("=")
        if name:
            singled_out[ensemble.number(name)] = read(value.strip())
        else:
            for_all = dict.fromkeys(unnamed, read(value.strip()))
    return for_all, singled_out


def densities(ensemble: Ensemble, text: object) -> dict[int, float]:
    """The notes a quarter that `--density` asks of each part."""
    for_all, singled_out = by_part(ensemble, text, _density, range(len(ensemble.parts)))
    factors = for_all | singled_out
    if factors and not any(part.density for part in ensemble.parts):
        raise UserError(
            "This model has not learned how busy its parts are, so it takes no --density. Leave "
            "it out, or train a new model with parts."
        )
    return {number: own * ensemble.parts[number].density for number, own in factors.items()}


def _density(word: str) -> float:
    factor = float(word) if re.fullmatch(r"\d*\.?\d+", word) else _DENSITIES.get(word.lower(), 0)
    if not _LEAST_DENSITY <= factor <= _MOST_DENSITY:
        raise UserError(
            f"{word!r} is no density. Give sparse, busy, or {_LEAST_DENSITY} to {_MOST_DENSITY} "
            'times as many notes as usual; or by part, as in "Melody=0.7,Piano=busy".'
        )
    return factor


def registers(ensemble: Ensemble, text: object) -> dict[int, range]:
    """The pitches that `--register` leaves to each part. One that names no part is the lead's."""
    for_lead, singled_out = by_part(ensemble, text, _register, [ensemble.lead])
    found = {}
    for number, wanted in (for_lead | singled_out).items():
        pitches, name = ensemble.pitches, ensemble.parts[number].name
        if number not in ensemble.pitched:
            raise UserError(f"{name} has no register. Name a pitched part.")
        found[number] = range(max(wanted.start, pitches.start), min(wanted.stop, pitches.stop))
        if len(found[number]) < 12:
            raise UserError(
                f"The register of {name} must hold an octave of this model's pitches, "
                f"{pitches[0]} to {pitches[-1]}, where middle C is C4 and 60. Give a wider one."
            )
    return found


def _register(word: str) -> range:
    text = _VOICES.get(word.lower(), plain_signs(word))
    match = re.fullmatch(rf"({_PITCH})\s*(?:-|\.\.|to)\s*({_PITCH})", text)
    if not match:
        raise UserError(
            f"{word!r} is no register. Give the lowest and the highest note, as in G3-E5 or 55-76, "
            f'or one of {", ".join(_VOICES)}; or by part, as in "Melody=alto,Piano=C2-C5".'
        )
    low, high = map(_pitch, match.groups())
    return range(low, high + 1)


def _pitch(name: str) -> int:
    if name.isdigit():
        return int(name)
    natural = 12 * (int(name[-1]) + 1) + pitch_class(name[0])
    return natural + name.count("#") - name.count("b")
