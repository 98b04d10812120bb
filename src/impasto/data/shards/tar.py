"""Reads images from tar files. As in WebDataset, KEY.cls and KEY.json describe KEY.jpg.

A key ends at the first dot of a name, so they describe KEY.image.png too.
"""

import json
import posixpath
import tarfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from impasto.core.errors import UserError
from impasto.data.names import class_name, field_of, sample_key
from impasto.data.shards.base import ROWS, SEVERAL_LABELS, Shard, is_label_field
from impasto.data.sources import MAX_MEMBERS, UNPACK, Entry, relative, stamp_of, too_large
from impasto.io.reading.decoding import SUFFIXES
from impasto.storage.outputs import is_litter

_MAX_METADATA_BYTES = 2**20
_BAD_JSON = (
    "some samples' .json files cannot be read, and give no class or caption. Write each as one "
    "object, in UTF-8, of at most 1 MiB."
)
_COMPRESSION_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class Tar(Shard):
    """A tar shard. Members are read by their offsets, never extracted; links are not followed."""

    def _scan(self) -> Iterator[Entry]:
        members: dict[str, Entry] = {}
        try:
            with self.path.open("rb") as file:
                for entry in self._members(file):
                    if not entry.stamp:
                        yield entry
                    elif members.setdefault(entry.name, entry) is not entry:
                        yield Entry(entry.name, "", "an earlier member has the same name")
                yield from self._samples(file, members)
        except OSError as error:
            yield Entry("", "", f"cannot be read: {error.strerror}")

    def _members(self, file: IO[bytes]) -> Iterator[Entry]:
        status = self.path.stat()
        stamp = stamp_of(status)
        try:
            archive: Any = tarfile.TarFile(fileobj=file, encoding="utf-8")
            for _ in range(MAX_MEMBERS + 1):
                member = archive.next()
                if member is None:
                    break
                archive.members.clear()  # or it would keep them all
                if member.size < 0 or archive.offset > status.st_size:
                    raise tarfile.ReadError(f"it ends within {member.name}")
                if entry := _entry(member, stamp):
                    yield entry
            else:
                raise UserError(f"{self.path} has over {MAX_MEMBERS:,} members. Split it.")
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile just stops
                raise tarfile.ReadError(f"no member and no end at byte {archive.offset:,}")
        except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
            file.seek(0)
            is_packed = file.read(8).startswith(_COMPRESSION_MAGIC)
            lost = f"damaged or cut off, so the rest is lost ({error}); copy it again"
            yield Entry("", "", UNPACK if is_packed else lost)

    def _samples(self, file: IO[bytes], members: Mapping[str, Entry]) -> Iterator[Entry]:
        pictures = {name for name in members if name.lower().endswith(SUFFIXES)}
        counts = Counter(sample_key(name) for name in pictures if field_of(name) is not None)
        descriptions = _descriptions(members, pictures)
        spent = {entry.name for entry in descriptions.values()}
        self._records = []
        for name, entry in members.items():
            if name in pictures:
                key = sample_key(name)
                cls, record = (
                    descriptions.get((_stem(name), suffix)) or descriptions.get((key, suffix))
                    for suffix in ("cls", "json")
                )
                if record:
                    self._records.append((name, record))
                field = field_of(name) if counts[key] > 1 else None
                yield entry._replace(label=self._label(file, cls, record), field=field)
            elif name not in spent and name != ROWS:
                yield entry
        if self._records:
            yield Entry(ROWS, "0")

    def _record(self, file: IO[bytes], entry: Entry) -> dict[str, Any]:
        """The fields in a sample's JSON file; none, if that cannot be read."""
        with suppress(ValueError, RecursionError):
            fields = json.loads(_read(file, entry.stamp, _MAX_METADATA_BYTES))
            if isinstance(fields, dict):
                return fields
        self._doubts[_BAD_JSON] = None
        return {}

    def _label(self, file: IO[bytes], cls: Entry | None, record: Entry | None) -> str | None:
        if cls is not None:
            return _read(file, cls.stamp, 256).decode(errors="backslashreplace").strip() or None
        fields = self._record(file, record) if record else {}
        values = {key: value for key, value in fields.items() if is_label_field(key)}
        label = next(filter(None, map(class_name, values.values())), None)
        for key, value in values.items():
            if label is None and isinstance(value, list):
                self._doubts[SEVERAL_LABELS.format(key)] = None
        return label

    def _fields(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        self.entries()
        with self.path.open("rb") as file:
            yield from ((name, self._record(file, entry)) for name, entry in self._records)

    def _read_at(self, stamp: str) -> bytes:
        with self.path.open("rb", buffering=0) as file:  # no handle is kept for workers to share
            return _read(file, stamp)


def _descriptions(
    members: Mapping[str, Entry], pictures: Collection[str]
) -> dict[tuple[str, str], Entry]:
    """The .cls and .json members, by their suffix and the stem or the key of their pictures."""
    stems, keys = set(map(_stem, pictures)), set(map(sample_key, pictures))
    descriptions: dict[tuple[str, str], Entry] = {}
    for name, entry in members.items():
        suffix = name.rpartition(".")[2].lower()
        if suffix not in ("cls", "json"):
            continue
        if _stem(name) in stems:
            descriptions[_stem(name), suffix] = entry
        elif _stem(name) in pictures:  # as a.jpg.json
            descriptions[_stem(_stem(name)), suffix] = entry
        elif sample_key(name) in keys and field_of(name) is not None:
            descriptions.setdefault((sample_key(name), suffix), entry)
    return descriptions


def _entry(member: tarfile.TarInfo, stamp: str) -> Entry | None:
    name = relative(member.name)
    parts = name.split("/")
    if ".." in parts:
        return Entry(name, "", "its name leads out of the archive")
    if member.isdir() or any(map(is_litter, parts)):
        return None
    if not member.isreg() or member.issparse():
        return Entry(name, "", "a link or a special file, which is not followed in an archive")
    if problem := too_large(member.size):
        return Entry(name, "", problem)
    return Entry(name, f"{member.size}:{member.offset_data}:{stamp}")


def _read(file: IO[bytes], stamp: str, most: int | None = None) -> bytes:
    size, offset = map(int, stamp.split(":", 2)[:2])
    file.seek(offset)
    return file.read(min(size, most or size))


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
