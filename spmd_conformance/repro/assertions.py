"""The lines with which a script tells the bug from its fix."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from spmd_conformance.backends.readings import HOST, Reading
from spmd_conformance.backends.shards import held_indices, reduced, region, unpadded, whole
from spmd_conformance.compare.aspects import WrongElement
from spmd_conformance.compare.mismatches import Mismatch
from spmd_conformance.compare.rounding import TOLERANCES
from spmd_conformance.programs.demands import Demand
from spmd_conformance.programs.observations import Label, Observed
from spmd_conformance.repro.backend_calls import Speller
from spmd_conformance.repro.definitions import expression_of
from spmd_conformance.repro.tape import NoScript, number_literal, tensor_literal

_MAX_ELEMENTS_SHOWN = 8


class Assertions:
    """`rank` is that of the recording, or None if one process drives all devices.

    With `by_shard`, they look at what a device holds instead of at the gathered value.
    """

    def __init__(self, spell: Speller, rank: int | None, by_shard: bool) -> None:
        self._spell, self._rank, self._by_shard = spell, rank, by_shard
        self._tape = spell.tape

    def of(
        self, output: Any, demand: Demand, right: Any, seen: Any, mismatch: Mismatch | None
    ) -> Iterator[str]:
        """Only about `mismatch`, so that another bug does not outlive the fix. Without one, the
        program did not return, and a wrong value in place of the error would be no fix."""
        source = self._tape.source
        if demand.output == "attempt":
            yield self._refusal(output)
        elif demand.output == "result":
            yield f"assert ({expression_of(output, source)}) == {right!r}"
        elif isinstance(right, Label):
            yield f"assert {self._spell('label', tensor=output)} == {right.text!r}"
        elif not isinstance(right, Observed):
            yield f"assert {source(output)} is None"
        elif hasattr(seen, "by_process"):  # The ranks describe the tensor differently.
            described = f"({source(output)}.shape, {source(output)}.dtype)"
            yield f"assert {described} == ({right.reading.shape}, torch.{right.reading.dtype})"
        elif mismatch and mismatch.kind == "result":
            on_host = right.reading.shards[0].device == HOST
            plain = on_host and demand.output == "snapshot"
            yield (
                f"assert type({source(output)}) is torch.Tensor"
                if plain
                else (f"assert {source(output)} is not None")
            )
        elif mismatch and mismatch.kind in ("shape", "dtype") and not self._by_shard:
            wanted = (
                right.reading.shape if mismatch.kind == "shape" else f"torch.{right.reading.dtype}"
            )
            yield f"assert {source(output)}.{mismatch.kind} == {wanted}"
        elif mismatch and mismatch.kind == "label":
            yield f"assert {self._spell('label', tensor=output)} == {right.reading.label!r}"
        elif mismatch and mismatch.kind == "replicas":
            raise NoScript("scripts do not read replica ids")
        else:
            yield from self._values(output, right, seen, mismatch)

    def _refusal(self, attempt: Any) -> str:
        outside, self._tape.lines = self._tape.lines, []
        with suppress(BaseException):
            attempt()
        inside, self._tape.lines = "\n".join(line.code for line in self._tape.lines), outside
        return (
            f"try:\n{textwrap.indent(inside, '    ')}\nexcept BaseException:\n    pass\n"
            "else:\n    raise AssertionError('this should have been refused')"
        )

    def _values(
        self, output: Any, right: Observed, seen: Any, mismatch: Mismatch | None
    ) -> Iterator[str]:
        reading, element = right.reading, mismatch.element if mismatch else None
        value, index = whole(reduced(reading) or reading), element and element.position
        in_snapshot = right.demand.output == "snapshot"
        # Where any layout will do, a term of a pending reduction may rightly be anything.
        pending = isinstance(seen, Observed) and seen.reading.reductions
        by_shard = self._by_shard and (right.demand.layout or not (pending or reading.reductions))
        by_shard = by_shard or _replicas_differ(reading, value)
        if in_snapshot and not (right.demand.layout or isinstance(output, Tensor)):
            code = self._spell("snapshot_to_host", tensor=output)
            got = self._tape.source(self._tape.assign(object(), code))
        elif reading.shards[0].device == HOST:
            got = self._tape.source(output) + ".cpu()" * (not in_snapshot)
        elif not (by_shard or in_snapshot):
            got = self._spell("to_host", tensor=output)
        else:
            device = _suspect(reading, seen, element)
            if self._rank not in (None, device):
                return
            call = "held_in_snapshot" if in_snapshot else "held"
            got = self._spell(call, tensor=output, device=device)
            # Where any layout will do, the backend's own choice says which part to expect.
            own = isinstance(seen, Observed) and element and not right.demand.layout
            shard = next(s for s in (seen.reading if own else reading).shards if s.device == device)
            held = held_indices(shard)
            value = value[np.ix_(*map(list, held))] if own and value.size else unpadded(shard)
            with suppress(ValueError):  # The element may be on another device than it should.
                index = index and tuple(map(tuple.index, held, index))
            index = index or _first_difference(value, seen, device)
        yield from _comparison(got, np.asarray(value), right, index, mismatch)


def _replicas_differ(right: Reading, value: np.ndarray) -> bool:
    """As DTensor's unsummed gradients do. What gathering gives then depends on the rank."""
    return not right.reductions and not all(
        np.array_equal(unpadded(shard), value[region(shard)], equal_nan=True)
        for shard in right.shards
    )


def _suspect(right: Reading, seen: Any, element: WrongElement | None) -> int:
    """A device on which the failure shows."""
    if element and element.device != HOST:
        return element.device
    theirs = {s.device: s for s in seen.reading.shards} if isinstance(seen, Observed) else {}
    for shard in right.shards:
        twin = theirs.get(shard.device)
        if twin and not np.array_equal(unpadded(shard), unpadded(twin), equal_nan=True):
            return shard.device
    return 0


def _first_difference(value: np.ndarray, seen: Any, device: int) -> Any:
    """A shard of the right shape may hold another part, which starts with the same element."""
    shards = seen.reading.shards if isinstance(seen, Observed) else ()
    for held in (unpadded(shard) for shard in shards if shard.device == device):
        if held.shape == value.shape and held.size:
            differs = (held != value) & ((held == held) | (value == value))
            return tuple(map(int, np.unravel_index(differs.argmax(), held.shape)))
    return None


def _comparison(
    got: str, value: np.ndarray, right: Observed, index: Any, mismatch: Mismatch | None
) -> Iterator[str]:
    dtype, element = right.reading.dtype, mismatch.element if mismatch else None
    at = tuple(index or (0,) * value.ndim)
    picked = f"{got}[{', '.join(map(str, at))}]" if at else got
    if mismatch and mismatch.kind == "zero_sign":
        yield f"assert {picked}.signbit() == {np.signbit(value[at])}, 'a zero changed its sign'"
        return
    close = right.demand.match == "close" and dtype in TOLERANCES
    if close and element:
        wanted = element.right if dtype == "float64" else float(f"{element.right:.9g}")
        margin = f"rtol=0, atol={element.margin * 1.1:.2g}"
        margin += ", equal_nan=True" * (wanted != wanted)
        yield f"assert_close({picked}.item(), {number_literal(wanted)}, {margin})"
        return
    if value.size > (1 if close else _MAX_ELEMENTS_SHOWN):
        if mismatch and not element:
            yield f"assert {got}.shape == {value.shape}"
        got, value = picked, value[(*at, ...)]
    options = ", equal_nan=True" * bool((value != value).any())
    if close:
        options += f", rtol={TOLERANCES[dtype] * 8:.1g}, atol={TOLERANCES[dtype] * 8:.1g}"
    elif dtype in TOLERANCES:
        options += ", rtol=0, atol=0"
    yield f"assert_close({got}, {tensor_literal(value, dtype)}{options})"
