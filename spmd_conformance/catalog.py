"""Every check of the suites."""

import importlib
from functools import cache

from spmd_conformance.cases.check import Check, checks_of
from spmd_conformance.locations import SUITES, SUITES_MODULE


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
