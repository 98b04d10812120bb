"""The settings that decide what the names of a dataset's files leave open."""

from typing import Literal

from impasto.core.settings import Settings


class LayoutSettings(Settings):
    include: str | None = None
    """Only these pictures: a folder's name, a field of the shards, or a pattern such as *_a.png."""
    masks: Literal["auto", "skip", "keep"] = "auto"
    """Files and folders that are named as masks or labels of other pictures. auto leaves them out,
    and refuses data in which it cannot tell."""
    splits: Literal["auto"] | bool = "auto"
    """Whether names such as train, cats_val and test are splits. auto refuses data in which it
    cannot tell."""
    caption_lines: Literal["auto", "separate", "joined"] = "auto"
    """Whether a caption file of several lines has a caption on each, or one in all. auto refuses
    data in which it cannot tell."""


LAYOUT_KEYS = set(LayoutSettings.model_fields)
