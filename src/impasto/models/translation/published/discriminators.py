"""The discriminators that come with an imported translator."""

from collections.abc import Mapping
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.condition import ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import validate
from impasto.interop.importing.checkpoint import Converted
from impasto.interop.importing.state_dicts import KeyMap
from impasto.nn.blocks import Shape

# Large enough for any depth. No discriminator that comes with a translator depends on its size.
_ANY_SIDE = 2**16

Stored = Mapping[str, Any]
"""A discriminator's type and settings, as imported.json holds them."""


def add_discriminator(
    converted: Converted, name: str, key_map: KeyMap, settings: Stored, condition_channels: int = 0
) -> None:
    """Carry the recipe's discriminator `name`, which ends in the letter of its domain."""
    shape = converted.spec.shape_of(name[-1])[0], _ANY_SIDE, _ANY_SIDE
    network = _on_meta_device(settings, shape, condition_channels)
    converted.add_helper(f"discriminators.{name}", network, key_map)
    converted.settings["global_discriminator" if "global" in name else "discriminator"] = settings


def _on_meta_device(settings: Stored, shape: Shape, condition_channels: int = 0) -> torch.nn.Module:
    """Build a discriminator on the meta device. It may see a condition beside the picture."""
    cls = catalog.find("translation discriminator", settings["type"], trust_code=False)
    config = validate(cls.Config, {key: value for key, value in settings.items() if key != "type"})
    with torch.device("meta"):
        return cls(config, shape=shape, condition=ConditionSpec(grid=condition_channels))


def fits(settings: Stored, shape: Shape) -> bool:
    """Whether a discriminator with these settings can take pictures of this shape."""
    try:
        _on_meta_device(settings, shape)
    except UserError:
        return False
    return True
