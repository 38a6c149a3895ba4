"""Runs a command on all hosts: the first carries it out, and the others serve it."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from spmd_conformance.cli import INTERRUPTED
from spmd_conformance.errors import InputError
from spmd_conformance.hardware import import_torch_alone
from spmd_conformance.hosts import links
from spmd_conformance.hosts.links import Link
from spmd_conformance.hosts.meeting import Meeting
from spmd_conformance.hosts.messages import End, Examine, Exit, Load, Loaded, Run, Start, Trouble
from spmd_conformance.hosts.place import Place
from spmd_conformance.imports import quick_imports
from spmd_conformance.reports.text import printable
from spmd_conformance.workers.client import ServerLost


def on_all_hosts(
    command: Callable[[], int], place: Place, words: Sequence[str], bad_input: int
) -> int:
    """Returns the first host's exit code. `bad_input` is the code that an InputError gets."""
    own = _own_options(words)
    meeting = Meeting(place, own.spmd_start_timeout)
    if place.index:
        links.publish(len(place.names))
        with contextlib.closing(meeting.join()) as link:
            return _serve(link, place, own)
    code, reason = 1, "The first host's output tells how the run went."
    try:
        try:
            meeting.gather()
        except InputError as error:
            reason = f"The run did not start: {error}"
            raise
        links.publish(len(place.names), meeting.links)
        code = int(command())
    except (InputError, KeyboardInterrupt) as stop:
        code = bad_input if isinstance(stop, InputError) else INTERRUPTED
        raise
    finally:
        meeting.part(code, reason)
    return code


def _own_options(words: Sequence[str]) -> argparse.Namespace:
    """The few that each host takes from its own command line."""
    parser = argparse.ArgumentParser("spmd-conformance", add_help=False, allow_abbrev=False)
    parser.add_argument("--spmd-backend", default="")
    parser.add_argument("--spmd-option", action="append", default=[])
    parser.add_argument("--spmd-start-timeout", type=float, default=180)
    return parser.parse_known_args(list(map(str, words)))[0]


def _serve(link: Link, place: Place, own: argparse.Namespace) -> int:
    print(f"This is host {place.index} of {len(place.names)}. It works for {link}.", flush=True)
    agent: Any = None
    with contextlib.ExitStack() as stack:
        while not isinstance(request := link.receive(), Exit):
            try:
                match request:
                    case Examine():
                        from spmd_conformance.doctor import examined

                        link.send(examined(request.device_type))
                    case Load():
                        agent = stack.enter_context(
                            contextlib.closing(_load(request, link, place, own))
                        )
                        link.send(Loaded(agent.description.environment))
                    case Start() | Run() | End():
                        link.send(agent.handle(request))
            except (InputError, ServerLost) as error:
                link.send(Trouble(str(error)))
    print(printable(request.reason), file=sys.stderr if request.code else sys.stdout)
    return request.code


def _load(request: Load, link: Link, place: Place, own: argparse.Namespace) -> Any:
    with quick_imports():
        import_torch_alone()
        from spmd_conformance.engine.agent import Agent, chosen
        from spmd_conformance.plugin.options import backend_option

    choice = chosen(request, own.spmd_backend, dict(map(backend_option, own.spmd_option)))
    return Agent(link, place.index, choice, own.spmd_start_timeout)
