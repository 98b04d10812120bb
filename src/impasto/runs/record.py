"""A run's record of its settings, which holds only those that have trained it or are about to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError
from impasto.core.notices import quoted
from impasto.core.settings import lookup
from impasto.engine.checkpoints import Checkpoints
from impasto.planning.changes import Change, in_lines, shaping_the_model
from impasto.planning.stages import Stages
from impasto.runs import folder
from impasto.storage.atomic import Damaged, check_version, read_json, write_json, write_text

VERSION = 1
_CHANGES = "changes.json"


def settings_in(run: Path) -> list[Any]:
    """Read all that a run stores which could name a class. Nothing is imported."""
    found: list[Any] = []
    if stages := Stages.read(run):
        found += [stages.recipe, stages.overrides]
    if folder.is_run(run):
        found += folder.read_config(run)
    if (run / "data.json").exists():
        found.append(lookup(folder.read_data_record(run), "spec.tokenizer"))
    return found


def refuse_changes_to_a_finished_run(run: Path, changes: Sequence[Change]) -> None:
    if refused := shaping_the_model(changes):
        longer = 2 * Checkpoints(run).newest_step()
        raise UserError(
            f"{run} is finished, so these settings would train nothing:{in_lines(refused)}\n"
            "To train with them, choose a new --out; or extend the run with them, by adding "
            f"train.steps={longer} to: impasto resume {quoted(run)} KEY=VALUE"
        )


def read_changes(run: Path) -> list[dict[str, Any]]:
    """List the settings that changed in mid-run, each with its `step`, `key`, `old` and `new`.

    `step` is the last one that was trained with the old value.
    """
    if not (path := run / _CHANGES).exists():
        return []
    content = read_json(path)
    check_version(path, content.get("format_version"), VERSION)
    try:
        return [{key: row[key] for key in ("step", *Change._fields)} for row in content["changes"]]
    except (KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged. Restore it from a copy, or delete it.") from error


def add_changes(run: Path, changes: Sequence[Change]) -> None:
    """Record that the steps after the newest checkpoint are trained with other settings."""
    step = Checkpoints(run).newest_step()
    if step and (rows := [{"step": step, **c._asdict()} for c in shaping_the_model(changes)]):
        content = {"format_version": VERSION, "changes": [*read_changes(run), *rows]}
        write_json(run / _CHANGES, content)


@contextmanager
def undone_if_untrained(run: Path) -> Iterator[None]:
    """Put the record back as it was, if the code inside fails before it saves a further step."""
    step, paths = Checkpoints(run).newest_step(), (run / "config.yaml", run / _CHANGES)
    before = {path: path.read_text(encoding="utf-8") for path in paths if path.exists()}
    try:
        yield
    except BaseException:
        if step and Checkpoints(run).newest_step() <= step:
            with suppress(OSError, UserError):  # the first failure is the one to report
                for path in paths:
                    if path in before:
                        write_text(path, before[path])
                    else:
                        path.unlink(missing_ok=True)
        raise
