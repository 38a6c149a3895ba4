"""Draws a test's cases with Hypothesis, and shrinks a failing one.

Cases come from seeded bytes, through Hypothesis's `fuzz_one_input`. Its usual generator starts
with near-minimal cases, which a test of ten compiles cannot afford, and mixes in constants from
whichever modules are loaded, so that selecting one test would change its cases.
"""

import contextlib
import random
import unittest
from collections.abc import Callable
from functools import cache
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.database import ExampleDatabase
from hypothesis.errors import Unsatisfiable

from spmd_conformance.cases.check import Check
from spmd_conformance.cases.draw import Draw
from spmd_conformance.cases.types import Inputs
from spmd_conformance.spec.profiles import Profile

_BYTES_PER_CASE = 4096
_ATTEMPTS_PER_CASE = 100

Predicate = Callable[[Inputs], bool]


class _Falsified(Exception):
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs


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


class Search:
    """`database` keeps the failing case, for `shrink` and for later runs."""

    def __init__(
        self, check: Check, devices: int, profile: Profile, database: ExampleDatabase
    ) -> None:
        self._fails: Predicate
        self._name = f"{check.name} {devices}"

        # Every setting is given, so that no Hypothesis profile has a say.
        @settings(
            backend="hypothesis",
            database=database,
            deadline=None,
            derandomize=False,
            max_examples=100,
            phases=[Phase.reuse, Phase.shrink],
            print_blob=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @given(strategy(check, devices, profile))
        def holds(inputs: Inputs) -> None:
            if self._fails(inputs):
                raise _Falsified(inputs)

        self._holds: Any = holds

    def sweep(self, fails: Predicate, count: int, seed: int) -> Inputs | None:
        """Tries `count` distinct cases, and returns the first that fails."""
        seen: set[str] = set()

        def fails_if_new(inputs: Inputs) -> bool:
            before = len(seen)
            seen.add(repr(inputs))
            return len(seen) > before and fails(inputs)

        self._fails = fails_if_new
        entropy = random.Random(f"{seed} {self._name}")
        try:
            for _ in range(count * _ATTEMPTS_PER_CASE):
                self._holds.hypothesis.fuzz_one_input(entropy.randbytes(_BYTES_PER_CASE))
                if len(seen) == count:
                    return None
        except _Falsified as falsified:
            return falsified.inputs
        raise ValueError(f"the test has only {len(seen)} distinct cases, not {count}")

    def shrink(self, fails: Predicate) -> Inputs | None:
        """The smallest case for which `fails` holds, starting from those in the database."""
        self._fails = fails
        try:
            with contextlib.suppress(unittest.SkipTest, Unsatisfiable):  # No stored case fails.
                self._holds()
        except _Falsified as falsified:
            return falsified.inputs
        return None
