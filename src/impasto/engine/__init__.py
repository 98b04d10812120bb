"""The one training loop. It knows recipes only through `impasto.core`."""
