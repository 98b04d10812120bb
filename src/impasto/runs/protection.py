"""Keeping other commands' output out of run folders."""

from pathlib import Path

from impasto.core.errors import UserError
from impasto.runs.folder import is_claimed


def run_around(path: Path) -> Path | None:
    """The nearest run folder that is `path` or holds it. Links are followed."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents) if is_claimed(folder)), None)


def require_outside_runs(out: Path) -> None:
    """Refuse to write into a run, whose files only training may change."""
    if (run := run_around(out)) is not None:
        raise UserError(
            f"Writing to {out} would replace or add to the files of the run {run}. "
            "Choose an --out outside of it."
        )
