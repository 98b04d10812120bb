"""Builds HTML, with all text escaped."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

from PIL import Image

from impasto.core.notices import printable

_LARGEST_BYTES = 150_000
_LARGEST_SIDE = 1400


class Html(str):
    """Finished markup, which only `tag` makes. Any other string is text, and is escaped."""

    def __html__(self) -> str:
        """Tell a Jinja template, too, that this is markup."""
        return self


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Build an element. `class_` is class, and `data_x` data-x. A child may be a list, or None."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    if name in ("img", "input", "meta"):
        return Html(f"<{name}{written}>")
    return Html(f"<{name}{written}>{joined(children)}</{name}>")


def joined(children: Iterable[object]) -> Html:
    def part(child: object) -> str:
        if isinstance(child, list | tuple):
            return joined(child)
        return child if isinstance(child, Html) else escape(printable(str(child)))

    return Html("".join(part(child) for child in children if child is not None))


def picture(path: Path, description: str) -> Html | None:
    """A PNG file, held in the page; a large one as a smaller JPEG. None if it is unreadable."""
    try:
        content = path.read_bytes()
        kind = "png"
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            if len(content) > _LARGEST_BYTES:
                image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
                kind = "jpeg"
                file = io.BytesIO()
                image.convert("RGB").save(file, kind, quality=88)
                content = file.getvalue()
    except (OSError, Image.DecompressionBombError):
        return None
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return tag("img", src=source, alt=description)
