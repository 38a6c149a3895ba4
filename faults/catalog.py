"""The list of faults, and the means to write one."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    base: str
    """The backend that it is put into."""
    requirement: str
    """The requirement, or the area, whose tests must catch it."""
    install: Callable
    """Gets the backend, in a new worker."""
    raises: bool
    """Whether it shows as an exception. For any other fault, that would be a bug in the fault."""


_FAULTS = {}


def fault(base, requirement, raises=False):
    def register(install):
        name = f"{base}:{install.__name__.replace('_', '-')}"
        _FAULTS[name] = Fault(name, base, requirement, install, raises)
        return install

    return register


def around(owner, name):
    """Replaces `owner.name` by the decorated function, which gets the original first."""

    def replace(function):
        original = getattr(owner, name)
        bound = partial(function, original)
        setattr(owner, name, wraps(original)(lambda *args, **kwargs: bound(*args, **kwargs)))

    return replace


def all_faults():
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith(("reference_", "xla_", "dtensor_", "blind_")):
            importlib.import_module(f"faults.{module.name}")
    return _FAULTS
