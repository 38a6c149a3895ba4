"""Where the choices that make a case come from. Smaller numbers give simpler cases."""

import random
from collections.abc import Callable, Sequence
from typing import Any


class Choices:
    def __init__(self) -> None:
        self.made: list[int] = []

    def below(self, bound: int, trait: Any = None) -> int:
        if bound == 1:
            return 0
        self.made.append(self.choose(bound, trait))
        return self.made[-1]

    def choose(self, bound: int, trait: Any) -> int:
        raise NotImplementedError

    def together(self, part: Callable[[], Any]) -> Any:
        """Calls a function whose choices shrinking can then delete as one."""
        return part()


class Random(Choices):
    def __init__(self, source: random.Random) -> None:
        super().__init__()
        self._source = source

    def choose(self, bound: int, trait: Any) -> int:
        return self._source.randrange(bound)


class Replayed(Choices):
    """Any list gives some case, even if the test has changed since it was made."""

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        self._rest = iter(choices)

    def choose(self, bound: int, trait: Any) -> int:
        return next(self._rest, 0) % bound
