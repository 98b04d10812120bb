"""The kind of data that has single images, with classes or captions."""

from typing import Annotated, TypedDict

from impasto.core.plugin import Flag, Plugin


class CheckOptions(TypedDict, total=False):
    column: Annotated[str, Flag("The metadata's column of captions.")]
    include: Annotated[str, Flag("Only these pictures: a folder, a shard's field or a pattern.")]
    masks: Annotated[str, Flag("skip or keep the files that are named as masks.")]
    splits: Annotated[str, Flag("true or false: whether train, val and test in names are splits.")]
    caption_lines: Annotated[str, Flag("separate or joined: the lines of a caption file.")]


class ImageData(Plugin):
    title = "images"
    classes = {"data": {"images": ".kind:Images", "buckets": ".buckets:Buckets"}}
    options = {"check": CheckOptions}
