"""Train generative models on your own data.

    run = impasto.train("diffusion", "photos/", out="runs/photos", settings={"train.minutes": 10})
    images = impasto.load("runs/photos").sample(16, label="tulips", seed=0)

The names in `__init__.pyi` are the public interface; everything else may change.
"""

import lazy_loader

__version__ = "0.1.0"

# Each name is imported on its first use, so that `impasto --help` does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
