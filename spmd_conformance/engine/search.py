"""Goes through a test's cases.

They are not drawn by Hypothesis, whose generator starts with near-minimal cases, which a test of
ten compiles cannot afford, and mixes in constants from whichever modules are loaded.
"""

import json
import random
from collections.abc import Callable, Iterator
from itertools import islice, takewhile

from hypothesis.database import ExampleDatabase

from spmd_conformance.cases.choices import Choices, Random, Replayed
from spmd_conformance.cases.draw import Draw
from spmd_conformance.cases.types import Case
from spmd_conformance.engine.shrinking import shrink
from spmd_conformance.programs.check import Check
from spmd_conformance.spec.profiles import Profile

_ATTEMPTS_PER_CASE = 100
_FURTHER_DRAWS = 100

Predicate = Callable[[Case], bool]
Drawn = tuple[Case, list[int]]


class Search:
    """`database` keeps the failing case for later runs."""

    def __init__(
        self, check: Check, devices: int, profile: Profile, database: ExampleDatabase | None = None
    ) -> None:
        self._check, self._devices, self._profile = check, devices, profile
        self._database, self._key = database, f"{check.name} {devices}".encode()
        self._source = random.Random()
        self._seen: set[str] = set()
        self._failing: list[int] = []

    def sweep(self, fails: Predicate, count: int, seed: int) -> Case | None:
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
        """Tries the cases in the database up to the first that fails, and drops the others."""
        for stored in list(self._database.fetch(self._key)) if self._database else ():
            choices = Replayed(json.loads(stored))
            if self._first(fails, iter([(self._draw(choices), choices.made)])):
                return
            self._database.delete(self._key, stored)  # type: ignore[union-attr]

    def shrink(self, fails: Predicate) -> None:
        """Calls `fails` with ever smaller cases. The last for which it holds is the least."""
        shrink(self._draw, self._failing, lambda *drawn: bool(self._first(fails, iter([drawn]))))

    def _draw(self, choices: Choices) -> Case:
        return self._check.draw(Draw(choices, self._devices, self._profile))

    def _new_cases(self, draws: int) -> Iterator[Drawn]:
        for _ in range(draws):
            choices = Random(self._source)
            if (text := repr(case := self._draw(choices))) not in self._seen:
                self._seen.add(text)
                yield case, choices.made

    def _first(self, fails: Predicate, cases: Iterator[Drawn]) -> Case | None:
        for case, choices in cases:
            if fails(case):
                if self._database:
                    self._database.delete(self._key, json.dumps(self._failing).encode())
                    self._database.save(self._key, json.dumps(choices).encode())
                self._failing = choices
                return case
        return None
