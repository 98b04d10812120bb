"""The command line. It parses, calls the public function of the same name, and prints."""

from typing import Any

from impasto.cli.main import main

__all__ = ["main"]


def __getattr__(name: str) -> Any:
    """`app` is imported on first use, so that `main` is running while the slow imports are."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from impasto.cli.app import app

    globals()["app"] = app  # the import has just bound this name to the module
    return app
