"""The source of a user's own classes, and of all that they use from their files or notebook."""

import ast
import dis
import inspect
import linecache
import sys
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from impasto.core import catalog
from impasto.core.settings import flatten

MAIN_FILE = "main.py"
"""Where the definitions of a script or a notebook are stored."""
_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_HEADING = '"""What a run used of the script or notebook that started it. impasto wrote this."""'


@dataclass
class OwnCode:
    """For each of the user's modules, the statement that binds each name, in a working order."""

    statements: dict[str, dict[str, str]] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    """Those of the modules but `__main__`."""
    unknown: list[str] = field(default_factory=list)
    """Names in `__main__` that no statement could give back."""
    _seen: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def of(cls, paths: Iterable[str]) -> "OwnCode":
        """The code of classes, by their import paths. Those of installed packages have none."""
        code = cls()
        for path in paths:
            code._add_definition(catalog.import_class(path))
        return code

    def main(self) -> str | None:
        """A module that defines what was taken from `__main__`, and does nothing else."""
        statements = self.statements.get(catalog.MAIN)
        return "\n\n\n".join([_HEADING, *statements.values()]) + "\n" if statements else None

    def _add_definition(self, value: Any) -> None:
        home = sys.modules.get(value.__module__)
        if home is not None and _is_users(home):
            self._add(home, value.__qualname__.partition(".")[0])

    def _add(self, module: ModuleType, name: str) -> None:
        label = catalog.source_of(module.__name__)
        if (label, name) in self._seen or name not in vars(module) or name.startswith("__"):
            return
        self._seen.add((label, name))
        value = vars(module)[name]
        is_defined = inspect.isclass(value) or inspect.isfunction(value)
        is_here = is_defined and (value.__module__, value.__name__) == (module.__name__, name)
        if is_defined and not is_here:
            self._add_definition(value)
        # A notebook's variables are what they are now, however they came to be.
        is_live = label == catalog.MAIN and not is_here
        statement = _binding(name, value) if is_live else _written(module, name, value)
        if statement is None:
            if label == catalog.MAIN:
                self.unknown.append(name)
            return
        at_once, later = _names_read(statement)
        for other in at_once:
            self._add(module, other)
        self.statements.setdefault(label, {})[name] = statement
        if label != catalog.MAIN:
            self.files[label] = Path(module.__file__ or "")
        for other in later:
            self._add(module, other)


def class_paths(tree: Mapping[str, Any]) -> list[str]:
    """The import paths among some settings, or in a model's description."""
    values = (v for key, v in flatten(tree) if key.rpartition(".")[2] in ("type", "recipe"))
    return list(dict.fromkeys(v for v in values if isinstance(v, str) and ":" in v))


def main_paths(tree: Mapping[str, Any]) -> list[str]:
    return [path for path in class_paths(tree) if path.startswith(f"{catalog.MAIN}:")]


def are_defined(paths: Iterable[str]) -> bool:
    """Whether this process's own script or notebook has classes of these names."""
    names = (path.partition(":")[2].partition(".")[0] for path in paths)
    return all(inspect.isclass(getattr(sys.modules[catalog.MAIN], n, None)) for n in names)


def meaning(source: str) -> str:
    """Source without its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return ast.dump(tree)


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_users(module: ModuleType) -> bool:
    if catalog.source_of(module.__name__) == catalog.MAIN:
        return True
    file = getattr(module, "__file__", None) or ""
    if module.__name__.partition(".")[0] == "impasto" or not file.endswith(".py"):
        return False
    path = Path(file).resolve()
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _INSTALLED))


def _written(module: ModuleType, name: str, value: Any) -> str | None:
    """The latest statement that defines or assigns a name, outside of any function or class."""
    for text in _texts(module, value):
        with suppress(SyntaxError):  # a notebook keeps the cells that have failed
            nodes = [node for node in _top_level(ast.parse(text)) if name in _bound(node)]
            if nodes:
                node, lines = nodes[-1], text.split("\n")
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                written = "\n".join(lines[first - 1 : node.end_lineno])
                return ast.unparse(node) if node.col_offset else written
    return None


def _texts(module: ModuleType, value: Any) -> Iterator[str]:
    """Where a definition may be written: its file; or its cell, or else any cell, latest first."""
    with (
        suppress(OSError, SyntaxError),
        tokenize.open(getattr(module, "__file__", "") or "") as file,
    ):
        yield file.read()
    for member in (value, *(vars(value).values() if inspect.isclass(value) else ())):
        if inspect.isfunction(member) and member.__module__ == module.__name__:
            yield "".join(linecache.getlines(member.__code__.co_filename))
    yield from reversed(vars(module).get("_ih", ()))


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.With | ast.Try | ast.For):
            yield from _top_level(child)
        elif isinstance(child, ast.stmt):
            yield child


def _bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return [node.name]
    names = ast.walk(node) if isinstance(node, ast.Assign | ast.AnnAssign) else ()
    return [n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _binding(name: str, value: Any) -> str | None:
    """A statement that gives a name its present value: an import, or a literal."""
    if inspect.ismodule(value):
        return f"import {_aliased(value.__name__, name)}"
    original = getattr(value, "__name__", name)
    module = str(getattr(value, "__module__", ""))
    # A package's own name for it outlasts the place where it is defined.
    for home in (module.partition(".")[0], module, "torch", "torch.nn.functional"):
        if home != catalog.MAIN and getattr(sys.modules.get(home), original, _binding) is value:
            return f"from {home} import {_aliased(original, name)}"
    if value is None or isinstance(value, bool | int | float | str | tuple | list | dict):
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(text := repr(value))
            return f"{name} = {text}"
    return None


def _aliased(original: str, name: str) -> str:
    return name if original == name else f"{original} as {name}"


def _names_read(statement: str) -> tuple[list[str], list[str]]:
    """The global names that a statement reads when it runs, and those that its functions will."""
    found: dict[str, list[str]] = {"LOAD_NAME": [], "LOAD_GLOBAL": []}

    def walk(code: CodeType) -> None:
        stored = set()
        for instruction in dis.get_instructions(code):
            if instruction.opname == "STORE_NAME":
                stored.add(instruction.argval)
            elif instruction.opname in found and instruction.argval not in stored:
                found[instruction.opname].append(instruction.argval)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                walk(inner)

    walk(compile(statement, "<statement>", "exec", dont_inherit=True))
    return found["LOAD_NAME"], found["LOAD_GLOBAL"]
