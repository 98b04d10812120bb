"""A run's config.yaml, from before some of today's settings were stored in it."""

from typing import Any


def upgraded_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Add each missing setting whose default would now change the run, as the run had it.

    A setting that had no effect, and would now be refused, goes back to its default.
    """
    settings = dict(stored)
    if isinstance(preview := settings.get("preview"), dict):
        settings["preview"] = {"keep": None} | preview
    if isinstance(data := settings.get("data"), dict) and {"metre", "pitches"} <= data.keys():
        settings["data"] = {"parts": "none"} | data
    is_pix2pix = {"detail_gain", "head_start"} <= settings.keys()
    weights = settings.get("weights")
    if is_pix2pix and settings.get("critic") is not None and isinstance(weights, dict):
        settings["weights"] = weights | {"discriminator": 0.5}
    return settings
