"""Finds the file that a picture's name means, though it was written on another system."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath

from impasto.data.listing import File
from impasto.data.names import field_of, sample_key
from impasto.data.text.columns import is_text_column


class PictureNames:
    """An index of pictures by name, blind to letter case, accents' storage and the suffix."""

    def __init__(self, files: Sequence[File], root_name: str) -> None:
        self._root_name = root_name
        self._exact = {file.name: file for file in files}
        # Each file under its last part, with and without the suffix.
        self._forms: dict[str, list[tuple[str, File]]] = defaultdict(list)
        for file in files:
            for form in (_folded(file.name), _stem(_folded(file.name))):
                self._forms[posixpath.basename(form)].append((form, file))
        self._folders = {_folded(str(up)) for f in files for up in PurePosixPath(f.name).parents}

    def beside(self, name: str) -> list[File]:
        """The pictures that a sidecar file, such as a.txt or a.png.txt, is for.

        As in WebDataset, a.txt and a.caption.txt are also for a.image.png.
        """
        files = self._spelled(_stem(name))
        if files:
            return [file for file in files if _stem(file.name) == _stem(name)] or files
        field = field_of(name)
        if field is None or (field and not is_text_column(field) and name.endswith(".txt")):
            return []
        return self._samples.get(sample_key(name), [])

    @cached_property
    def _samples(self) -> dict[str, list[File]]:
        samples = defaultdict(list)
        for name, file in self._exact.items():
            samples[sample_key(name)].append(file)
        return samples

    def named(self, written: str, by: str) -> list[File]:
        """The pictures that a name in the file `by` may mean: one, if all is well."""
        folder = posixpath.dirname(by)
        path = posixpath.normpath(re.sub(r"#\d+$", "", written.strip()).replace("\\", "/"))
        joined = posixpath.normpath(posixpath.join(folder, path))
        if joined in self._exact:
            return [self._exact[joined]]
        files = self._spelled(joined) or self._ending_alike(_folded(path), _folded(folder))
        # COCO's captions_val2017.json means those in val2017/.
        hinted = [file for file in files if _folded(file.key.partition("/")[0]) in _folded(by)]
        return hinted if len(hinted) == 1 else files

    def _spelled(self, path: str) -> list[File]:
        """The pictures at this path, in any letter case, and with or without the suffix."""
        path = _folded(path)
        forms = self._forms.get(posixpath.basename(path), ())
        return [file for form, file in forms if form == path]

    def _ending_alike(self, path: str, folder: str) -> list[File]:
        """The pictures whose paths end as `path` does: within `folder`, if that holds any."""
        inside = f"{folder}/" if folder in self._folders else ""
        namesakes = {
            file: form.removeprefix(inside)
            for form, file in self._forms.get(posixpath.basename(path), ())
            if form.startswith(inside)
        }
        if re.match(r"/|\w:/", path):  # from another machine, whose folders were not ours
            fitting = [file for file, rest in namesakes.items() if path.endswith(f"/{rest}")]
            return fitting or list(namesakes)
        last_folder = posixpath.basename(folder) or _folded(self._root_name)
        return [
            file
            for file, rest in namesakes.items()
            if f"/{inside}{rest}".endswith(f"/{path}")
            or f"/{path}".endswith(f"/{last_folder}/{rest}")
        ]


def _folded(name: str) -> str:
    """Normalise case, accents and spaces. macOS names screenshots with a narrow space."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name).casefold())


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
