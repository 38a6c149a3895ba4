"""Finds definitions that no code names, but that a decorator files in a list or a table."""

import ast
from functools import cache
from typing import NamedTuple

from spmd_conformance.repro.library import Definition, Library
from spmd_conformance.repro.modules import read


class Registration(NamedTuple):
    entry: ast.stmt
    decorator: ast.stmt
    registry: Definition


@cache
def registrations(library: Library, module: str) -> list[Registration]:
    found = []
    for nodes in read(module).definitions.values():
        for entry in nodes:
            for use in getattr(entry, "decorator_list", ()):
                for symbol, decorator in _named(library, module, getattr(use, "func", use)):
                    found += [
                        Registration(entry, decorator, registry)
                        for registry, node in _named(library, symbol.module, decorator)
                        if isinstance(node, ast.Assign | ast.AnnAssign)
                        and isinstance(node.value, ast.List | ast.Dict | ast.Call)
                    ]
    return found


def _named(library: Library, module: str, code: ast.AST) -> list[tuple[Definition, ast.stmt]]:
    names = dict.fromkeys(node.id for node in ast.walk(code) if isinstance(node, ast.Name))
    symbols = [library.lookup(module, name) for name in names]
    return [
        (symbol, node)
        for symbol in symbols
        if isinstance(symbol, Definition)
        for node in read(symbol.module).definitions.get(symbol.name, ())
    ]
