"""Statements as they were recorded, and the source of the values that they use."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ReduceOp


class NoScript(Exception):
    """The message says why."""


class Source(str):
    """Text that stands in a script as it is."""


class Line(NamedTuple):
    code: str
    without_grad: bool = False


class Tape:
    """Variables are called _1, _2 and so on, until `tidy` gives them their names."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.names: dict[str, str] = {}
        """What a variable should be called."""
        self.kept: set[str] = set()
        """Variables that stay although nothing uses them, since a lazy backend syncs them."""
        self.removable: set[str] = set()
        """Variables whose statements have no other effect."""
        self._known: dict[int, tuple[Any, str]] = {}
        self._count = 0

    def do(self, code: str) -> None:
        self.lines.append(Line(code, not torch.is_grad_enabled()))

    def variable(self, name: str = "t") -> str:
        self._count += 1
        self.names[f"_{self._count}"] = name
        return f"_{self._count}"

    def assign(self, value: Any, code: str, name: str = "t") -> Any:
        """From now on, `value` is what `code` gave. Only its last line is an expression."""
        before, _, expression = code.rpartition("\n")
        if before:
            self.do(before)
        if type(value) is tuple and len(value) > 1 and all(isinstance(v, Tensor) for v in value):
            variables = [self.variable() for _ in value]
            for member, variable in zip(value, variables, strict=True):
                self.know(member, variable)
        else:
            variables = [self.variable(name)]
            self.know(value, variables[0])
        self.do(f"{', '.join(variables)} = {expression}")
        return value

    def know(self, value: Any, code: str) -> None:
        """`code` gives `value`, and so leads to all that is inside it."""
        if value is None or isinstance(value, int | float | str):
            return
        self._known[id(value)] = value, code  # Holding it keeps its id from being reused.
        for step, member in _members(value):
            if not self.knows(member):
                self.know(member, code + step)

    def knows(self, value: Any) -> bool:
        return id(value) in self._known

    def keep(self, value: Any, name: str) -> None:
        """For the inputs and outputs of a body. An input keeps its name if it is an output too."""
        if self.knows(value):
            variable = self.source(value)
            if variable in self.names and variable not in self.kept:
                self.names[variable] = name
                self.kept.add(variable)
        elif isinstance(value, list | dict):
            for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                self.keep(member, f"{name} {key}")

    def arguments(self, arguments: Any, options: dict[str, Any]) -> str:
        keywords = [f"{name}={self.source(value)}" for name, value in options.items()]
        return ", ".join([*map(self.source, arguments), *keywords])

    def source(self, value: Any) -> str:
        if self.knows(value):
            return self._known[id(value)][1]
        match value:
            case Source():
                return value
            case None | int() | float() | str():
                return number_literal(value) if isinstance(value, float) else repr(value)
            case torch.dtype() | torch.memory_format():
                return str(value)
            case ReduceOp.RedOpType():
                return f"dist.ReduceOp.{value.name}"
            case slice():
                return f"slice({self.arguments([value.start, value.stop, value.step], {})})"
            case list():
                return f"[{self.arguments(value, {})}]"
            case tuple():
                return f"({self.arguments(value, {})}{',' * (len(value) == 1)})"
            case dict():
                return f"{{{', '.join(f'{k!r}: {self.source(v)}' for k, v in value.items())}}}"
        raise NoScript(f"the program made a {type(value).__name__} outside `one_call`")


def tensor_literal(array: np.ndarray, dtype: str) -> str:
    def nested(part: Any) -> str:
        return f"[{', '.join(map(nested, part))}]" if part.ndim else number_literal(part[()])

    if not array.size:
        return f"torch.empty({array.shape}, dtype=torch.{dtype})"
    typed = f", dtype=torch.{dtype}" * (dtype not in ("float32", "int64", "bool"))
    return f"torch.tensor({nested(array)}{typed})"


def number_literal(value: Any) -> str:
    """numpy gives the fewest digits that its dtype needs."""
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return str(value).replace("nan", "torch.nan").replace("inf", "torch.inf")
    return str(value)


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"[{key!r}]", member) for key, member in pairs)
    elif isinstance(value, torch.nn.Module):
        for name, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield "".join(f"[{p}]" if p.isdigit() else f".{p}" for p in name.split(".")), tensor
