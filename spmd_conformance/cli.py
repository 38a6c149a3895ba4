"""The `spmd-conformance` command. Only the chosen command's module is imported."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from spmd_conformance import __version__
from spmd_conformance.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130

# Each module has `add_arguments(parser)` and `run(arguments) -> int`.
_COMMANDS = {
    "run": ("commands.run", "run the suites; takes pytest's arguments"),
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
        return module.run(commands.choices[name].parse_args(words[1:]))
    except InputError as error:
        print(f"spmd-conformance {name}: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
