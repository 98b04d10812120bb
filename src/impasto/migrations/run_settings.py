"""A run's config.yaml, from before some of today's settings were stored in it."""

from typing import Any


def upgraded_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Add each missing setting whose default would now change the run, as the run had it."""
    settings = dict(stored)
    if isinstance(preview := settings.get("preview"), dict):
        settings["preview"] = {"keep": None} | preview
    if isinstance(data := settings.get("data"), dict) and {"metre", "pitches"} <= data.keys():
        settings["data"] = {"parts": "none"} | data
    return settings
