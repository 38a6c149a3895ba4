"""`report`: runs side by side."""

import argparse

from spmd_conformance.commands.arguments import emit, protect, user_path, word
from spmd_conformance.errors import InputError
from spmd_conformance.reports import markdown, operator_table, storage
from spmd_conformance.reports.pages import report_page

_FORMAT_OF_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown"}
_AS_LINES = {
    "markdown": markdown.job_summary,
    "scoreboard": markdown.scoreboard,
    "operators": operator_table.table,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", type=user_path, nargs="+", help="reports or certificates")
    add("--out", metavar="PAGE", type=user_path, help="(default: standard output)")
    add(
        "--format",
        type=word,
        choices=["html", *_AS_LINES],
        help="a web page, a job summary, only its table, or a table of the operators "
        "(default: as the suffix of --out "
        "says, or markdown without --out)",
    )


def run(arguments: argparse.Namespace) -> int:
    out = arguments.out
    protect(arguments.files, out)
    # `report --out *.json` would otherwise put a page in place of the first report.
    kind = arguments.format or (_FORMAT_OF_SUFFIX.get(out.suffix.lower()) if out else "markdown")
    if kind is None:
        raise InputError(f"--out {out} ends in neither .html nor .md: rename it, or give --format")
    reports = [storage.read_report(path) for path in dict.fromkeys(arguments.files)]
    if kind == "html":
        emit(report_page(reports), out)
    else:
        emit("\n".join(_AS_LINES[kind](reports)) + "\n", out)
    return 0
