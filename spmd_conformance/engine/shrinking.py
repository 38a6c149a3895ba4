"""Shrinks a failing case with Hypothesis.

A case is drawn from a list of choices. Hypothesis is handed the failing list through a backend of
ours, which is its documented way to supply choices, and shrinks it with its own.
"""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st

from spmd_conformance.cases.choices import Choices, Trait
from spmd_conformance.cases.types import Case

_BACKEND = "spmd-conformance"


class CannotShrink(Exception):
    """Hypothesis no longer works as we use it."""


class _Fails(Exception):
    pass


class _Abandoned(BaseException):
    """Carries an error past Hypothesis, which would take it for a failure and shrink that."""


class _Drawn(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        super().__init__()
        self._draw = draw

    def choose(self, bound: int, trait: Trait | None) -> int:
        return self._draw(st.integers(0, bound - 1))

    def together(self, part: Callable[[], Any]) -> Any:
        return self._draw(_built(lambda _: part()))


@st.composite
def _built(draw: st.DrawFn, build: Callable[[st.DrawFn], Any]) -> Any:
    return build(draw)


def shrink(
    draw_case: Callable[[Choices], Case],
    failing: Sequence[int],
    fails: Callable[[Case, list[int]], bool],
) -> None:
    """Calls `fails` with ever smaller cases and their choices. The last to fail is the least."""

    def build(draw: st.DrawFn) -> tuple[Case, list[int]]:
        choices = _Drawn(draw)
        return draw_case(choices), choices.made

    _supply(failing)

    # Every setting is given, so that no Hypothesis profile has a say.
    @settings(
        backend=_BACKEND,
        database=None,
        deadline=None,
        derandomize=True,
        max_examples=5,  # It tries the simplest case first.
        phases=[Phase.generate, Phase.shrink],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(_built(build))
    def holds(drawn: tuple[Case, list[int]]) -> None:
        try:
            failed = fails(*drawn)
        except Exception as error:
            raise _Abandoned(error) from None
        if failed:
            raise _Fails

    try:
        with contextlib.suppress(_Fails), warnings.catch_warnings():
            # On Python 3.15, Hypothesis warns of its own generator.
            warnings.filterwarnings("ignore", "It looks like `register_random`")
            holds()
            raise CannotShrink("Hypothesis did not draw the failing case again")
    except _Abandoned as abandoned:
        raise abandoned.args[0] from None


def _supply(choices: Sequence[int]) -> None:
    # Documented under this path. Imported late, so that a move costs shrinking and nothing else.
    from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

    class Supplier(PrimitiveProvider):
        lifetime = "test_case"

        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self._rest = iter(choices)

        def _next(self, *arguments: Any, **options: Any) -> Any:
            return next(self._rest, 0)

        draw_integer = draw_boolean = draw_float = draw_string = draw_bytes = _next

    AVAILABLE_PROVIDERS[_BACKEND] = Supplier
