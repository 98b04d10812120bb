"""What users are told about a family's models: in the terminal, on the web page and on a card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar


class Guide:
    """The defaults suit any model that samples pictures. Nothing here imports PyTorch."""

    use: ClassVar[str] = "sample"
    """The command that a model is mainly for. The web page and the model card show it."""
    usage: ClassVar[tuple[str, str]] = ("sample {} --out samples", "model.sample(4)")
    """That command as it is typed, with {} for the model; and as a line of Python."""
    train_usage: ClassVar[str] = "FOLDER --out RUN"
    """What follows `impasto train RECIPE`."""
    other_use: ClassVar[str | None] = None
    """Advice for a command that its models do not have."""
    preview: ClassVar[str | None] = None
    """The preview that the model card shows, if a model cannot sample."""
    export_advice: ClassVar[Mapping[str, str]] = {}
    """For a format of this family: what to tell someone whose model cannot be exported in it."""
    folds: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For a heading of the web page's forms, the options that are folded away under it."""
    takes_songs: ClassVar[bool] = False
    """Whether an option's file is a MIDI file, which the page takes with its annotations."""

    def form(self, command: str, model: Any) -> dict[str, Any]:
        """The options that the web page shows first, with their values. It folds the rest away."""
        if command == "sample":
            values: dict[str, Any] = {"n": 12, "seed": 0}
        elif command == "inpaint":
            values = {"input": None, "seed": 0}
        else:
            values = {"seed": "", "loop": True}
        if condition := model.asks_for():
            values[condition] = ""
        if command == "sample":
            if condition == "prompt":
                values["prompt"] = "".join(model.prompts.texts(None)[:1])
            conditioner: Any = getattr(model.config, "conditioner", None)
            if getattr(conditioner, "dropout", 0):
                values["guidance"] = conditioner.guidance
        return values

    def offers(self, command: str, option: str, model: Any) -> bool:
        """Whether the web page shows an option, which the family declares, for this model."""
        return True

    def notes_in(self, song: Path) -> tuple[float, list[tuple[float, int]]] | None:
        """For the page's player: a song's length, and each note's start and key. Times are seconds.

        None if the file is no song that the family can read.
        """
        return None

    def next_steps(self, model: str, summary: Mapping[str, Any]) -> list[str]:
        """What to suggest after training. `model` is quoted for a shell; `summary` is `info`'s."""
        command = self.usage[0].format(model)
        if summary["text"] and summary["text"]["encoder"]:
            command += ' --prompt "YOUR TEXT"'
        return [f"Next: impasto {command}"]

    def describe(self, folder: Path) -> dict[str, Any]:
        """What `info` says of a model folder beyond its config.json. No user's code may run."""
        return {}

    def hub_task(self, spec: Any) -> str | None:
        """The model card's `pipeline_tag`."""
        if spec.classes or spec.kind != "images" or self.use != "sample":
            return None
        return "text-to-image" if spec.text else "unconditional-image-generation"
