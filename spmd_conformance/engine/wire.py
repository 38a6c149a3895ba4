"""Jobs and replies as plain data, for the way between hosts.

Nothing that is read here can run code: it names only the records and the tests that are listed.
"""

import importlib
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import msgspec
import numpy as np
import torch

from spmd_conformance.backends import protocol, readings
from spmd_conformance.cases import types
from spmd_conformance.engine import outcomes, service
from spmd_conformance.engine.check_runner import place_a_tensor
from spmd_conformance.locations import SUITES, SUITES_MODULE
from spmd_conformance.programs import demands, observations, program
from spmd_conformance.programs.check import checks_of

_RECORDS: dict[str, Any] = {
    name: kind
    for module in (types, protocol, readings, demands, observations, program, outcomes, service)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, tuple)
}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, frozenset, torch.Size)}
_SCALARS = (type(None), bool, int, float, str, bytes)


class Unsendable(Exception):
    pass


def encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(_packed(value))


def decode(data: bytes) -> Any:
    return _unpacked(msgspec.msgpack.decode(data))


def _packed(value: Any) -> Any:
    """Each list starts with the name of what it stands for."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind in (_RECORDS.get(kind.__name__), _SEQUENCES.get(kind.__name__)):
        return [kind.__name__, *map(_packed, value)]
    if kind is dict:
        return ["dict", *map(_packed, value.items())]
    if kind is np.ndarray and value.dtype.kind in "biufc":
        return ["array", value.dtype.str, value.shape, value.tobytes()]
    if kind is FunctionType:
        name = _name(value)
        if _bundled_test(name) is not value:
            raise Unsendable("only the bundled tests can run on several hosts")
        return ["test", name]
    raise Unsendable(f"a {kind.__name__} is not plain data, so it cannot go from host to host")


def _unpacked(packed: Any) -> Any:
    match packed:
        case ["array", dtype, shape, data]:
            return np.frombuffer(data, dtype).reshape(shape).copy()
        case ["test", name] if test := _bundled_test(name):
            return test
        case ["dict", *items]:
            return dict(map(_unpacked, items))
        case [name, *members] if name in _SEQUENCES:
            return _SEQUENCES[name](map(_unpacked, members))
        case [name, *fields]:
            return _RECORDS[name](*map(_unpacked, fields))
    return packed


def _name(test: Callable[..., Any]) -> str:
    """The same in a checkout and in a wheel."""
    return f"{test.__module__.rpartition('.')[2]}.{test.__qualname__}"


@cache
def _bundled_test(name: str) -> Callable[..., Any] | None:
    if name == _name(place_a_tensor):
        return place_a_tensor
    module, _, function = name.partition(".")
    if module not in (path.stem for path in SUITES.glob("test_*.py")):
        return None
    found = vars(importlib.import_module(f"{SUITES_MODULE}.{module}")).get(function)
    return found if any(checks_of(found)) else None
