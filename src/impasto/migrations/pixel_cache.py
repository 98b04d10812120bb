"""Converts a run's stored index of its decoded images, in any earlier form, to today's."""

from typing import Any


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The index with all of today's keys.

    Its cached pixels stay in use. If they are gone, today's decoder reads the same files.
    """
    defaults = {"fingerprint": "", "window": 0, "notes": [], "sizes": []}
    defaults |= {"frames": [], "shapes": [], "file": None}
    return defaults | stored | {"format": {"version": 1} | stored["format"]}


def repaired_name(key: str) -> str:
    """The true name of a member of a zip file, which the first release read as code page 437."""
    try:
        return key.encode("cp437").decode()
    except UnicodeError:
        return key
