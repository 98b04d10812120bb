"""The kind of data that has single images, with classes or captions."""

from typing import Annotated, TypedDict

from impasto.core.plugin import Flag, Plugin


class CheckOptions(TypedDict, total=False):
    column: Annotated[str, Flag("The metadata's column of captions.")]


class ImageData(Plugin):
    title = "images"
    classes = {"data": {"images": ".kind:Images", "buckets": ".buckets:Buckets"}}
    options = {"check": CheckOptions}
