"""Finds the least source that some fragments need."""

from collections.abc import Iterable

from spmd_conformance.repro.fragments import Fragment
from spmd_conformance.repro.library import (
    OURS,
    Copied,
    Definition,
    External,
    Library,
    Symbol,
    is_test_tool,
    refuse_test_tools,
)
from spmd_conformance.repro.modules import Import, package_of, read
from spmd_conformance.repro.pieces import Part, Piece, piece_of
from spmd_conformance.repro.registrations import registrations


class Selection:
    def __init__(self, library: Library, roots: Iterable[Fragment]) -> None:
        self.library = library
        self.pieces: dict[Piece, None] = {}
        """In the order in which they were reached."""
        self.parts: set[Part] = set()
        self.imports: dict[str, dict[External, None]] = {}
        """What each module that was entered needs to import."""
        self.effect_imports: dict[str, list[Import]] = {}
        self.used = Fragment()
        """All that the selected code refers to."""
        roots = list(roots)
        self.roots = [s.module for r in roots for s in r.symbols if isinstance(s, Definition)]
        for root in roots:
            self._add(root, "")
        self._run_imports(self.roots)
        while self._keep_parts() or self._keep_registered():
            pass

    def _keep_parts(self) -> bool:
        needed = [
            (piece, part)
            for piece in self.pieces
            for part in piece.parts
            if part not in self.parts and self._needs(piece, part)
        ]
        for piece, part in needed:
            self.parts.add(part)
            self._add(part.fragment(), piece.module)
        return bool(needed)

    def _keep_registered(self) -> bool:
        """A registry's entries matter once something other than its decorator uses it."""
        before = len(self.pieces)
        for module in list(self.effect_imports):
            for entry, decorator, registry in registrations(self.library, module):
                if registry in self.used.symbols and any(
                    registry in fragment.symbols
                    for piece in self.pieces
                    if piece.node is not decorator
                    for fragment in piece.fragments(self.parts)
                ):
                    self._keep(piece_of(self.library, module, entry))
        return len(self.pieces) > before

    def _add(self, fragment: Fragment, module: str) -> None:
        used = self.used
        used.whole |= fragment.whole
        used.attributes |= fragment.attributes
        used.inherited |= fragment.inherited
        used.strings |= fragment.strings
        used.imports |= fragment.imports
        for symbol, local_names in fragment.symbols.items():
            is_new = symbol not in used.symbols
            used.symbols.setdefault(symbol, set()).update(local_names)
            if isinstance(symbol, External):
                refuse_test_tools(symbol.module)
                used.imports.add(symbol.module)
                self.imports.setdefault(module, {})[symbol] = None
            elif is_new and isinstance(symbol, Copied):
                self._enter(symbol.module)
                self._run_imports([symbol.module])
            elif is_new and isinstance(symbol, Definition):
                for node in read(symbol.module).definitions.get(symbol.name, ()):
                    self._keep(piece_of(self.library, symbol.module, node))
                self._enter(symbol.module)

    def _keep(self, piece: Piece) -> None:
        if piece not in self.pieces:
            self.pieces[piece] = None
            self._add(piece.head, piece.module)

    def _run_imports(self, roots: list[str]) -> None:
        """Importing a module of a vendor's may change the backend, even if it gives no name."""
        for module in self.library.import_order(roots):
            if package_of(module) != OURS:
                self._enter(module)

    def _enter(self, module: str) -> None:
        """Keeps what importing `module` does, beside binding names."""
        if module in self.effect_imports:
            return
        self.effect_imports[module] = []
        for entry in read(module).unused_imports:
            for copied in self.library.loaded_by(entry):
                self._enter(copied)
            if not (self.library.loaded_by(entry) or is_test_tool(entry.module)):
                self.effect_imports[module].append(entry)
                self.used.imports.add(entry.module)
        for node in read(module).effects:
            self._keep(piece_of(self.library, module, node))

    def _needs(self, piece: Piece, part: Part) -> bool:
        name, used = part.name, self.used
        if name is None:
            return True
        if piece.is_table:
            return name in used.strings or piece.symbol in used.whole
        named = name in used.attributes or name in used.strings
        return name in used.inherited or (named and self._shows(piece.symbol, name))

    def _shows(self, kind: Symbol | None, name: str) -> bool:
        """Whether some class in use would find this member in `kind`, and not in a subclass."""
        return kind in self.used.whole or any(
            piece.symbol not in (None, kind)
            and kind in piece.head.symbols
            and all(part.name != name for part in piece.parts)
            and self._shows(piece.symbol, name)
            for piece in self.pieces
        )
