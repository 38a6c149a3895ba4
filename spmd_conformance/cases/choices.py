"""Where the choices that make a case come from. Smaller numbers give simpler cases."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

Trait = tuple[str, Sequence[Hashable]]
"""The name of a choice whose coverage is planned, and its options."""


class Choices:
    def __init__(self) -> None:
        self.made: list[int] = []

    def below(self, bound: int, trait: Trait | None = None) -> int:
        if bound == 1:
            return 0
        self.made.append(self.choose(bound, trait))
        return self.made[-1]

    def choose(self, bound: int, trait: Trait | None) -> int:
        raise NotImplementedError

    def together(self, part: Callable[[], Any]) -> Any:
        """Calls a function whose choices shrinking can then delete as one."""
        return part()


class Random(Choices):
    def __init__(self, source: random.Random) -> None:
        super().__init__()
        self._source = source

    def choose(self, bound: int, trait: Trait | None) -> int:
        return self._source.randrange(bound)


class Planned(Random):
    """Gives each trait a value that it has not had yet, or else the one that has least often met
    the other values of this case. An option that is listed twice is wanted twice as often.

    `covered` counts the values and pairs of the earlier cases.
    """

    def __init__(self, source: random.Random, covered: Counter[Any]) -> None:
        super().__init__(source)
        self._covered = covered
        self._values: list[Any] = []
        self._times: Counter[str] = Counter()
        self.planned: list[int] = []
        """Where in `made` the traits are."""

    def choose(self, bound: int, trait: Trait | None) -> int:
        if trait is None:
            return super().choose(bound, trait)
        name, options = trait
        self._times[name] += 1  # The second tensor's dtype is another trait than the first's.
        covered, weights = self._covered, Counter(options)

        def worn(option: Hashable) -> tuple[bool, float, float]:
            value, weight = (name, self._times[name], option), weights[option]
            met = covered[value] + sum(covered[earlier, value] for earlier in self._values)
            return covered[value] > 0, met / weight, self._source.expovariate(weight)

        best = min(weights, key=worn)
        self._values.append((name, self._times[name], best))
        self.planned.append(len(self.made))
        return options.index(best)

    def commit(self) -> None:
        """The case will run."""
        for at, value in enumerate(self._values):
            self._covered.update([value, *((earlier, value) for earlier in self._values[:at])])


class Replayed(Choices):
    """Any list gives some case, even if the test has changed since it was made."""

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        self._rest = iter(choices)

    def choose(self, bound: int, trait: Trait | None) -> int:
        return next(self._rest, 0) % bound
