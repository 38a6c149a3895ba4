"""Writes selected source as one module: a name for each symbol, and an order that runs."""

import ast
import builtins
import itertools
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from spmd_conformance.repro.library import Copied, Definition, External, Symbol
from spmd_conformance.repro.modules import Import, package_of, read
from spmd_conformance.repro.pieces import Piece
from spmd_conformance.repro.shaker import Selection

_CACHE = External("functools", "cache", "cache")


class Layout:
    """A module that was imported inside a function becomes a function that is called there.

    Its imports thus still come after whatever the adapter does to prepare for them.
    """

    def __init__(self, selection: Selection, reserved: Iterable[str]) -> None:
        self._selection, library = selection, selection.library
        self._pieces: dict[str, list[Piece]] = {}
        for piece in sorted(selection.pieces, key=lambda piece: piece.node.lineno):
            self._pieces.setdefault(piece.module, []).append(piece)
        symbols = dict(selection.used.symbols)
        inner = [symbol.module for symbol in symbols if isinstance(symbol, Copied)]
        at_once = library.import_order(selection.roots)
        late = [module for module in library.import_order(inner) if module not in at_once]
        order = library.import_order([*selection.roots, *selection.effect_imports])
        self._early = [module for module in order if module not in late]
        self._late = {
            module: Definition(module, f"import_{module.rpartition('.')[2]}")
            for module in late
            if module in self._pieces or selection.effect_imports.get(module)
        }
        extras: list[Symbol] = [_CACHE, *self._late.values()] if self._late else []
        for extra in extras:
            symbols.setdefault(extra, set())
        self.names = _names(symbols, reserved)
        for module in inner:
            calls = self._calls(library.import_order([module]))
            self.names[Copied(module)] = "; ".join(calls) or "pass"

    def _calls(self, modules: Iterable[str]) -> list[str]:
        return [f"{self.names[self._late[m]]}()" for m in modules if m in self._late]

    @property
    def late_imports(self) -> list[str]:
        """Calls that define everything that is defined late."""
        return self._calls(self._late)

    def imports(self) -> list[str]:
        lines = self._imports(["", *self._early])
        if self._late:
            lines.append(_statement(_CACHE, self.names[_CACHE]))
        standard = {line for line in lines if _is_standard(line)}
        # The order of the others may matter.
        return sorted(standard, key=lambda line: (line.startswith("from"), line)) + [
            line for line in lines if line not in standard
        ]

    def _imports(self, modules: Iterable[str]) -> list[str]:
        lines = []
        for module in modules:
            symbols = self._selection.imports.get(module, {})
            lines += [_statement(symbol, self.names[symbol]) for symbol in symbols]
            packages = {s.module for s in symbols if not s.member and s.name == self.names[s]}
            entries = read(module).imports if module else ()
            lines += [f"import {e.module}" for e in entries if _is_dotted(e) and e.name in packages]
            lines += map(_effect, self._selection.effect_imports.get(module, ()))
        return list(dict.fromkeys(lines))

    def take_functions(self, modules: Sequence[str]) -> list[str]:
        """Removes the plain functions of `modules`, which can stand anywhere, and returns them."""
        taken = [
            piece
            for piece in self._selection.pieces
            if piece.module in modules and piece.module in self._early and _stands_alone(piece)
        ]
        for piece in taken:
            self._pieces[piece.module].remove(piece)
        return list(map(self._render, taken))

    def definitions(self) -> Iterator[str]:
        for module in self._early:
            yield from map(self._render, self._pieces.get(module, ()))
        known = set(self.imports())
        for module, loader in self._late.items():
            externals = self._selection.imports.get(module, {})
            bound = [
                name
                for symbol, name in self.names.items()
                if symbol in externals
                or (isinstance(symbol, Definition) and symbol.module == module and symbol != loader)
            ]
            start = [f"global {', '.join(bound)}"] * bool(bound)
            start += [line for line in self._imports([module]) if line not in known]
            body = "\n\n".join(["\n".join(start), *map(self._render, self._pieces.get(module, ()))])
            head = f"@{self.names[_CACHE]}\ndef {self.names[loader]}():\n"
            yield head + textwrap.indent(body.strip() or "pass", "    ")

    def _render(self, piece: Piece) -> str:
        return piece.render(self.names, self._selection.parts)


def _names(symbols: dict[Symbol, set[str]], reserved: Iterable[str]) -> dict[Symbol, str]:
    """Each symbol keeps its name if it can. Packages choose first: `import a.b` takes no other."""
    taken, names = {*reserved, *dir(builtins)}, dict[Symbol, str]()
    for symbol in sorted(symbols, key=lambda s: not (isinstance(s, External) and not s.member)):
        if not isinstance(symbol, Copied):
            last = symbol.module.rpartition(".")[2]
            numbered = (f"{symbol.name}_{number}" for number in itertools.count(2))
            options = itertools.chain([symbol.name, f"{last}_{symbol.name.lstrip('_')}"], numbered)
            name = next(n for n in options if n not in taken and n not in symbols[symbol])
            names[symbol] = name
            taken.add(name)
    return names


def _statement(symbol: External, name: str) -> str:
    source = symbol.member or symbol.module
    line = f"import {source}" + f" as {name}" * (name != source)
    return f"from {symbol.module} {line}" if symbol.member else line


def _effect(entry: Import) -> str:
    """Imports without binding a name, which might be another symbol's."""
    return (
        f"__import__({entry.module!r}" + f", fromlist=[{entry.member!r}]" * bool(entry.member) + ")"
    )


def _is_standard(line: str) -> bool:
    keyword, _, rest = line.partition(" ")
    return keyword in ("import", "from") and package_of(rest.split()[0]) in sys.stdlib_module_names


def _is_dotted(entry: Import) -> bool:
    return not (entry.member or entry.alias) and entry.module != package_of(entry.module)


def _stands_alone(piece: Piece) -> bool:
    """Whether it is a function whose definition evaluates no name."""
    node = piece.node
    if not isinstance(node, ast.FunctionDef) or len(read(piece.module).definitions[node.name]) > 1:
        return False
    defaults = (*node.args.defaults, *node.args.kw_defaults)
    plain = all(isinstance(default, ast.Constant | None) for default in defaults)
    return plain and piece.head.text.startswith("def ")
