"""Draws a test's cases from seeded bytes, and shrinks a failing one with Hypothesis.

Hypothesis's usual generator starts with near-minimal cases, which a test of ten compiles cannot
afford, and mixes in constants from whichever modules are loaded, so that selecting one test would
change its cases. Its `fuzz_one_input` does neither, but takes longer than many a case. So the bytes
are read here as `fuzz_one_input` reads them, and it gets only those of a case that failed.
"""

import contextlib
import io
import random
import unittest
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import islice, takewhile
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.database import ExampleDatabase, ReadOnlyDatabase
from hypothesis.errors import Unsatisfiable

from spmd_conformance.cases.check import Check
from spmd_conformance.cases.draw import Draw
from spmd_conformance.cases.types import Inputs
from spmd_conformance.spec.profiles import Profile

_BYTES_PER_CASE = 4096
_ATTEMPTS_PER_CASE = 100
_FURTHER_DRAWS = 100

Predicate = Callable[[Inputs], bool]


class _Falsified(Exception):
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs


class _StillFails(Exception):
    pass


class _Abandoned(BaseException):
    """Carries an error past Hypothesis, which would take it for a failure and shrink that."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def strategy(check: Check, devices: int, profile: Profile) -> st.SearchStrategy[Inputs]:
    def build(draw: st.DrawFn) -> Inputs:
        def together(part: Callable[[], Any]) -> Any:
            return draw(_built(lambda _: part()))

        return check.draw(Draw(lambda bound: draw(_below(bound)), devices, profile, together))

    return _built(build)


@st.composite
def _built(draw: st.DrawFn, build: Callable[[st.DrawFn], Any]) -> Any:
    return build(draw)


@cache
def _below(bound: int) -> st.SearchStrategy[int]:
    return st.integers(0, bound - 1)


def _read_below(stream: io.BytesIO, bound: int) -> int:
    bits = (bound - 1).bit_length()
    while True:
        value = int.from_bytes(stream.read((bits + 7) // 8), "big") % (1 << bits)
        if value < bound:
            return value


class Search:
    """`database` keeps the failing case, for `shrink` and for later runs."""

    def __init__(
        self, check: Check, devices: int, profile: Profile, database: ExampleDatabase
    ) -> None:
        self._check, self._devices, self._profile = check, devices, profile
        self._database = database
        self._fails: Predicate
        self._source = random.Random()
        self._seen: set[str] = set()

    def sweep(self, fails: Predicate, count: int, seed: int) -> Inputs | None:
        """Tries `count` distinct cases, and returns the first that fails."""
        self._source.seed(f"{seed} {self._check.name} {self._devices}")
        self._seen.clear()
        failed = self._first(fails, islice(self._new_cases(count * _ATTEMPTS_PER_CASE), count))
        if failed is None and len(self._seen) < count:
            raise ValueError(f"the test has only {len(self._seen)} distinct cases, not {count}")
        return failed

    def sweep_further(self, fails: Predicate, wanted: Callable[[], object]) -> None:
        """Goes on from the last sweep for a limited number of draws, as long as `wanted`."""
        self._first(fails, takewhile(lambda _: wanted(), self._new_cases(_FURTHER_DRAWS)))

    def replay(self, fails: Predicate) -> None:
        """Tries the cases in the database, up to the first that fails."""

        def passes_or_ends(inputs: Inputs) -> bool:
            if fails(inputs):
                raise _StillFails  # A plain failure would be shrunk, with no time limit.
            return False

        # Read-only, or Hypothesis would file that case as shrunk, and never shrink it.
        reader = Search(self._check, self._devices, self._profile, ReadOnlyDatabase(self._database))
        with contextlib.suppress(_StillFails):
            reader.shrink(passes_or_ends)
            self.shrink(lambda inputs: False)  # They all pass now, so they are dropped.

    def shrink(self, fails: Predicate) -> Inputs | None:
        """The smallest case for which `fails` holds, starting from those in the database."""
        self._fails = fails
        try:
            with contextlib.suppress(unittest.SkipTest, Unsatisfiable):  # No stored case fails.
                self._holds()
        except _Falsified as falsified:
            return falsified.inputs
        except _Abandoned as abandoned:
            raise abandoned.error from None
        return None

    def _new_cases(self, draws: int) -> Iterator[tuple[Inputs, bytes]]:
        for _ in range(draws):
            entropy = self._source.randbytes(_BYTES_PER_CASE)
            below = partial(_read_below, io.BytesIO(entropy))
            inputs = self._check.draw(Draw(below, self._devices, self._profile))
            if (text := repr(inputs)) not in self._seen:
                self._seen.add(text)
                yield inputs, entropy

    def _first(self, fails: Predicate, cases: Iterator[tuple[Inputs, bytes]]) -> Inputs | None:
        for inputs, entropy in cases:
            if fails(inputs):
                self._keep(inputs, entropy)
                return inputs
        return None

    def _keep(self, failed: Inputs, entropy: bytes) -> None:
        self._fails = lambda inputs: inputs == failed
        with contextlib.suppress(_Falsified):
            self._holds.hypothesis.fuzz_one_input(entropy)

    @cached_property
    def _holds(self) -> Any:
        # Every setting is given, so that no Hypothesis profile has a say.
        @settings(
            backend="hypothesis",
            database=self._database,
            deadline=None,
            derandomize=False,
            max_examples=100,
            phases=[Phase.reuse, Phase.shrink],
            print_blob=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @given(strategy(self._check, self._devices, self._profile))
        def holds(inputs: Inputs) -> None:
            try:
                failed = self._fails(inputs)
            except Exception as error:
                raise _Abandoned(error) from None
            if failed:
                raise _Falsified(inputs)

        return holds
