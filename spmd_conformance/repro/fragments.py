"""Source text whose global names are still open, with what it refers to."""

import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from spmd_conformance.repro.library import Symbol

MARK = f"_{uuid.uuid4().hex}_"
"""Starts a placeholder. It is random, so that no string of a case or a backend can hold it."""

_PLACEHOLDER = re.compile(rf"{MARK}(\d+)_")


@dataclass(eq=False)
class Fragment:
    text: str = ""
    symbols: dict[Symbol, set[str]] = field(default_factory=dict)
    """Each with the local names around its uses, which it therefore cannot be given."""
    whole: set[Symbol] = field(default_factory=set)
    """Those that are used other than as a base class or as a table to look a key up in."""
    attributes: set[str] = field(default_factory=set)
    inherited: set[str] = field(default_factory=set)
    """Attributes of `super()`."""
    strings: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    """The modules that its own import statements name."""

    def refer(self, symbol: Symbol, local_names: Iterable[str] = (), whole: bool = True) -> str:
        """A placeholder for the name that `symbol` will have."""
        self.symbols.setdefault(symbol, set()).update(local_names)
        if whole:
            self.whole.add(symbol)
        return f"{MARK}{list(self.symbols).index(symbol)}_"

    def render(self, names: Mapping[Symbol, str]) -> str:
        symbols = list(self.symbols)
        return _PLACEHOLDER.sub(lambda match: names[symbols[int(match[1])]], self.text)
