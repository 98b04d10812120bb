"""Reading NumPy arrays out of pickles, without running anything that they name.

Not even NumPy's own functions are called, since those trust their arguments. Stand-ins note what
the pickle says, and the arrays are made from that.
"""

import pickle
import re
from typing import IO, Any

import numpy as np

from impasto.data.midi.scores import Unusable


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufO]\d+", code):
            raise ValueError(f"it holds an array of {code!r}")
        self.dtype = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    value: Any = None

    def __init__(self, *_: object) -> None:
        """Its content follows as its state."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, content = state[-4:]
        if kind.dtype.kind != "O":
            self.value = _from_buffer(content, kind, shape, "F" if is_fortran else "C")
            return
        self.value = np.empty(len(content), object)
        for index, item in enumerate(content):
            self.value[index] = _plain(item)
        self.value = self.value.reshape(shape)


def _from_buffer(
    content: bytes, kind: _Type, shape: tuple[int, ...], order: Any, *_: object
) -> Any:
    return np.frombuffer(content, kind.dtype).reshape(shape, order=order)


_STAND_INS = {
    "dtype": _Type,
    "ndarray": _Array,
    "_reconstruct": _Array,
    "_frombuffer": _from_buffer,
    "scalar": lambda kind, content: _from_buffer(content, kind, (), "C").item(),
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how old protocols spell bytes
            return lambda text, _: text.encode("latin-1")
        if module.partition(".")[0] != "numpy" or name not in _STAND_INS:
            raise Unusable(f"it names the code {module}.{name}, which is never run")
        # A new function each time: a pickle can set attributes on whatever it is given.
        return lambda *arguments: _STAND_INS[name](*arguments)  # type: ignore[operator]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, _Array) else value


def load_pickle(file: IO[bytes]) -> Any:
    """Load a pickle of arrays, numbers, texts, and lists of them."""
    return _plain(_Reader(file).load())


def load_array(file: IO[bytes]) -> Any:
    """A .npy file, which may hold objects."""
    form = np.lib.format
    is_old = form.read_magic(file) == (1, 0)
    _, _, dtype = form.read_array_header_1_0(file) if is_old else form.read_array_header_2_0(file)
    if dtype.hasobject:
        return load_pickle(file)
    file.seek(0)
    return form.read_array(file, allow_pickle=False)
