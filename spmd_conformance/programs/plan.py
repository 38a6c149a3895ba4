"""Which cases a test runs: the core, then each feature added to the core, then mixtures.

The first two are planned, so that each value of each trait occurs and then each pair, and they
are the same for every seed. The seed draws the mixtures.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from spmd_conformance.cases.choices import Choices, Planned, Random, Replayed
from spmd_conformance.cases.draw import Draw
from spmd_conformance.cases.features import features_of
from spmd_conformance.cases.types import Case
from spmd_conformance.programs.check import Check
from spmd_conformance.spec import manifest
from spmd_conformance.spec.depth import Depth, case_count
from spmd_conformance.spec.features import CORE, EVERYTHING, Features
from spmd_conformance.spec.profiles import Profile

_CORE_SHARE = 0.7
_CASES_PER_TWIN = 4
_FEATURE_SHARE = 1 / 16
_LARGER_SHARES = {"uneven": 1 / 5, "non-contiguous": 1 / 8}
_ATTEMPTS = 100
_SURVEY_DRAWS = 60
# Fewer devices form no mesh of two axes, and add nothing to what a feature is fed.
_LEAST_DEVICES_FOR_FEATURES = 3


class Drawn(NamedTuple):
    case: Case
    choices: list[int]
    allowed: Features
    traits: Sequence[int] = ()
    """Which of the choices were planned."""


class Plan:
    def __init__(
        self, check: Check, devices: int, profile: Profile, claim: Features = EVERYTHING
    ) -> None:
        self._check, self._devices, self._profile, self._claim = check, devices, profile, claim
        entry = manifest.entries().get(check.name)
        listed = entry.features[profile] if entry else survey(check, profile)
        self.needs, self._optional = frozenset(listed.needed), listed.optional
        """The features of all its cases."""
        self.left = [CORE, *filter(claim.__contains__, self._optional)]
        """The parts of the plan that `cases` has not finished."""
        self._seeded = random.Random()
        self._seen: set[str] = set()
        self._deep = False

    def features(self, case: Case) -> Features:
        return features_of(case, self._profile) | self.needs

    def draw(self, choices: Choices, allowed: Features) -> Case:
        return self._check.draw(Draw(choices, self._devices, self._profile, allowed, self._deep))

    def cases(self, depth: Depth, seed: int) -> Iterator[Drawn]:
        """All are distinct. Quick depth has too few for a plan, and takes mixtures alone."""
        check, covered = self._check, Counter[Any]()
        count = case_count(check.weight, depth, self._devices)
        planned = 0 if depth == "quick" else math.ceil(count * _CORE_SHARE)
        self._seen.clear()
        self._deep = depth == "deep"
        self._seeded.seed(f"{seed} {check.name} {self._devices}")
        fixed = random.Random(f"{check.name} {self._devices}")
        for number in range(1, planned + 1):
            yield (core := self._needed(self._new(fixed, covered, frozenset()), count))
            if number % _CASES_PER_TWIN == 0 and (twin := self._twin(core, fixed)):
                yield twin
        if planned:
            self.left = self.left[CORE in self.left :]
        if planned and self._devices >= _LEAST_DEVICES_FOR_FEATURES:
            for feature in filter(self._claim.__contains__, self._optional):
                # Its cases are the same, whichever other features are claimed.
                source, own = (
                    random.Random(f"{check.name} {self._devices} {feature}"),
                    Counter[Any](),
                )
                for _ in range(math.ceil(count * _LARGER_SHARES.get(feature, _FEATURE_SHARE))):
                    if drawn := self._new(source, own, frozenset([feature]), feature):
                        yield drawn
                self.left = [other for other in self.left if other != feature]
        for _ in range(count - planned):
            yield self._needed(self.mixture(), count)

    def mixture(self) -> Drawn | None:
        return self._new(self._seeded, None, self._claim)

    def _twin(self, drawn: Drawn, source: random.Random) -> Drawn | None:
        """The case with one of its last traits changed, for a cache that is keyed on too little."""
        for at in source.sample(drawn.traits[-3:], len(drawn.traits[-3:])):
            made = [*drawn.choices[:at], drawn.choices[at] + 1, *drawn.choices[at + 1 :]]
            if twin := self._accepted(Replayed(made), drawn.allowed):
                return twin
        return None

    def _needed(self, drawn: Drawn | None, count: int) -> Drawn:
        if drawn is None:
            raise ValueError(f"the test has only {len(self._seen)} distinct cases, not {count}")
        return drawn

    def _new(
        self, source: random.Random, covered: Any, allowed: Features, wanted: str | None = None
    ) -> Drawn | None:
        allowed |= self.needs
        for attempt in range(_ATTEMPTS):
            # The least covered values may be just those that cannot go together.
            planning = covered is not None and attempt < _ATTEMPTS // 4
            choices = Planned(source, covered) if planning else Random(source)
            if drawn := self._accepted(choices, allowed, wanted):
                return drawn
        return None

    def _accepted(
        self, choices: Choices, allowed: Features, wanted: str | None = None
    ) -> Drawn | None:
        case = self.draw(choices, allowed)
        has = self.features(case)
        if not has <= allowed or wanted not in (None, *has) or repr(case) in self._seen:
            return None
        self._seen.add(repr(case))
        if not isinstance(choices, Planned):
            return Drawn(case, choices.made, allowed)
        choices.commit()
        return Drawn(case, choices.made, allowed, choices.planned)


def survey(check: Check, profile: Profile) -> manifest.FeatureUse:
    """Learns by drawing which features a test's cases must have, and which they can have."""

    def drawn(allowed: Features) -> list[Features]:
        source, covered, found = random.Random(0), Counter[Any](), []
        for _ in range(_SURVEY_DRAWS):
            choices = Planned(source, covered)
            found.append(features_of(check.draw(Draw(choices, 4, profile, allowed)), profile))
            choices.commit()
        return found

    needed = frozenset.intersection(*drawn(frozenset())) | check.requirement.needs
    optional = frozenset().union(*drawn(EVERYTHING)) - needed
    return manifest.FeatureUse(tuple(sorted(needed)), tuple(sorted(optional)))
