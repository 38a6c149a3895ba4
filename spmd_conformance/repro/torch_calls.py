"""Records the torch calls of a body."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves

from spmd_conformance.backends.readings import dtype_name, shard_of
from spmd_conformance.programs.calls import one_call
from spmd_conformance.repro.definitions import Definitions
from spmd_conformance.repro.tape import Tape, tensor_literal

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "pow": "**"},
    **{"remainder": "%", "floordiv": "//", "gt": ">", "eq": "==", "xor": "^", "and": "&"},
}
_SHORT_LITERAL = 60
_MAX_LITERAL_ELEMENTS = 64


class Absent:
    """Stands for a gradient that is None, which could not be told from any other None."""


class TorchCalls(TorchFunctionMode):
    def __init__(self, tape: Tape, definitions: Definitions) -> None:
        super().__init__()
        self._tape, self.definitions = tape, definitions
        self.is_paused = False
        self.constants: dict[str, int] = {}
        """For each variable that is made from nothing but numbers, the length of its source."""

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tape = kwargs or {}, self._tape
        result = func(*args, **kwargs)
        if self.is_paused:
            return result
        if func is one_call:
            return self._whole_call(result, *args, **kwargs)
        name = resolve_name(func) or f"{_module_of(func)}.{func.__name__}"
        if name.endswith(".device.__get__"):
            tape.know(result, f"{tape.source(args[0])}.device")
            return result
        if name.endswith(".grad.__get__") and result is None:
            result = Absent()
        if result is None and not name.startswith("torch.Tensor."):
            return None  # Such as a switch of grad mode, which each line records for itself.
        if result is not None and not _tensors(result, Tensor | Absent):
            return result
        code = self._code(name, args, _without_defaults(func, kwargs))
        if result is None or (name.endswith("_") and not name.endswith("__")):
            tape.do(code)
            self.constants.pop(tape.source(args[0]), None)
            return result
        operands = [tape.source(tensor) for tensor in _tensors((args, kwargs))]
        if isinstance(result, Tensor) and all(operand in self.constants for operand in operands):
            if name.endswith((".clone", ".reshape")) and result.shape == args[0].shape:
                code = operands[0]
            return self._constant(result, code, sum(self.constants[o] for o in operands))
        fresh = result if name.endswith("__get__") else self.distinct(result)
        return tape.assign(fresh, code)

    def distinct(self, value: Any) -> Any:
        """Where the reference returns its argument, a backend may return another tensor."""
        if not (isinstance(value, Tensor) and self._tape.knows(value)):
            return value
        return value.view_as(value) if value.requires_grad else value.detach()

    def _constant(self, tensor: Tensor, code: str, length: int) -> Tensor:
        """A small tensor is written out, and a large one as it was made."""
        length += len(code)
        plain = tensor.is_contiguous() and not tensor.storage_offset()
        if plain and tensor.numel() <= _MAX_LITERAL_ELEMENTS:
            literal = tensor_literal(shard_of(0, (), None, tensor).data, dtype_name(tensor.dtype))
            if len(literal) <= max(1.5 * length, _SHORT_LITERAL):
                code, length = literal, len(literal)
        tensor = self._tape.assign(self.distinct(tensor), code)
        variable = self._tape.source(tensor)
        self.constants[variable] = length
        self._tape.removable.add(variable)
        return tensor

    def _whole_call(self, result: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        tape = self._tape
        owner = getattr(function, "__self__", None)
        if tape.knows(function):
            callee = tape.source(function)
        elif owner is None:
            callee = self.definitions.refer(function)
        else:
            base = tape.source(owner) if tape.knows(owner) else self.definitions.refer(owner)
            callee = f"{base}.{function.__name__}"
        code = f"{callee}({tape.arguments(args, kwargs)})"
        if result is None:
            return tape.do(code)
        name = "t" if isinstance(result, Tensor) else type(result).__name__.lower()
        return tape.assign(result, code, "state" if isinstance(result, dict) else name)

    def _code(self, name: str, args: Any, kwargs: dict[str, Any]) -> str:
        source, arguments = self._tape.source, self._tape.arguments
        if not name.startswith("torch.Tensor."):
            return f"{name.replace('torch.nn.functional.', 'F.')}({arguments(args, kwargs)})"
        method, _, access = name.removeprefix("torch.Tensor.").partition(".")
        own, rest, bare = source(args[0]), args[1:], method.strip("_")
        if access:
            return f"{own}.{method}" + (f" = {source(rest[0])}" if rest else "")
        if bare in ("getitem", "setitem"):
            index = ", ".join(map(self._index, rest[0] if type(rest[0]) is tuple else rest[:1]))
            return f"{own}[{index or '()'}]" + (f" = {source(rest[1])}" if rest[1:] else "")
        if len(rest) == 1 and not kwargs and method in (bare, f"__{bare}__"):
            if bare in _OPERATORS:
                return f"{own} {_OPERATORS[bare]} ({source(rest[0])})"
            if bare == "rsub":
                return f"{source(rest[0])} - {own}"
        return f"{own}.{method}({arguments(rest, kwargs)})"

    def _index(self, index: Any) -> str:
        if not isinstance(index, slice):
            return "..." if index is ... else self._tape.source(index)
        parts = ["" if part is None else part for part in (index.start, index.stop, index.step)]
        return ":".join(map(str, parts)).removesuffix(":")


def _module_of(function: Any) -> str:
    return function.__module__ if inspect.isfunction(function) else "torch"


def _tensors(value: Any, kind: Any = Tensor) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, kind)]


def _without_defaults(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """torch's Python functions hand every argument on, whether it was given or not."""
    if not (options and inspect.isfunction(function)):
        return options
    defaults = {n: p.default for n, p in inspect.signature(function).parameters.items()}
    return {
        name: value
        for name, value in options.items()
        if isinstance(value, Tensor) or value != defaults.get(name, ...)
    }
