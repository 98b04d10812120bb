"""What someone may want of their data, in their own terms, and the recipe for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from impasto.core import catalog
from impasto.web.datasets import Dataset


@dataclass(frozen=True)
class Goal:
    title: str
    description: str
    recipe: str
    settings: Mapping[str, str] = field(default_factory=dict)
    reads_pictures: bool = True
    reads_captions: bool | None = None
    """True if it needs them. False if its recipe would use them unasked. None if it has no use."""
    recipe_for_pairs: str | None = None
    """For a goal that needs two sets of pictures: the recipe if they come in pairs."""
    grows: bool = False
    """Whether a run of its recipe can be the start of a larger one."""


GOALS = {
    "pictures": Goal(
        "New pictures", "More of the same kind.", "gan", reads_captions=False, grows=True
    ),
    "words": Goal(
        "Pictures from words",
        "Draws what you type.",
        "gan",
        {"condition": "text"},
        reads_captions=True,
    ),
    "denoise": Goal("Denoise", "Needs no clean pictures.", "denoise"),
    "enlarge": Goal("Enlarge", "Four times the size.", "pix2pix", {"data.input": "shrunk4"}),
    "look": Goal("Change the look", "Like a second set.", "cut", recipe_for_pairs="pix2pix"),
    "music": Goal("Music", "New pieces and parts, as MIDI.", "music", reads_pictures=False),
}


def goals_for(dataset: Dataset) -> dict[str, Goal]:
    """The goals for this kind of data, whose recipes are installed."""
    return {
        key: goal
        for key, goal in GOALS.items()
        if goal.reads_pictures == dataset.holds_pictures and goal.recipe in catalog.names("recipe")
    }


def grows(recipe: str) -> bool:
    return any(goal.grows and goal.recipe == recipe for goal in GOALS.values())
