"""The `data` section of the settings, for single images."""

from impasto.data.layout_settings import LayoutSettings
from impasto.data.pixels.settings import DataSettings


class ImageSettings(LayoutSettings, DataSettings):
    """How the files are decoded, and which of them are read as what."""
