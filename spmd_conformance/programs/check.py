"""The decorator that makes a function a conformance test."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from spmd_conformance.cases.draw import Draw
from spmd_conformance.cases.types import Case
from spmd_conformance.programs.program import Job, Mode, Program
from spmd_conformance.spec.profiles import PROFILES, Profile
from spmd_conformance.spec.requirements import REQUIREMENTS, Requirement

Test = TypeVar("Test", bound=Callable[..., Program])


class Variant(NamedTuple):
    name: str | None
    parameters: dict[str, Any]


def named(name: str) -> list[Variant]:
    """One variant, for a source that has no parameters."""
    return [Variant(name, {})]


def each(**options: Any) -> list[Variant]:
    """A variant for each combination, named by its values.

    An option is one value, a list or tuple of values, or a dict of values by their names.
    """

    def by_name(given: Any) -> list[tuple[str, Any]]:
        if isinstance(given, dict):
            return list(given.items())
        return [(value, value) for value in (given if isinstance(given, list | tuple) else [given])]

    return [
        Variant(
            "-".join(name for name, _ in chosen if name),
            {option: value for option, (_, value) in zip(options, chosen, strict=True)},
        )
        for chosen in itertools.product(*map(by_name, options.values()))
    ]


@dataclass(frozen=True)
class Check:
    """One variant of a test, with the requirement that it checks and the source of its cases."""

    test: Callable[..., Program]
    requirement: Requirement
    variant: str | None
    parameters: dict[str, Any]
    source: Callable[..., Case]
    weight: int | None
    mode: Mode
    profiles: tuple[Profile, ...]
    min_devices: int

    @property
    def name(self) -> str:
        """The stable id, such as `test_copy.py::test_clone[pending]`."""
        module = self.test.__module__.rpartition(".")[2]
        suffix = "" if self.variant is None else f"[{self.variant}]"
        return f"{module}.py::{self.test.__name__}{suffix}"

    def draw(self, draw: Draw) -> Case:
        return self.source(draw, **self.parameters)

    def job(self, case: Case, devices: int) -> Job:
        return Job(self.test, case, self.mode, devices)

    def applies(self, profile: Profile, devices: int) -> bool:
        return profile in self.profiles and devices >= self.min_devices


def conformance(
    requirement: str,
    source: Callable[..., Case],
    variants: Sequence[Variant] = (Variant(None, {}),),
    *,
    cases: int | None,
    mode: Mode = "spmd",
    profiles: tuple[Profile, ...] = PROFILES,
    min_devices: int = 1,
) -> Callable[[Test], Test]:
    """The decorated function gets a case as keywords, and returns the `Program` that checks it.

    `source(draw, **parameters)` draws one case. Each variant is a test of its own, and its
    parameters must fit the annotations of `source`. `cases` is the number of cases at standard
    depth, or None if there is one fixed case. Decorators can be stacked, if their variants differ.
    """
    demanded = REQUIREMENTS[requirement]
    allowed = tuple(profile for profile in demanded.profiles if profile in profiles)
    for variant in variants:
        _check_parameters(source, variant)

    def decorate(test: Test) -> Test:
        checks = [
            Check(test, demanded, *variant, source, cases, mode, allowed, min_devices)
            for variant in variants
        ]
        test.__dict__["checks"] = [*checks, *checks_of(test)]
        return test

    return decorate


def checks_of(candidate: object) -> Iterator[Check]:
    return iter(getattr(candidate, "__dict__", {}).get("checks", ()))


def _check_parameters(source: Callable[..., Case], variant: Variant) -> None:
    types = inspect.get_annotations(source)
    for name, value in variant.parameters.items():
        where = f"variant {variant.name} of {source.__name__}"
        if name not in types:
            raise TypeError(f"{where}: it has no annotated parameter {name!r}")
        try:
            msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            raise TypeError(f"{where}: {name}: {error}") from None
