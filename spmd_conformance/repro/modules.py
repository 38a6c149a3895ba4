"""Reads modules without importing them, since this process never imports a backend."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

_NEVER_ON_IMPORT = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class NoScript(Exception):
    """Says why no standalone script can be built."""


class Import(NamedTuple):
    """One name that an import statement binds."""

    module: str
    member: str | None
    alias: str | None

    @property
    def name(self) -> str:
        return self.alias or self.member or package_of(self.module)


@dataclass
class Module:
    name: str
    package: str
    """What its relative imports start from."""
    imports: list[Import] = field(default_factory=list)
    definitions: dict[str, list[ast.stmt]] = field(default_factory=dict)
    effects: list[ast.stmt] = field(default_factory=list)
    """Statements that do more than bind a name."""
    unused_imports: list[Import] = field(default_factory=list)
    """These are there for what importing them does."""

    def imports_of(self, node: ast.Import | ast.ImportFrom) -> list[Import]:
        if isinstance(node, ast.Import):
            return [Import(alias.name, None, alias.asname) for alias in node.names]
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), self.package)
        return [Import(source, alias.name, alias.asname) for alias in node.names]


def package_of(module: str) -> str:
    return module.partition(".")[0]


@cache
def locate(name: str) -> ModuleSpec | None:
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec
    parent, _, last = name.rpartition(".")
    if not parent:
        return None if name in sys.modules else importlib.util.find_spec(name)
    # `find_spec` would import the parents.
    folders = getattr(locate(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(last, list(folders)) if folders else None


@cache
def source_of(name: str) -> str | None:
    spec = locate(name)
    if spec and spec.origin is None and spec.submodule_search_locations is not None:
        return ""  # A namespace package.
    if spec and spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
        return importlib.util.decode_source(Path(spec.origin).read_bytes())
    return None


@cache
def read(name: str) -> Module:
    source = source_of(name)
    if source is None:
        raise NoScript(f"module {name} has no source file")
    tree = ast.parse(source)
    is_package = getattr(locate(name), "submodule_search_locations", None) is not None
    module = Module(name, name if is_package else name.rpartition(".")[0])
    for node in tree.body:
        match node:
            case ast.Expr(ast.Constant()) | ast.ImportFrom(module="__future__"):
                pass
            case ast.If(test=test, orelse=[]) if ast.unparse(test) in _NEVER_ON_IMPORT:
                pass
            case ast.Import() | ast.ImportFrom():
                module.imports += module.imports_of(node)
            case _:
                names = set(bound_names(node))
                for bound in names:
                    module.definitions.setdefault(bound, []).append(node)
                if not names or hasattr(node, "orelse") or isinstance(node, ast.With):
                    module.effects.append(node)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    module.unused_imports = [entry for entry in module.imports if entry.name not in used]
    return module


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that `node` binds in the scope where it stands."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
            return
        case ast.Name(ctx=ast.Store() | ast.Del()):
            yield node.id
        case ast.alias():
            yield node.asname or package_of(node.name)
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
            yield name
        case ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
            yield name
    if isinstance(node, _SCOPES):  # Only := binds outside a comprehension.
        yield from (n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr))
    else:
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)
