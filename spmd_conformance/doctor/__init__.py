"""`doctor`: what is installed, which devices were found, and what is wrong with the set-up."""

import argparse
import platform
import textwrap
from collections.abc import Iterator

from spmd_conformance import hardware
from spmd_conformance.doctor import probe
from spmd_conformance.doctor.findings import PACKAGES, Fault, examine
from spmd_conformance.hosts.links import HostLost, Link, agents
from spmd_conformance.hosts.messages import Examine, Examined
from spmd_conformance.reports.text import counted, printable

_ALIKE_ON_ALL_HOSTS = [*(("Installed", name) for name in PACKAGES), ("Devices", "TPU")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device-type",
        "--spmd-device-type",
        metavar="TYPE",
        type=lambda text: text.strip().upper(),
        help="the hardware that you mean to use, such as TPU or NEURON; it is never started",
    )


def device_type(arguments: argparse.Namespace) -> str:
    return arguments.device_type or ("TPU" if hardware.count_tpu_chips() else "CPU")


def examined(device_type: str | None) -> Examined:
    sections, faults = examine(device_type)
    return Examined(sections, list(faults))


def run(arguments: argparse.Namespace) -> int:
    links = agents()
    for link in links:
        link.ask(Examine(arguments.device_type))
    sections, faults = examine(arguments.device_type)
    if links:
        sections["Hosts"] = {"host 0": f"{platform.node()}, which is described above"}
    for link in links:
        found = list(_faults_of(link, sections))
        sections["Hosts"][f"host {link.index}"] = f"{link.name}, {counted(len(found), 'fault')}"
        faults += found
    for title, rows in sections.items():
        print(title)
        for name, text in rows.items():
            print(printable(f"  {name:<18} {text}"))
        print()
    for fault in faults:
        for label, text in (("FAULT: ", fault.problem), ("  Cure: ", fault.cure)):
            print(_wrapped(label, text))
        print()
    print(f"{counted(len(faults), 'fault')} found." if faults else "No faults found.")
    return 1 if faults else 0


def _faults_of(link: Link, ours: dict[str, dict[str, str]]) -> Iterator[Fault]:
    try:
        theirs = link.answer(Examined, probe.SECONDS)
    except HostLost as lost:
        yield Fault(f"{lost}.", "Run `spmd-conformance doctor` there, and read its output.")
        return
    for problem, cure in theirs.faults:
        yield Fault(f"on {link}: {problem}", cure)
    for section, name in _ALIKE_ON_ALL_HOSTS:
        here, there = ours[section][name], theirs.sections[section][name]
        if here != there:
            problem = f"on {link}, {name} is {there}; on the first host it is {here}."
            yield Fault(problem, "Set all hosts up alike.")


def _wrapped(label: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        100,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
