"""An adapter's styles: plain functions in the backend's own API, which a script copies whole.

A style gets its subject, the backend's mesh and its options. It imports what it needs itself.
"""

import ast
import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from spmd_conformance.backends.protocol import Unsupported


class Styles:
    """The public functions of a module, with a hyphen for each underscore in their names."""

    def __init__(self, module: ModuleType) -> None:
        self._functions: dict[str, Callable[..., Any]] = {
            name.replace("_", "-"): function
            for name, function in inspect.getmembers(module, inspect.isfunction)
            if function.__module__ == module.__name__
        }

    def apply(self, style: str, subject: Any, mesh: Any, options: Mapping[str, Any]) -> Any:
        if style not in self._functions:
            raise Unsupported(f"the style {style} is not implemented")
        return self._functions[style](subject, mesh, **options)

    def script_source(self) -> dict[str, str]:
        return {f"style {name}": _bare(function) for name, function in self._functions.items()}


def _bare(function: Callable[..., Any]) -> str:
    """Its source, without the annotations, whose names a script does not import."""
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return "\n".join(filter(None, ast.unparse(tree).replace(": Any = ", " = ").splitlines()))
