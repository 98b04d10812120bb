"""Reading a file up to a size limit. All limits are in docs/limits.md."""

import io
import os
from contextlib import suppress

from impasto.data.sources import Source


class TooLarge(Exception):
    """A file is over its size limit. The message is the reason, in a few words."""


def read_at_most(source: Source, name: str, limit: int) -> bytes:
    """Read a file, or raise `TooLarge`. Pipes and archives may hold more than they claim."""
    content, size = io.BytesIO(), 0
    with source.open(name) as file:
        with suppress(OSError):  # a member of an archive has no descriptor
            size = os.fstat(file.fileno()).st_size
        while size <= limit and (piece := file.read(2**12)):  # which LZMA can unpack to megabytes
            content.write(piece)
            size = content.tell()
    if size > limit:
        raise TooLarge(f"it is larger than {limit >> 20} MiB")
    return content.getvalue()
