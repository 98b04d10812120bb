"""The command line. It parses, calls the public function of the same name, and prints."""

from impasto.cli.main import main

__all__ = ["main"]
