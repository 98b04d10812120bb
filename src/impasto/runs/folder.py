"""A run folder."""

import json
import platform
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import torch
from filelock import FileLock, Timeout

import impasto
from impasto.core.errors import UserError
from impasto.core.settings import Tree
from impasto.data.kind import StoredData
from impasto.engine.checkpoints import Checkpoints
from impasto.migrations.run_settings import upgraded_settings
from impasto.planning.config import RunConfig
from impasto.planning.yaml_settings import read_yaml, to_yaml
from impasto.runs.locks import LOCK
from impasto.storage.atomic import Damaged, check_version, read_json, write_text
from impasto.storage.model_folder import STAGES, WEIGHTS, read_provenance
from impasto.storage.outputs import require_free
from impasto.storage.specs import read_spec

VERSION = 1


def is_run(folder: Path) -> bool:
    """Whether it is a run's folder. Another tool's may have a config.yaml, but with other keys."""
    config = folder / "config.yaml"
    # A config.yaml alone is somebody's copy of one.
    if not config.is_file() or not any((folder / name).exists() for name in (LOCK, "data.json")):
        return False
    if Checkpoints(folder).steps():
        return True  # even if its settings are damaged, which is then what the user is told
    try:
        return {"format_version", "recipe", "versions"} <= read_yaml(config).keys()
    except UserError:
        return False


def is_claimed(folder: Path) -> bool:
    """Whether it is a run, or will be one after the first stage that it holds."""
    return is_run(folder) or (folder / STAGES).is_file()


def has_progress(folder: Path) -> bool:
    """Whether there is anything to lose by starting this run afresh."""
    saved = (read_provenance(folder / name) for name in ("model", "best"))
    return any(Checkpoints(folder).steps()) or any(found and found["step"] for found in saved)


def clear_unstarted(folder: Path) -> None:
    """Delete what an earlier start of a run wrote before its first step, and only that."""
    if not is_run(folder):
        return
    for pattern in (
        "metrics.jsonl",
        "warnings.json",
        f"model/{WEIGHTS}",
        f"previews/*-{'[0-9]' * 8}.png",
    ):
        for path in folder.glob(pattern):
            path.unlink()
    Checkpoints(folder).path(0).unlink(missing_ok=True)


def locked(folder: Path) -> AbstractContextManager[object]:
    """Lock a folder. The system frees the lock when its process dies, so a crash leaves none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / LOCK).acquire(timeout=0.25)  # `is_held` takes it for a moment
    except Timeout:
        raise UserError(
            f"Another command is training in {folder}. Stop it first, or choose another --out."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error


class Claim(ExitStack):
    """The lock on a run folder, held from `take` until the end of a `with` block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._is_taken = folder, False

    def take_if_ours(self) -> None:
        """Lock a folder that holds a run already. A new one is not made until all is checked."""
        if is_claimed(self._folder):
            self.enter_context(locked(self._folder))
            self._is_taken = True

    def take(self) -> None:
        """Make and lock a new run's folder, which must still be empty."""
        if not self._is_taken:
            self.enter_context(locked(self._folder))
            require_free(self._folder, "Another command has just begun there.")
            self._is_taken = True


def write_config(folder: Path, config: RunConfig, steps: int | None) -> None:
    """Write config.yaml. Beside minutes or epochs, `train.steps` records what they came to."""
    if steps is not None and steps < Checkpoints(folder).newest_step():
        return  # a length that is already past trains nothing, so it changes nothing
    versions = {
        "impasto": impasto.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }
    tree = config.tree()
    tree["train"]["steps"] = steps
    header = {"format_version": VERSION, "versions": versions, "recipe": config.recipe}
    write_text(folder / "config.yaml", to_yaml(header | tree))


def read_config(folder: Path) -> tuple[str, Tree]:
    """The recipe's name and the settings, not yet validated: nothing is imported."""
    path = folder / "config.yaml"
    tree = read_yaml(path)
    check_version(path, tree.pop("format_version", None), VERSION)
    tree.pop("versions", None)
    recipe, train = tree.pop("recipe", None), tree.get("train")
    if not isinstance(recipe, str) or not isinstance(train, dict):
        raise Damaged(f"{path} has lost its recipe or its train section. Restore it from a copy.")
    if train.get("minutes") is not None or train.get("epochs") is not None:
        train["steps"] = None
    return recipe, upgraded_settings(tree)


def write_data_record(folder: Path, record: Tree) -> None:
    write_text(folder / "data.json", json.dumps({"format_version": VERSION, **record}))


def write_sizing_record(folder: Path, record: Tree | None) -> None:
    """Write sizing.json, for people to read. A resume needs only the settings that came of it."""
    if record is None:
        (folder / "sizing.json").unlink(missing_ok=True)
    else:
        text = json.dumps({"format_version": VERSION, **record}, indent=2)
        write_text(folder / "sizing.json", text)


def read_data_record(folder: Path) -> Tree:
    record = read_json(folder / "data.json")
    check_version(folder / "data.json", record.pop("format_version", None), VERSION)
    return record


def read_stored_data(folder: Path) -> StoredData:
    record, (_, settings) = read_data_record(folder), read_config(folder)
    try:
        spec, roots = read_spec(record["spec"]), tuple(map(str, record["roots"]))
        return StoredData(folder, spec, int(record["items"]), roots, record, settings)
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged.file(folder / "data.json") from error
