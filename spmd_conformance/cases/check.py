"""The decorator that makes a program a conformance test."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from spmd_conformance.cases.draw import Draw
from spmd_conformance.cases.types import Inputs
from spmd_conformance.spec.profiles import PROFILES, Profile
from spmd_conformance.spec.requirements import REQUIREMENTS, Requirement

Mode = Literal["spmd", "ranks"]
Program = Callable[..., dict[str, Any]]
P = TypeVar("P", bound=Program)


@dataclass(frozen=True)
class Check:
    """One test: a program, the requirement that it checks, and the source of its inputs."""

    program: Program
    requirement: Requirement
    variant: str | None
    inputs: Callable[..., Inputs]
    weight: int | None
    mode: Mode
    profiles: tuple[Profile, ...]
    min_devices: int
    snapshot: Callable[[dict[str, Any], int], None] | None

    @property
    def name(self) -> str:
        """The stable id, such as `test_copy.py::test_clone[pending]`."""
        module = self.program.__module__.rpartition(".")[2]
        suffix = "" if self.variant is None else f"[{self.variant}]"
        return f"{module}.py::{self.program.__name__}{suffix}"

    def draw(self, draw: Draw) -> Inputs:
        return self.inputs(draw) if self.variant is None else self.inputs(draw, self.variant)

    def applies(self, profile: Profile, devices: int) -> bool:
        return profile in self.profiles and devices >= self.min_devices


def conformance(
    requirement: str,
    inputs: Callable[..., Inputs],
    *,
    cases: int | None,
    variants: Iterable[str] | None = None,
    mode: Mode = "spmd",
    profiles: tuple[Profile, ...] = PROFILES,
    min_devices: int = 1,
    snapshot: Callable[[dict[str, Any], int], None] | None = None,
) -> Callable[[P], P]:
    """Runs the decorated program on the reference and on the backend, and compares the results.

    The program gets the backend (or one rank, in mode "ranks") and the inputs as keywords, and
    returns its observations by name. `inputs(draw)` builds one case; with `variants` it is
    `inputs(draw, variant)`, and each variant is a test of its own. `cases` is the number of
    cases at standard depth, or None if there is one fixed case. `snapshot(observations, devices)`
    may assert more about what the backend gave. Decorators can be stacked, if their variants
    differ.
    """
    demanded = REQUIREMENTS[requirement]
    allowed = tuple(profile for profile in demanded.profiles if profile in profiles)

    def decorate(program: P) -> P:
        names: Iterable[str | None] = [None] if variants is None else variants
        checks = [
            Check(program, demanded, name, inputs, cases, mode, allowed, min_devices, snapshot)
            for name in names
        ]
        program.__dict__["checks"] = [*checks, *checks_of(program)]
        return program

    return decorate


def checks_of(candidate: object) -> Iterator[Check]:
    return iter(getattr(candidate, "__dict__", {}).get("checks", ()))
