"""A program, and one run of it: place the inputs, call the body, read what is demanded."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from spmd_conformance.backends.protocol import Backend, Rank
from spmd_conformance.cases.types import Case
from spmd_conformance.programs.demands import Demand
from spmd_conformance.programs.inputs import place
from spmd_conformance.programs.observations import observe
from spmd_conformance.spec.profiles import Profile

Mode = Literal["spmd", "ranks"]


class Program(NamedTuple):
    inputs: dict[str, Any]
    """See `inputs.place`."""
    body: Callable[..., dict[str, Any]]
    """Gets the backend (one rank, in mode "ranks") and the placed inputs. Returns its outputs."""
    demands: Demand | Mapping[str, Demand]
    """One for all outputs, or one for each. Outputs are read in the order that the body gives."""
    isolated: bool | str = False
    """It shares no cached plan with other programs, unless they give the same text. Where any
    operator may meet any other, a bug that spoils a plan would show in whichever case came next."""

    def demand(self, output: str) -> Demand:
        return self.demands if isinstance(self.demands, Demand) else self.demands[output]


class Job(NamedTuple):
    """One case of a test. Each process builds the program for itself, so a body may be a lambda."""

    test: Callable[..., Program]
    case: Case
    mode: Mode
    devices: int

    def program(self, profile: Profile) -> Program:
        """Beside the case, a test may take the `profile` and the number of `devices`."""
        about = {"profile": profile, "devices": self.devices}
        return self.test(**self.case, **{k: about[k] for k in _parameters(self.test) & set(about)})


def run(
    backend: Backend, job: Job, around_body: AbstractContextManager[Any] | None = None
) -> dict[str, Any]:
    """The observations, by name."""
    program = job.program(backend.profile)
    if job.mode == "ranks":
        by_rank = backend.on_every_rank(partial(_on_one_rank, job, backend.profile))
        return {
            name_on_rank(name, rank): observe(backend, tensor, program.demand(name))
            for rank, outputs in by_rank.items()
            for name, tensor in outputs.items()
        }
    if program.isolated is True or program.isolated != backend._isolated:
        backend.clear_caches()
    backend._isolated = program.isolated
    return _on_the_mesh(backend, program, around_body)


def _on_the_mesh(
    backend: Backend, program: Program, around_body: AbstractContextManager[Any] | None
) -> dict[str, Any]:
    # The inputs outlive the reading, as in a user's script: a lazy backend syncs what is alive.
    inputs = place(backend, program.inputs)
    with around_body or nullcontext():
        outputs = program.body(backend, **inputs)
    return {name: observe(backend, value, program.demand(name)) for name, value in outputs.items()}


def name_on_rank(output: str, rank: int) -> str:
    return f"{output} on rank {rank}"


def _on_one_rank(job: Job, profile: Profile, rank: Rank) -> dict[str, Any]:
    program = job.program(profile)
    return program.body(rank, **place(rank, program.inputs))


@cache
def _parameters(test: Callable[..., Program]) -> set[str]:
    return set(inspect.signature(test).parameters)
