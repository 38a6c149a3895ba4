"""A top-level statement, divided into the parts that a script can do without."""

import ast
import copy
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache

from spmd_conformance.locations import SUITES_MODULE
from spmd_conformance.repro.fragments import Fragment
from spmd_conformance.repro.library import OURS, Definition, External, Library, Symbol
from spmd_conformance.repro.modules import bound_names, read
from spmd_conformance.repro.rewriter import fragment_of, has_fields

_PROTOCOL = f"{OURS}.backends.protocol"
_NAMED_TUPLE = External("typing", "NamedTuple", "NamedTuple")


@dataclass(eq=False)
class Part:
    """A member of a class or an entry of a table. It is rewritten only once it is needed."""

    name: str | None
    """None if it is always needed."""
    library: Library
    module: str
    node: ast.AST
    owner: ast.ClassDef | None = None

    def fragment(self) -> Fragment:
        return _fragment(self.library, self.module, self.node, self.owner)


@dataclass(eq=False)
class Piece:
    module: str
    node: ast.stmt
    head: Fragment
    symbol: Definition | None = None
    """The class or the table, if the piece has parts."""
    parts: list[Part] = field(default_factory=list)

    @property
    def is_table(self) -> bool:
        return self.symbol is not None and not isinstance(self.node, ast.ClassDef)

    def fragments(self, kept: Collection[Part]) -> list[Fragment]:
        return [self.head, *(part.fragment() for part in self.parts if part in kept)]

    def render(self, names: Mapping[Symbol, str], kept: Collection[Part]) -> str:
        head, *parts = (fragment.render(names) for fragment in self.fragments(kept))
        if self.is_table:
            entries = "".join(f"    {part[1:-1]},\n" for part in parts)
            return f"{head.removesuffix('{}')}{{\n{entries}}}"
        body = "".join("\n" * (1 + ("\n" in part)) + part for part in parts if part).strip()
        return head.removesuffix("    pass") + textwrap.indent(body, "    ") if body else head


_fragment = cache(fragment_of)


@cache
def piece_of(library: Library, module: str, node: ast.stmt) -> Piece:
    head = copy.copy(node)
    match head:
        case ast.ClassDef() if _is_ours_to_call(library, module, head):
            assert isinstance(node, ast.ClassDef)
            name, head.body = head.name, []
            parts = [Part(_member_name(node, m), library, module, m, node) for m in node.body]
        case ast.Assign([ast.Name(name)], ast.Dict(keys, values)) if _is_table(module, keys):
            head.value = ast.Dict([], [])
            parts = [
                Part(ast.literal_eval(key), library, module, ast.Dict([key], [value]))
                for key, value in zip(keys, values, strict=True)
                if key
            ]
        case _:
            return Piece(module, node, fragment_of(library, module, node))
    return Piece(module, node, fragment_of(library, module, head), Definition(module, name), parts)


def _is_table(module: str, keys: list[ast.expr | None]) -> bool:
    """Only a suite's tables are sure to be looked up by names that a case spells out."""
    named = all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys)
    return named and module.startswith(f"{SUITES_MODULE}.")


def _is_ours_to_call(library: Library, module: str, node: ast.ClassDef) -> bool:
    """Whether only the script calls its methods. torch may call those of any other class."""
    if module == _PROTOCOL:
        return True
    bases = [library.lookup(module, b.id) if isinstance(b, ast.Name) else None for b in node.bases]
    return bool(bases) and all(
        base == _NAMED_TUPLE
        or (
            isinstance(base, Definition)
            and base != Definition(module, node.name)
            and all(
                isinstance(other, ast.ClassDef) and _is_ours_to_call(library, base.module, other)
                for other in read(base.module).definitions[base.name]
            )
        )
        for base in bases
    )


def _member_name(owner: ast.ClassDef, member: ast.stmt) -> str | None:
    names = list(bound_names(member))
    is_field = isinstance(member, ast.AnnAssign) and has_fields(owner)
    if len(names) != 1 or is_field or names[0].startswith("__"):
        return None
    return names[0]
