"""Model folders: config.json and model.safetensors, which together rebuild a model."""

import hashlib
import os
import textwrap
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from impasto.core import catalog
from impasto.core.errors import UserError, first_line, suggestion
from impasto.core.model import Model
from impasto.core.notices import quoted
from impasto.core.seeds import forked
from impasto.core.settings import validate
from impasto.core.specs import DataSpec
from impasto.storage import atomic, model_code, model_limits
from impasto.storage.atomic import Damaged
from impasto.storage.model_hub import fetch_model, hub_name
from impasto.storage.model_paths import inside, with_paths
from impasto.storage.outputs import PathLike
from impasto.storage.specs import read_spec

VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
STAGES = "stages.json"
"""In the folder of a run that trains its own tokenizer first."""
CONFIG_HASH = "config_sha256"
"""A key in the header of exported weights. A run has none: its files are replaced one by one."""


def save_model(
    model: nn.Module, folder: Path, *, step: int, score: float | None = None, **about_score: str
) -> None:
    """Write or update a folder. A module that is no `Model` gets its weights alone.

    All that changes from save to save is inside the weights file, so one rename updates the
    folder, and a reader never finds half of it.
    """
    if isinstance(model, Model):
        description = describe(model)
        model_code.store(description, folder)
        atomic.write_json(folder / CONFIG, description)
    header = {"step": step, "score": score, **about_score}
    atomic.write_tensors(folder / WEIGHTS, model.state_dict(), header)


def describe(model: Model) -> dict[str, Any]:
    """What config.json holds."""
    return {
        "format_version": VERSION,
        "type": catalog.name_of("model", type(model)),
        "config": model.config.model_dump(mode="json"),
        "data": model.spec.model_dump(mode="json"),
    }


def config_hash(config: Path) -> str:
    """The SHA-256 of config.json, whichever line ends Git has given it."""
    return hashlib.sha256(config.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def find_model(name: PathLike) -> Path:
    """The model folder that `name` means: itself, `model/` in a run folder, or one on the hub."""
    path = Path(name).expanduser()
    remote = None if os.path.lexists(path) else hub_name(os.fspath(name).replace(os.sep, "/"))
    if remote:
        path = fetch_model(*remote)
    for below in ("model", ""):
        if (path / below / CONFIG).is_file():
            for file in (path / below).iterdir():
                if file.suffix in (".json", ".safetensors"):
                    inside(path, os.path.join(below, file.name))
            return path / below
    if path.name == "best" and (path.parent / "model").is_dir():
        raise UserError(
            f"{path} does not exist: this run has no validation score to choose by. "
            f"Use {path.parent} for its latest model."
        )
    if (path / STAGES).is_file():
        raise UserError(
            f"{path} has no model yet: it is in its first stage, which trains an autoencoder. "
            f"Wait; or if it has stopped, go on with: impasto resume {quoted(path)}"
        )
    if path.exists():
        problem = f"holds no {CONFIG} and no model/{CONFIG}."
    else:
        beside = path.parent.glob("*/")
        problem = f"does not exist.{suggestion(str(path), map(str, beside))}"
    raise UserError(
        f"{path} {problem} Name a run folder, a model folder such as RUN/best, or a model on the "
        "hub as hf:OWNER/NAME."
    )


def read_description(folder: Path) -> dict[str, Any]:
    """The content of config.json, with its own files by their full paths. Nothing is imported."""
    path = folder / CONFIG
    checksum = (read_provenance(folder) or {}).get(CONFIG_HASH)
    if path.is_file() and path.stat().st_size > model_limits.MOST_BYTES:
        raise Damaged(f"{path} is over 16 MiB, so it is not ours. Restore it from a copy.")
    if checksum is not None and checksum != config_hash(path):
        raise Damaged(
            f"{path} does not match its checksum: it is damaged, or was edited after the export. "
            "Copy it again, or export the model again."
        )
    try:
        description = atomic.read_json(path)
    except RecursionError:
        raise Damaged(f"{path} is nested too deeply. Restore it from a copy.") from None
    model_limits.check_depth(path, description)
    atomic.check_version(path, description.get("format_version"), VERSION)
    for key, kind in {"type": str, "config": dict, "data": dict}.items():
        if not isinstance(description.get(key), kind):
            raise Damaged(f"{path} has no usable {key!r}. Restore it from a copy.")

    def located(name: str) -> str:
        is_in_folder = checksum is not None or name.startswith(("./", "../"))
        return str(inside(folder, name).absolute()) if is_in_folder else name

    description = with_paths(description, located)
    try:
        description["data"] = read_spec(description["data"]).model_dump(mode="json")
    except UserError as error:
        raise Damaged(
            f"{path} has no usable 'data': {first_line(error)}. Restore it from a copy."
        ) from error
    return dict(description)


def read_provenance(folder: Path) -> dict[str, Any] | None:
    """The `step` and the `score` at which the weights were saved; None if they cannot be read."""
    try:
        return atomic.read_header(folder / WEIGHTS)
    except (Damaged, RecursionError):
        return None


def load_model(folder: Path, *, trust_code: bool, base: PathLike | None = None) -> Model:
    """Rebuild the model of a folder. `base` is where an adapter's pretrained base now is."""
    description = read_description(folder)
    with model_code.available(description, folder):
        return _loaded(folder, description, trust_code, base)


def _loaded(
    folder: Path, description: dict[str, Any], trust_code: bool, base: PathLike | None
) -> Model:
    path = folder / CONFIG
    cls = catalog.find("model", description["type"], trust_code=trust_code)
    if base is not None and cls.holds_all_weights:
        raise UserError(f"The model in {folder} has no base. Leave --base out.")
    if base is not None:
        description["config"]["base"] = os.fspath(base)
    config = validate(cls.Config, description["config"], trust_code=trust_code)
    spec = read_spec(description["data"])
    configs = [config]
    inner = spec.tokenizer
    if inner is not None:  # the model builds it, and takes its names on trust
        kind = catalog.find("model", inner.type, trust_code=trust_code)
        configs.append(validate(kind.Config, inner.config, trust_code=trust_code))
        if inner.data.tokenizer is not None or not hasattr(kind, "described"):
            raise Damaged(f"{path} has no usable tokenizer. Restore it from a copy.")
    weights = _read_weights(folder)
    with forked():
        if trust_code:  # whoever may run code needs no config.json to use up the memory
            model: Model = cls(config, spec)
        else:
            model_limits.check_image_size(path, spec)
            for settings in configs:
                model_limits.check_sizes(path, settings.model_dump(mode="json"))
            model = _build_untrusted(cls, config, spec, weights, path)
    put_weights(model, weights, folder)
    return model.eval().requires_grad_(False)


def _build_untrusted(
    cls: type[Model], config: Any, spec: DataSpec, weights: Mapping[str, Tensor], path: Path
) -> Model:
    try:
        limit = model_limits.AllocationLimit(path, weights)
        with limit if cls.holds_all_weights else nullcontext():
            return cls(config, spec)
    except UserError:
        raise
    except Exception as error:  # each part may be valid, and the whole one that no run could store
        raise model_limits.unusable(path, first_line(error)) from error


def load_weights(model: nn.Module, folder: Path) -> None:
    """Load a folder's weights strictly: every tensor in its right shape, and no other."""
    put_weights(model, _read_weights(folder), folder)


def _read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return atomic.read_tensors(folder / WEIGHTS)[0]
    except (Damaged, RecursionError) as error:
        raise Damaged(
            f"{error} Copy it again; or, in a run folder, `impasto resume RUN` rewrites model/."
        ) from error


def put_weights(model: nn.Module, weights: Mapping[str, Tensor], folder: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        first = textwrap.shorten(str(error).splitlines()[1], 200)
        raise UserError(
            f"The weights in {folder} do not fit the network that the settings describe: {first} "
            "Use the model's own settings."
        ) from error
