"""The discriminators that come with an imported translator."""

import torch

from impasto.core import catalog
from impasto.core.condition import ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Tree, validate


def outline_discriminator(
    settings: Tree, shape: tuple[int, int, int], given: int = 0
) -> torch.nn.Module:
    """A translation recipe's, with shapes but no numbers. `given` channels join the picture."""
    cls = catalog.find("translation discriminator", settings["type"], trust_code=False)
    config = validate(cls.Config, {key: value for key, value in settings.items() if key != "type"})
    with torch.device("meta"):
        return cls(config, shape=shape, condition=ConditionSpec(grid=given))


def fits(settings: Tree, shape: tuple[int, int, int]) -> bool:
    """Whether a discriminator with these settings can take pictures of this shape."""
    try:
        outline_discriminator(settings, shape)
    except UserError:
        return False
    return True
