"""Diffusion on piano rolls."""

from pathlib import Path
from typing import Annotated, Any, TypedDict

from impasto.core.options import Denoised, Sampled, Solved, in_few_steps
from impasto.core.plugin import Family, Flag
from impasto.models.music.guide import MusicGuide

_Rescale = Annotated[float, Flag("From 0 to 1; it tames strong guidance.")]
_MODES = "redo", "continue", "accompany", "melody", "add"


class _Steered(TypedDict, total=False):
    chords: Annotated[
        str, Flag('One for each bar: "C [G/B Am7] F"; or with a key, "I V vi IV".', label="Chords")
    ]
    chords_from: Annotated[Path, Flag("A MIDI file whose chords to follow.")]
    texture: Annotated[Path, Flag("A MIDI file whose texture to follow.")]
    melody_track: Annotated[str, Flag("The melody's track, as a number, a name or highest.")]
    bar_lines: Annotated[
        str,
        Flag(
            "For a file whose notes contradict its bar lines: written or moved.",
            choices=("auto", "written", "moved"),
        ),
    ]
    key: Annotated[str, Flag("Keep the notes in a key, such as Eb or Am.", label="Key")]
    scale: Annotated[str, Flag('Or in a scale, such as "D dorian"; chords is each chord\'s own.')]
    style: Annotated[str, Flag("Or in a style, dorian or chinese.")]
    rhythm: Annotated[str, Flag("Notes to begin at each sixteenth, such as 3..1..2.3...1...")]
    soft_rhythm: Annotated[bool, Flag("Take the rhythm as a wish, not a rule.")]
    density: Annotated[
        str,
        Flag("sparse, busy, or a factor such as 0.7; or by part: Piano=sparse.", label="Density"),
    ]
    register: Annotated[
        str,
        Flag("The tune's range, such as G3-E5 or alto; or by part: Piano=C2-C5.", label="Register"),
    ]
    rescale: _Rescale
    track: Annotated[
        list[str], Flag("The parts to write, such as Bass or Bass,Drums.", label="Parts")
    ]
    instrument: Annotated[
        str,
        Flag("A General MIDI name or number; or by part: Bass=cello.", label="Instrument"),
    ]
    wav: Annotated[bool, Flag("Also write the sound.", offered="as a flag")]
    soundfont: Annotated[
        Path, Flag("Write the sound with this SoundFont, not the system's.", offered="as a flag")
    ]


class SampleOptions(Sampled, Solved, _Steered, total=False):
    bars: Annotated[int, Flag("How many bars.", label="Bars", span=(1, 64))]
    form: Annotated[str, Flag('Sections, such as AABA or "Intro:4 Verse Chorus".', label="Form")]
    metre: Annotated[str, Flag("One of the model's time signatures, such as 3/4.", label="Metre")]
    melody: Annotated[Path, Flag("A MIDI file to accompany.", label="Melody, as MIDI")]
    tempo: Annotated[float, Flag("Quarter notes a minute.", label="Tempo", span=(40, 220))]
    loop: Annotated[bool, Flag("Lead from the end back into the beginning.", label="Loop")]
    repeat_noise: Annotated[bool, Flag("Use one noise for all bars, so that they are alike.")]
    repeats: Annotated[int, Flag("Passes per step, where notes are given.", offered="in Python")]


class InpaintOptions(Sampled, Denoised, _Steered, total=False):
    input: Annotated[Path, Flag("The file to work on.", label="MIDI file", offered="in Python")]
    melody: Annotated[Path, Flag("A MIDI file to accompany.", offered="in Python")]
    repeats: Annotated[int, Flag("Passes per step. More blends better.")]
    bars: Annotated[str, Flag("The bars to work on, such as 3-4,7; or how many to continue by.")]
    mode: Annotated[str, Flag("redo, continue, accompany, melody or add.", choices=_MODES)]


class EvalOptions(Solved, total=False):
    rescale: _Rescale


class ImportOptions(TypedDict, total=False):
    heads: Annotated[int, Flag("Attention heads of Polyffusion or FGG, if its params are lost.")]


class MusicFamily(Family):
    title = "music"
    classes = {
        "recipe": {"music": ".recipe:MusicRecipe"},
        "model": {"music": ".model:Music"},
        "roll denoiser": {"mixer": ".mixer:RollMixer", "unet": "impasto.nn.unet:UNet"},
    }
    options = {
        "sample": SampleOptions,
        "inpaint": InpaintOptions,
        "eval": EvalOptions,
        "import": ImportOptions,
    }
    commands = {"sample": ".commands.sample:sample", "inpaint": ".commands.inpaint:inpaint"}
    evaluator = ".evaluator:MusicEvaluator"
    exporters = {"onnx": ".onnx:write"}
    guide = MusicGuide()
    importers = (".published.importer",)
    demo = ".demo"

    def card_samples(self, model: Any, **options: Any) -> Any:
        import torch

        from impasto.core.recipe_monitoring import Sheet

        chords = "C G Am F" if "chords" in model.ensemble.conditions else None
        pieces = model.compose(4, chords=chords, **in_few_steps(model))
        return Sheet(torch.stack([piece.picture() for piece in pieces]), 1)
