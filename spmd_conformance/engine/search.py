"""Finds the cases of a test that fail, smaller ones, and those that failed in earlier runs."""

import json
from collections.abc import Callable, Iterator

from hypothesis.database import ExampleDatabase

from spmd_conformance.cases.choices import Replayed
from spmd_conformance.cases.types import Case
from spmd_conformance.engine.shrinking import shrink
from spmd_conformance.programs.plan import Drawn, Plan


class Search:
    """`database` keeps failing cases under `key`, for later runs."""

    def __init__(self, plan: Plan, database: ExampleDatabase | None = None, key: str = "") -> None:
        self.plan, self._database, self._key = plan, database, key.encode()

    def stored(self) -> Iterator[Drawn]:
        """Each is dropped once it has run. If it fails again, `keep` stores it anew."""
        for record in list(self._database.fetch(self._key)) if self._database else ():
            made, allowed = json.loads(record)
            choices = Replayed(made)
            self._database.delete(self._key, record)  # type: ignore[union-attr]
            yield Drawn(
                self.plan.draw(choices, frozenset(allowed)), choices.made, frozenset(allowed)
            )

    def keep(self, failing: Drawn, instead_of: Drawn | None = None) -> None:
        if self._database:
            if instead_of:
                self._database.delete(self._key, _record(instead_of))
            self._database.save(self._key, _record(failing))

    def shrink(self, failing: Drawn, fails: Callable[[Case], bool]) -> None:
        """Calls `fails` with ever smaller cases. The last for which it holds is the least."""
        allowed = failing.allowed

        def still_fails(case: Case, choices: list[int]) -> bool:
            nonlocal failing
            if not (self.plan.features(case) <= allowed and fails(case)):
                return False
            self.keep(smaller := Drawn(case, choices, allowed), instead_of=failing)
            failing = smaller
            return True

        shrink(lambda choices: self.plan.draw(choices, allowed), failing.choices, still_fails)


def _record(drawn: Drawn) -> bytes:
    return json.dumps([drawn.choices, sorted(drawn.allowed)]).encode()
