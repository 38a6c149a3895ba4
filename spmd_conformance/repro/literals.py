"""Values as Python source that gives them back exactly."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from spmd_conformance.repro.fragments import MARK, Fragment
from spmd_conformance.repro.library import Definition, External
from spmd_conformance.repro.modules import NoScript

_WIDTH = 88
_NUMPY = External("numpy", None, "np")


class Source(str):
    """Text that is code already."""


def name_of(fragment: Fragment, value: Any) -> Source:
    """A function or a class, which the script will define."""
    if not value.__qualname__.isidentifier():
        raise NoScript(f"{value.__qualname__} is not defined at the top of {value.__module__}")
    return Source(fragment.refer(Definition(value.__module__, value.__qualname__)))


def call(fragment: Fragment, function: Any, *arguments: Any, **keywords: Any) -> Source:
    items = [literal(fragment, argument) for argument in arguments]
    items += [f"{name}={literal(fragment, value)}" for name, value in keywords.items()]
    name = function if isinstance(function, Source) else name_of(fragment, function)
    return Source(_bracketed(f"{name}(", items, ")"))


def literal(fragment: Fragment, value: Any) -> str:
    match value:
        case Source():
            return value
        case np.ndarray():
            return _array(fragment, value)
        case np.generic():
            return f"{_array(fragment, np.asarray(value))}[()]"
        case str():
            fragment.strings.add(value)
            return repr(str(value))
        case float():
            return _number(value)
        case None | bool() | int() | bytes():
            return repr(value)
        case tuple() if hasattr(value, "_fields"):
            defaults = type(value)._field_defaults  # type: ignore[attr-defined]
            fields = dict(zip(value._fields, value, strict=True))
            given = {k: v for k, v in fields.items() if k not in defaults or v != defaults[k]}
            return call(fragment, type(value), **given)
        case tuple():
            items = [literal(fragment, item) for item in value]
            return f"({items[0]},)" if len(items) == 1 else _bracketed("(", items, ")")
        case list():
            return _bracketed("[", [literal(fragment, item) for item in value], "]")
        case dict():
            pairs = [f"{literal(fragment, k)}: {literal(fragment, v)}" for k, v in value.items()]
            return _bracketed("{", pairs, "}")
    raise NoScript(f"a {type(value).__name__} cannot be written as a literal")


def _bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    line = f"{opening}{', '.join(items)}{closing}"
    # A placeholder is about as long as the name that replaces it, less the mark.
    if "\n" not in line and len(line.replace(MARK, "." * 6)) <= _WIDTH:
        return line
    rows: list[str] = []
    for item in items:
        if rows and "\n" not in rows[-1] + item and len(rows[-1] + item) < _WIDTH:
            rows[-1] += f" {item},"
        else:
            rows.append(f"{item},")
    return opening + "\n" + textwrap.indent("\n".join(rows), "    ") + "\n" + closing


def _number(value: Any) -> str:
    return (
        f"float('{value}')"
        if isinstance(value, float) and not math.isfinite(value)
        else repr(value)
    )


def _array(fragment: Fragment, array: np.ndarray) -> str:
    numbers = array.ravel().tolist()
    if array.dtype.kind == "f":
        # The shortest digits of a narrow float may, rarely, round another way through a double.
        short = [float(str(number)) for number in array.ravel()]
        if np.array_equal(np.array(short, array.dtype), array.ravel(), equal_nan=True):
            numbers = short
    elements = Source(_bracketed("[", list(map(_number, numbers)), "]"))
    flat = call(fragment, Source(f"{fragment.refer(_NUMPY)}.array"), elements, array.dtype.name)
    return flat if array.ndim == 1 else f"{flat}.reshape({array.shape})"
