"""Converts a run's stored index of its decoded images, in any earlier form, to today's."""

from typing import Any

from impasto.core.errors import UserError

VERSION = 4


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The index with all of today's keys, and without its version.

    Its cached pixels stay in use. If they are gone, today's decoder reads the same files.
    """
    form = dict(stored["format"])
    version = form.pop("version", 1)
    if version > VERSION:
        raise UserError("A newer impasto has decoded this run's images. Upgrade impasto.")
    return {"fingerprint": "", "window": 0, "notes": [], "sizes": []} | stored | {"format": form}


def repaired_name(key: str) -> str:
    """The true name of a member of a zip file, which the first release read as code page 437."""
    try:
        return key.encode("cp437").decode()
    except UnicodeError:
        return key
