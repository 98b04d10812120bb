"""What users are told about models of music."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from impasto.core.guide import Guide


class MusicGuide(Guide):
    folds: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "Key, tempo and sound": (
            *("key", "tempo", "metre", "density", "register", "track", "instrument", "loop"),
        ),
    }
    takes_songs = True

    def form(self, command: str, model: Any) -> dict[str, Any]:
        always = {"n": 1, "seed": 0, "wav": True}
        if command == "inpaint":
            return {"input": None, "mode": "redo", "track": "", "bars": "", **always}
        usual: dict[str, Any] = {}
        if "chords" in model.ensemble.conditions:
            usual["chords"] = "C G/B Am7 F"
        if model.ensemble.takes_melody:
            usual["melody"] = None
        return {**usual, "form": "", "bars": None, **always}

    def notes_in(self, song: Path) -> tuple[float, list[tuple[float, int]]] | None:
        from impasto.data.midi.scores import Unusable, length_and_onsets

        try:
            return length_and_onsets(song.read_bytes())
        except Unusable:
            return None

    def next_steps(self, model: str, summary: Mapping[str, Any]) -> list[str]:
        chords = ' --chords "C G Am F"' if "chords" in summary["roll"]["given"] else ""
        return [f"Next: impasto sample {model} --out samples{chords} --wav"]
