"""`schema`: the JSON Schema of a stored format."""

import argparse
import json

from spmd_conformance.commands.arguments import say, word
from spmd_conformance.reports.schema import Certificate, Report
from spmd_conformance.reports.storage import json_schema

_KINDS: dict[str, type[Report | Certificate]] = {"report": Report, "certificate": Certificate}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", type=word, choices=list(_KINDS))


def run(arguments: argparse.Namespace) -> int:
    say(json.dumps(json_schema(_KINDS[arguments.kind]), indent=2))
    return 0
