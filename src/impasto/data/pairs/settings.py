"""The `data` section of the settings, for two domains."""

from typing import Literal

from impasto.data.pixels.settings import DataSettings


class DomainSettings(DataSettings):
    """For recipes that translate. `channels` are those of A, after any `reverse`."""

    channels_b: Literal["auto", 1, 3, 4] = "auto"
    """As channels, which are those of A, for B."""
    layout: Literal["auto", "side_by_side", "matched", "unpaired"] = "auto"
    """A and B as the halves of each file; as files of one name; or as two unrelated sets."""
    reverse: bool = False
    """Swap A and B."""
