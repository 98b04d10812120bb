"""Which import paths in a settings file or a run folder may be imported.

Settings can name Python classes, and importing one runs its file. The caller's own arguments may
name any. A file or a folder may come from anyone, so the classes in it need `trust_code`, unless
this user has trained that run with them before: the run then carries a signature of their import
paths, made with a key that only this user can read.
"""

import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.storage.atomic import write_text
from impasto.storage.model_paths import CODE

_SIGNATURE = "signature"
_PYTORCH_OPTIMIZER = re.compile(r"torch\.optim:[A-Za-z]+")


def import_paths(settings: Any) -> set[str]:
    """Find every value in nested settings that has the form of a class's import path."""
    return {
        text
        for text in _strings(settings)
        if catalog.is_import_path(text) and not _PYTORCH_OPTIMIZER.fullmatch(text)
    }


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)


def refuse(paths: set[str], source: Path) -> None:
    """Refuse any import paths, which the file or run `source` names and the caller has not."""
    if paths:
        raise UserError(
            f"{source} names Python code ({listed(sorted(paths))}), which this command would run. "
            "If you trust it, pass --trust-code (in Python, trust_code=True)."
        )


def require_trusted_run(run: Path, stored: Any, *, named: Any) -> None:
    """Refuse a run whose `stored` settings name code that is neither signed nor `named` again."""
    paths = import_paths(stored)
    if paths and not _is_signed(run, paths):
        refuse(paths - import_paths(named), run)


def sign(run: Path, stored: Any) -> None:
    """Record that this user runs the code which a run's `stored` settings name.

    A file inside the run is never signed, as a newer copy of the folder could bring another.
    Without a signature, as under a read-only home folder, a resume asks for `trust_code`.
    """
    paths = import_paths(stored)
    files = [Path(catalog.anchored(path)) for path in paths if ".py:" in path]
    if paths and not any(file.is_relative_to(run.resolve()) for file in files):
        with suppress(OSError):
            _create_key()
            write_text(run / CODE / _SIGNATURE, _signature(paths))


def _is_signed(run: Path, paths: set[str]) -> bool:
    try:
        return (run / CODE / _SIGNATURE).read_bytes() == _signature(paths).encode()
    except OSError:
        return False


def _signature(paths: set[str]) -> str:
    message = ascii(sorted(map(catalog.anchored, paths))).encode()
    return hmac.new(_key_file().read_bytes(), message, "sha256").hexdigest()


def _key_file() -> Path:
    """The key is not in the cache, which people clear, share, and put on a node's own disk."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "impasto" / "key"


def _create_key() -> None:
    """Make the key, unless there is one. A link publishes it whole, and replaces no other."""
    key = _key_file()
    if key.exists():
        return
    key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=key.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_bytes(32))
        draft.flush()
        os.link(draft.name, key)
