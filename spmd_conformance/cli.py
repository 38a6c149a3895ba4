"""The `spmd-conformance` command. Only the chosen command's module is imported."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from spmd_conformance import __version__
from spmd_conformance.errors import InputError
from spmd_conformance.hosts.place import find_place
from spmd_conformance.reports.text import printable

BAD_INPUT = 2
INTERRUPTED = 130
READER_GONE = 141

# Each module has `add_arguments(parser)` and `run(arguments) -> int`. Those that use all
# hosts also have `device_type(arguments)`, which tells whether to look for a TPU slice.
_COMMANDS = {
    "run": ("commands.run", "run the suites; takes pytest's arguments"),
    "certify": ("commands.certify", "run every test, and write a certificate with the verdict"),
    "verify": ("commands.verify", "check that a certificate is whole and its verdict follows"),
    "merge": ("commands.merge", "join the reports of a run that was split over several jobs"),
    "diff": ("commands.diff", "list the regressions and fixes between two reports"),
    "report": ("commands.report", "show reports side by side, as a web page or as Markdown"),
    "draft": ("commands.draft", "draft a deviations file from a report's failures"),
    "doctor": ("doctor", "say what is installed, and explain faults in the set-up"),
    "schema": ("commands.schema", "print the JSON Schema of reports or certificates"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="spmd-conformance",
        description="Tells whether a PyTorch SPMD backend shards tensors correctly.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    name = parser.parse_args(words[:1]).command
    module = importlib.import_module(f"spmd_conformance.{_COMMANDS[name][0]}")
    try:
        if name == "run":  # pytest reads its own arguments, --help included.
            return module.run_suites(words[1:])
        module.add_arguments(commands.choices[name])
        arguments = commands.choices[name].parse_args(words[1:])
        if hasattr(module, "device_type") and (place := find_place(module.device_type(arguments))):
            from spmd_conformance.commands.together import on_all_hosts

            return on_all_hosts(lambda: module.run(arguments), place, words[1:], BAD_INPUT)
        return module.run(arguments)
    except InputError as error:
        print(f"spmd-conformance {name}: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As in `| head`. Python would try to flush once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE
