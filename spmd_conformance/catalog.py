"""Every check of the suites."""

import importlib
from functools import cache

from spmd_conformance.locations import SUITES, SUITES_MODULE
from spmd_conformance.programs.check import Check, checks_of


@cache
def all_checks() -> dict[str, Check]:
    modules = [
        importlib.import_module(f"{SUITES_MODULE}.{path.stem}")
        for path in sorted(SUITES.glob("test_*.py"))
    ]
    found = (
        check for module in modules for value in vars(module).values() for check in checks_of(value)
    )
    return {check.name: check for check in found}
