"""`diff`: what changed between two runs."""

import argparse

from spmd_conformance.commands.arguments import say, user_path, word
from spmd_conformance.reports import storage
from spmd_conformance.reports.changes import changes_between, diff_lines, regressed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("old", "new"):
        parser.add_argument(
            name, metavar=name.upper(), type=user_path, help="a report or certificate"
        )
    parser.add_argument("--format", type=word, choices=["text", "markdown"], default="text")


def run(arguments: argparse.Namespace) -> int:
    old, new = storage.read_report(arguments.old), storage.read_report(arguments.new)
    changes = changes_between(old, new)
    say(*diff_lines(old, new, changes, arguments.format == "markdown"))
    return int(regressed(old, new, changes))
