"""Sizes and counts far beyond real use are refused at once, with the limit."""

import pytest
import torch

from impasto import DataSpec, UserError
from impasto.core import catalog
from impasto.core.settings import validate

SIZES = ("width", "widths", "blocks", "layers", "halvings", "scales", "patch", "heads", "kernel")


def test_every_size_of_every_built_in_network_is_bounded():
    kinds = {
        kind: names for kind, names in catalog.table().items() if kind not in ("recipe", "spec")
    }
    classes = (catalog.find(kind, name) for kind, names in kinds.items() for name in names)
    schemas = (getattr(cls, "Config", cls) for cls in classes)
    fields = [
        (schema, key)
        for schema in schemas
        for key in getattr(schema, "model_fields", ())
        if key.endswith(SIZES) and not isinstance(schema.model_fields[key].default, str)
    ]
    assert len(fields) > 50
    for schema, key in fields:
        with pytest.raises(UserError, match=r"less than or equal to \d+|3, 5 or 7"):
            validate(schema, {key: [100_001] * 2 if key == "widths" else 100_001})


def test_counts_in_sampling_are_bounded():
    from impasto.models.diffusion.model import Diffusion
    from impasto.models.gan.model import Gan
    from impasto.models.music.request import Sampling

    spec, images = DataSpec(channels=3, height=8, width=8), torch.zeros(1, 3, 8, 8)
    diffusion = Diffusion(validate(Diffusion.Config, {"network": {"width": 8}}), spec)
    with pytest.raises(UserError, match=r"steps=1,000,000,000 .* at most 100,000"):
        diffusion.sample(1, steps=10**9)
    with pytest.raises(UserError, match=r"repeats=.* at most 1,000"):
        diffusion.inpaint(images, images[0, 0], repeats=10**9)
    with pytest.raises(UserError, match=r"frames=.* at most 10,000"):
        Gan(Gan.Config(), spec).walk(10**8)
    for key, limit in {"steps": 100_000, "repeats": 1000}.items():
        with pytest.raises(UserError, match=f"less than or equal to {limit}"):
            validate(Sampling, {key: 10**9})
