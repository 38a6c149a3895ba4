"""Decides which modules a script copies from, and follows a name to its definition."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from spmd_conformance.locations import SUITES_MODULE
from spmd_conformance.repro.modules import Import, NoScript, locate, package_of, read, source_of

OURS = "spmd_conformance"

_IMPORTS_US = re.compile(rf"^\s*(from|import) {OURS}\b", re.MULTILINE)
_TEST_TOOLS = ("pytest", "_pytest", "hypothesis", "expecttest", "xdist")


@dataclass(frozen=True)
class Definition:
    """A top-level name of a module that is copied."""

    module: str
    name: str


@dataclass(frozen=True)
class External:
    """Something that the script imports."""

    module: str
    member: str | None
    name: str


@dataclass(frozen=True)
class Copied:
    """A module that is copied, and so is no object in the script."""

    module: str


Symbol = Definition | External | Copied

_STAND_INS = {
    ("expecttest", "assert_expected_inline"): Definition(
        f"{OURS}.repro.expectations", "assert_expected_inline"
    )
}


@dataclass(frozen=True)
class Library:
    adapter: str
    packages: frozenset[str]
    """Top-level packages that are copied from, beside ours and the adapter's module."""
    constants: tuple[tuple[str, str], ...]
    """Expressions, such as `setup.mode`, that have one value throughout the script."""

    def constant(self, module: str, expression: str) -> str | None:
        """In anyone else's code, the same words may mean something else."""
        known = package_of(module) in (OURS, package_of(SUITES_MODULE))
        return dict(self.constants).get(expression) if known else None

    def copies(self, module: str) -> bool:
        if module == self.adapter or package_of(module) in (OURS, *self.packages):
            return locate(module) is not None
        return _needs_us(module)

    def target(self, entry: Import) -> Symbol:
        """What an import binds."""
        if entry.member is None:
            module = entry.module if entry.alias else package_of(entry.module)
            copied = self.copies(entry.module)
            return Copied(module) if copied else External(module, None, entry.name)
        if self.copies(entry.module) or self.copies(f"{entry.module}.{entry.member}"):
            return self.member(entry.module, entry.member)
        external = External(entry.module, entry.member, entry.name)
        return _STAND_INS.get((entry.module, entry.member), external)

    def lookup(self, module: str, name: str) -> Symbol | None:
        """What a global name of a copied module stands for."""
        if name in read(module).definitions:
            return Definition(module, name)
        for entry in reversed(read(module).imports):
            if entry.name == name:
                inner = entry.module == module and entry.member
                return Copied(f"{module}.{inner}") if inner else self.target(entry)
        return None

    def member(self, module: str, name: str) -> Symbol:
        if self.copies(module) and (symbol := self.lookup(module, name)):
            return symbol
        if self.copies(f"{module}.{name}"):
            return Copied(f"{module}.{name}")
        raise NoScript(f"the source of {module} does not define {name}")

    def loaded_by(self, entry: Import) -> list[str]:
        """The copied modules that an import runs."""
        names = [entry.module] + [f"{entry.module}.{entry.member}"] * bool(entry.member)
        return [name for name in names if self.copies(name)]

    def import_order(self, roots: Iterable[str]) -> list[str]:
        """`roots` and the copied modules that they import at their top, each after its imports."""
        order: dict[str, None] = {}
        for root in roots:
            order |= _import_order(self, root)
        return list(order)


def refuse_test_tools(module: str) -> None:
    if is_test_tool(module):
        raise NoScript(f"the code that ran needs {package_of(module)}")


def is_test_tool(module: str) -> bool:
    return package_of(module) in _TEST_TOOLS


@cache
def _import_order(library: Library, root: str) -> dict[str, None]:
    seen, order = set(), dict[str, None]()

    def visit(module: str) -> None:
        if module not in seen:
            seen.add(module)
            for entry in read(module).imports:
                for name in library.loaded_by(entry):
                    visit(name)
            order[module] = None

    visit(root)
    return order


@cache
def _needs_us(module: str) -> bool:
    """Whether importing it imports this package, as the base of a vendor's adapter does."""
    if package_of(module) in sys.stdlib_module_names or not locate(module):
        return False
    parent = module.rpartition(".")[0]
    source = source_of(module) or ""
    return bool(OURS in source and _IMPORTS_US.search(source)) or bool(parent and _needs_us(parent))
