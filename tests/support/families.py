"""Which families are in the catalogue, so that tests of a removed one can skip."""

from impasto.core.catalog import families

# What tests and messages call each of our families, besides the name of its folder.
FAMILY_NAMES = {
    "diffusion": ["diffusers", "distill"],
    "lora": [],
    "gan": ["biggan_deep", "efficient_t2i", "walk"],
    "tokenizers": ["dvae", "vqvae", "vqgan", "autoencoder", "tokenizer"],
    "prior": ["combine"],
    "music": ["fgg", "polyffusion"],
    "translation": [
        "pix2pix",
        "palette",
        "cyclegan",
        "cut",
        "ugatit",
        "munit",
        "translate",
        "GcGan",
    ],
}


_PRESENT = {type(family).__module__.rpartition(".")[2] for family in families()}


# Each name of a family that has been taken out of the catalogue, with that family.
REMOVED = {
    name: family
    for family, names in FAMILY_NAMES.items()
    if family not in _PRESENT
    for name in (family, *names)
}
