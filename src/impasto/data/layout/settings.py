"""The settings that decide what the names of a dataset's files leave open."""

from typing import Literal

from impasto.core.settings import Settings

MaskMode = Literal["auto", "skip", "keep"]
SplitMode = Literal["auto"] | bool
CaptionLines = Literal["auto", "separate", "joined"]


class LayoutSettings(Settings):
    include: str | None = None
    """Only these pictures: a folder's name, a field of the shards, or a pattern such as *_a.png."""
    masks: MaskMode = "auto"
    """Files and folders that are named as masks or labels of other pictures. auto leaves them out,
    and refuses data in which it cannot tell."""
    splits: SplitMode = "auto"
    """Whether names such as train, cats_val and test are splits. auto refuses data in which it
    cannot tell."""
    caption_lines: CaptionLines = "auto"
    """Whether a caption file of several lines has a caption on each, or one in all. auto reads
    one on each, and refuses files that look like running text."""


AUTOMATIC = LayoutSettings.model_construct()
LAYOUT_KEYS = set(LayoutSettings.model_fields)
