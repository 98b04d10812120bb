"""Where the checkout, the development data and the examples are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


SHARED = ROOT.parent / "shared"


VAE = f"{ROOT / 'examples' / 'vae.py'}:VaeRecipe"


GCGAN = f"{ROOT / 'examples' / 'gcgan.py'}:GcGan"


PIXELS = f"{ROOT / 'tests' / 'support' / 'toys.py'}:Pixels"
