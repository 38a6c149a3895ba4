"""`verify`: checks a certificate, offline and with no backend."""

import argparse

from spmd_conformance.commands.arguments import emit, protect, say, user_path
from spmd_conformance.reports import storage
from spmd_conformance.reports.overview import overview_lines
from spmd_conformance.reports.text import printable
from spmd_conformance.reports.verification import problems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=user_path, help="a certificate.json")
    parser.add_argument(
        "--out", metavar="PAGE", type=user_path, help="if it is sound, write its page anew"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list every cause in full")


def run(arguments: argparse.Namespace) -> int:
    protect([arguments.file], arguments.out)
    certificate = storage.read_certificate(arguments.file)
    if found := problems(certificate):
        say(f"REJECTED: {arguments.file}", *(f"  {printable(p)}" for p in found))
        return 1
    report = certificate.report
    say(*overview_lines(report, arguments.verbose))
    say(
        f"The certificate is sound: all {len(report.results):,} results are there "
        f"({report.summary.cases:,} cases, depth {report.depth}), and they support this verdict.\n"
        "That shows completeness, not authorship."
    )
    if arguments.out:
        from spmd_conformance.reports.pages import certificate_page  # Jinja2 is slow to import.

        emit(certificate_page(certificate), arguments.out)
    return 0
