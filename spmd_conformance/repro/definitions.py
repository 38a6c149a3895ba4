"""The little that a script takes from source: modules, custom functions and lambdas."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from spmd_conformance.repro.tape import NoScript


class Definitions:
    """`package` holds the tests. What belongs to it is copied, and the rest is imported."""

    def __init__(self, package: str) -> None:
        self._package = package
        self.imports = {"import copy", "import tempfile", "import torch"}
        self.imports |= {
            "import torch.nn.functional as F",
            "from torch.testing import assert_close",
        }
        self.copied: dict[str, str] = {}

    def refer(self, thing: Any) -> str:
        """The name of a function or class in the script."""
        name: str = thing.__name__
        if thing.__module__.startswith(self._package):
            if name not in self.copied:
                self._copy(thing)
            return name
        module = thing.__module__
        while getattr(sys.modules.get(parent := module.rpartition(".")[0]), name, None) is thing:
            module = parent  # `torch.nn.Parameter`, not `torch.nn.parameter.Parameter`.
        return f"{module}.{name}"

    def _copy(self, thing: Any) -> None:
        source, scope = (
            textwrap.dedent(inspect.getsource(thing)),
            vars(sys.modules[thing.__module__]),
        )
        names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        for name in sorted(names.intersection(scope) - {thing.__name__}):
            used = scope[name]
            if isinstance(used, ModuleType):
                alias = f" as {name}" * (name != used.__name__)
                self.imports.add(f"import {used.__name__}{alias}")
            elif "." in (path := self.refer(used)):
                self.imports.add(f"from {path.rpartition('.')[0]} import {name}")
        self.copied[thing.__name__] = source


def expression_of(function: Any, source: Callable[[Any], str]) -> str:
    """The body of a lambda, with `source` of each value that it has captured."""
    found = _lambdas(function.__code__.co_filename).get(function.__code__.co_firstlineno, [])
    if len(found) != 1:
        raise NoScript("an output that is called must be a lambda, and the only one on its line")
    captured = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    captured |= inspect.getclosurevars(function).nonlocals

    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id not in captured:
                return node
            return ast.parse(source(captured[node.id]), mode="eval").body

    return ast.unparse(Substitute().visit(ast.parse(found[0])))


@cache
def _lambdas(path: str) -> dict[int, list[str]]:
    by_line: dict[int, list[str]] = {}
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        for node in ast.walk(ast.parse(file.read())):
            if isinstance(node, ast.Lambda):
                by_line.setdefault(node.lineno, []).append(ast.unparse(node.body))
    return by_line
