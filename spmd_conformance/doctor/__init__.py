"""`doctor`: what is installed, which devices were found, and what is wrong with the set-up."""

import argparse
import textwrap

from spmd_conformance.doctor.findings import examine
from spmd_conformance.reports.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device-type",
        "--spmd-device-type",
        metavar="TYPE",
        type=lambda text: text.strip().upper(),
        help="the hardware that you mean to use, such as TPU or NEURON; it is never started",
    )


def run(arguments: argparse.Namespace) -> int:
    sections, faults = examine(arguments.device_type)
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


def _wrapped(label: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        100,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
