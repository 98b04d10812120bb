"""Reading other projects' files, without running anything that they name."""

import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from safetensors import SafetensorError
from safetensors.torch import load_file

from impasto.core.errors import UserError
from impasto.interop.importing.state_dicts import Mismatch
from impasto.io.text_files import decode_text

_LARGEST_SIDECAR = 2**20

# Lightning and Hydra pickle their settings beside the weights. We need none of these objects.
_IGNORED_CLASSES = (
    *("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig"),
    *("omegaconf.base.ContainerMetadata", "omegaconf.base.Metadata"),
    *(f"omegaconf.nodes.{kind}Node" for kind in ("Any", "Boolean", "Float", "Integer", "String")),
    *("argparse.Namespace", "collections.defaultdict", "typing.Any"),
    *(f"builtins.{kind}" for kind in ("dict", "list", "int", "str")),
    *("pathlib.PosixPath", "pathlib.WindowsPath", "numpy.dtype"),
    *("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"),
)


class _Placeholder:
    """What the `_IGNORED_CLASSES` are unpickled as, so that none is imported or called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class Unreadable(UserError):
    """A file that cannot be read. The message ends a sentence that begins with its name."""


def read_checkpoint(path: Path) -> Any:
    """Load a PyTorch or safetensors file, as plain containers of tensors on the CPU."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from error
    if start.startswith(b"version https://git-lfs"):
        raise Unreadable("is a Git LFS pointer, not the file itself (`git lfs pull` fetches that)")
    if not start:
        raise Unreadable("is empty")
    is_zip = start.startswith(b"PK")
    is_safetensors = start[8:9] == b"{"
    if not (is_zip or is_safetensors or start.startswith(b"\x80")):
        kind = "a web page" if start.lstrip().startswith(b"<") else "no PyTorch or safetensors file"
        raise Unreadable(f"is {kind}")
    try:
        if is_safetensors:
            return load_file(path)
        if is_zip:
            _check_archive(path)
        placeholders: Any = [(_Placeholder, name) for name in _IGNORED_CLASSES]
        with torch.serialization.safe_globals(placeholders), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its advice is for programmers
            return torch.load(path, map_location="cpu", weights_only=True)
    except Unreadable:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise Unreadable(_explained(error)) from error


def _check_archive(path: Path) -> None:
    """Verify the zip's layout and checksums. PyTorch writes those, but never checks them."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if not any(entry.filename.endswith("/data.pkl") for entry in entries):
            raise Unreadable("is a zip archive of other files, which must be unpacked first")
        if any(entry.filename.endswith("/constants.pkl") for entry in entries):
            raise Unreadable("is a TorchScript program, not a state_dict")
        if all(entry.CRC for entry in entries if entry.file_size) and archive.testzip():
            raise Unreadable("is damaged: its content does not match its checksums. Copy it again")


def _explained(error: Exception) -> str:
    if isinstance(error, pickle.UnpicklingError):
        if "not in the zipfile format" in str(error):
            return (
                f"has the format from before PyTorch 1.6, which PyTorch {torch.__version__} cannot "
                "read safely. Import it once under PyTorch 2.13 or earlier"
            )
        named = re.search(r"GLOBAL (\S+)", str(error))
        if named:
            return (
                f"holds a pickled {named[1]}, and loading that would run its code. In the project "
                "that wrote it, save the network's state_dict() alone"
            )
        if "Unsupported operand" in str(error) or "SETITEM" in str(error):
            return "is damaged, or is a pickle of more than tensors and plain containers"
    kind = "safetensors" if isinstance(error, SafetensorError) else "PyTorch"
    return f"begins like a {kind} file, but is cut off or damaged. Copy it again"


class _Untagged(SafeConstructor):
    """A YAML constructor that ignores the Python tags with which some projects dump their flags."""

    def plain(self, node: Any) -> Any:
        return self.construct_mapping(node, deep=True) if node.id == "mapping" else None


_Untagged.add_constructor(None, _Untagged.plain)


def read_sidecar(path: Path) -> dict[str, Any]:
    """The settings in a JSON or YAML file, or in the `name: value` lines of a text file."""
    try:
        with path.open("rb") as file:
            text = decode_text(file.read(_LARGEST_SIDECAR), path)
        if path.suffix == ".txt":
            return dict(re.findall(r"^\s*(\w+): (\S+)", text, re.MULTILINE))
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Untagged
        content = json.loads(text) if path.suffix == ".json" else yaml.load(text)
    except (OSError, ValueError, TypeError, RecursionError, YAMLError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"Cannot read {path}: {reason}. Restore it from a copy.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no table of settings. Restore it from a copy.")
    return content


def stored_size(settings: Mapping[str, Any], key: str) -> int | None:
    """A positive whole number from a sidecar file, if it has that key."""
    value = settings.get(key)
    if value is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,5}", str(value)):
        raise Mismatch(f"the settings beside it say {key}: {value}, which is no size")
    return int(value)


def require_same_run(settings: Mapping[str, Any], of_tensors: Mapping[str, Any]) -> None:
    """Refuse a sidecar file from another run: it would bring that run's heads or padding."""
    for key, value in of_tensors.items():
        if settings.get(key, value) != value:
            raise Mismatch(
                f"the settings beside it say {key}: {settings[key]}, where its tensors say "
                f"{value}, so the two are not from one run"
            )
