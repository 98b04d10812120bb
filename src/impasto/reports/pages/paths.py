"""Takes the folders out of the paths in a text, so that a page tells nobody a user's name."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

_CHARACTER = r"""[^\s/\\'"`<>|]"""
_ROOT = r"(?:file://|[A-Za-z]:|~[\w.-]*|\.\.|\\)?[/\\]"
# A folder's name may have spaces. It is known by the separator, and a further name, after it.
_FOLDER = rf"{_CHARACTER}+(?:(?<![.,:;]) {_CHARACTER}+){{0,2}}[/\\]+(?={_CHARACTER})"
_PATH = re.compile(rf"(?<![\w/\\.…)\]}}<-])(?!//){_ROOT}[/\\]*(?:{_FOLDER})*(?={_CHARACTER})")
_PARENTS_OF_HOMES = re.compile(r"[/\\](?:home|Users)[/\\]+$")
_REST_OF_A_NAME = re.compile(r"[\w.@-]*\w")


def is_rooted(text: object) -> bool:
    """Whether a value is a path that begins outside of the current folder, on any system."""
    return isinstance(text, str) and _PATH.match(text) is not None


class PathHider:
    """Shortens each absolute path in a text to …/NAME, and a home folder to ~.

    A pattern finds paths of any system. It cannot know where an unusual name ends, so the
    folders above the `known` paths are also looked for as they are.
    """

    def __init__(self, known: Iterable[object] = (), run: Path | None = None) -> None:
        """Paths inside `run` are shown as RUN/...."""
        self._home = os.path.expanduser("~")
        self._runs = [] if run is None else [str(run.absolute()), str(run.resolve())]
        if run is not None and is_rooted(str(run)):
            self._runs.append(str(run))
        folders = {self._home}
        for path in (*known, *self._runs):
            if isinstance(path, str) and is_rooted(path):
                kind = PureWindowsPath if PureWindowsPath(path).drive else PurePosixPath
                folders.update(str(parent) for parent in kind(path).parents if parent.name)
        self._folders = sorted(folders - {"/"}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for run in self._runs:
            text = re.sub(rf"(?<![\w/\\.]){re.escape(run)}(?![\w=-]|[.,]\w)", "RUN", text)
        if self._home != "/":
            text = re.sub(rf"(?<![\w/\\.]){re.escape(self._home)}(?![\w/\\-]|[. ]\w)", "~", text)
        for folder in self._folders:
            # A plain root is left for the pattern, which takes away any folders that follow.
            text = re.sub(rf"(?<![\w/\\.]){re.escape(folder)}(?=[/\\])", "/_", text)
            # A sweep names a run after the path that it varies.
            flattened = re.sub(r"[^a-z0-9_.,=+-]+", "_", folder.lower())
            text = text.replace(f"={flattened}_", "=…_")
        return _without_folders(text)


def _without_folders(text: str) -> str:
    parts = []
    position = 0
    for match in _PATH.finditer(text):
        if match.start() < position:
            continue
        parts.append(text[position : match.start()])
        position = match.end()
        user = _REST_OF_A_NAME.match(text, position)
        if user and _PARENTS_OF_HOMES.search(match[0]):
            parts.append("~")
            position = user.end()
        else:
            parts.append("…/")
    return "".join(parts) + text[position:]
