"""Reading a file up to a size limit. All limits are in docs/limits.md."""

from impasto.data.sources import Source


class TooLarge(Exception):
    """A file is over its size limit. The message is the reason, in a few words."""


def read_at_most(source: Source, name: str, limit: int) -> bytes:
    """Read a file, or raise `TooLarge`. Pipes and archives may hold more than they claim."""
    pieces, size = [], 0
    with source.open(name) as file:
        while piece := file.read(2**12):  # which LZMA can unpack to megabytes
            if (size := size + len(piece)) > limit:
                raise TooLarge(f"it is larger than {limit >> 20} MiB")
            pieces.append(piece)
    return b"".join(pieces)
