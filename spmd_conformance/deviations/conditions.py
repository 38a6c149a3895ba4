"""Refuses a `when` that can never hold, since a misspelt fact would silently cover nothing."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice, product

from spmd_conformance.cases.choices import Random
from spmd_conformance.cases.draw import DTYPES, Draw
from spmd_conformance.cases.notation import SIZES, Fact, Facts, facts
from spmd_conformance.deviations.model import Deviation, alternatives, plain
from spmd_conformance.errors import InputError
from spmd_conformance.programs.check import Check
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.operators import SURVEYED_BY

_DRAWS = 4000
_MAX_LISTED = 40
# An entry may list values of these that its tests do not draw yet.
_ALWAYS_POSSIBLE: dict[str, Sequence[Fact]] = {"dtype": DTYPES, "size": SIZES}


def check_conditions(entry: Deviation, checks: Iterable[Check]) -> None:
    """Which facts exist is learnt by drawing cases, until all that `entry` names were seen."""
    own = [check for check in checks if check.requirement.id in entry.requirements]
    seen: Facts = {}
    problem = None
    for found in islice(_facts_of_cases(own), _DRAWS):
        for name, values in found.items():
            trait = name.partition(".")[2]
            seen.setdefault(name, set(_ALWAYS_POSSIBLE.get(trait, ()))).update(values)
        if not (problem := next(_problems(entry, seen), None)):
            return
    raise InputError(f"deviation {entry.id!r}: {problem}")


def _facts_of_cases(checks: Sequence[Check]) -> Iterator[Facts]:
    source = random.Random(0)
    for devices, check in cycle(product((8, 4, 3, 2, 1), checks)):
        for profile in check.profiles if devices >= check.min_devices else ():
            inputs = check.draw(Draw(Random(source), devices, profile, deep=True))
            yield facts({**inputs, **check_facts(check, devices)})


def check_facts(check: Check, devices: int) -> dict[str, Fact | None]:
    """What a condition can name beside a case's inputs."""
    return {"devices": devices, "test": check.test.__name__, "variant": check.variant}


def _problems(entry: Deviation, seen: Facts) -> Iterator[str]:
    tests = f"the tests of {', '.join(entry.requirements)}"
    for condition in entry.conditions:
        for name, wanted in condition.items():
            if name not in seen:
                # The traits of a tensor are the same whatever it is called.
                tensor = name.partition(".")[0]
                near = [n for n in seen if n.startswith(f"{tensor}.")]
                names = near or {f"{n.partition('.')[0]}.*" if "." in n else n for n in seen}
                yield f"{tests} have no fact {name!r} (they have {_listed(names)})"
                continue
            if name == "operator" and SURVEYED_BY in entry.requirements:
                continue  # These come from torch, and another version has others.
            for value in alternatives(wanted):
                if not _possible(name, value, seen[name]):
                    yield f"in {tests}, {name} is never {value!r} (it is {_listed(seen[name])})"


def _possible(name: str, value: Fact, seen: set[Fact]) -> bool:
    if isinstance(value, str):
        return plain(value) in map(plain, seen)
    # Numbers and flags can depend on device counts that were not drawn.
    return type(value) in map(type, seen) and (name != "devices" or 1 <= value <= MAX_DEVICES)


def _listed(values: Iterable[Fact]) -> str:
    words = sorted(
        str(value).lower() if isinstance(value, bool) else str(value) for value in values
    )
    return ", ".join(words[:_MAX_LISTED]) + ", ..." * (len(words) > _MAX_LISTED)
