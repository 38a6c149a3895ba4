"""`draft`: a first deviations file for a backend with many failures."""

import argparse
import shlex
import tempfile
from pathlib import Path

from spmd_conformance.commands.arguments import user_path
from spmd_conformance.deviations import model
from spmd_conformance.deviations.draft import draft, entry_text, file_heading
from spmd_conformance.errors import InputError
from spmd_conformance.files import read_text, write_atomically
from spmd_conformance.reports import storage
from spmd_conformance.reports.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", metavar="REPORT", type=user_path, help="a report or certificate")
    add("--out", metavar="FILE", type=user_path, required=True, help="added to, if it exists")


def run(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out
    report = storage.read_report(arguments.report)
    environment = report.environment
    entries, left_out = draft(report)
    text = file_heading(environment)
    if out.exists():
        existing = model.read(out)
        if existing.backend.lower() not in map(
            str.lower, (environment.backend, environment.family)
        ):
            raise InputError(f"{out} is for {existing.backend}, not for {environment.backend}")
        names = {entry.id for entry in existing.deviation}
        entries = [entry for entry in entries if entry.id not in names]
        text = read_text(out, model.MAX_BYTES)
    try:
        content = (text + "".join(map(entry_text, entries))).encode()
        _check_loads(content)
    except (ValueError, TypeError, AttributeError, LookupError, InputError) as error:
        raise InputError(f"cannot draft {out} from {arguments.report}: {error}") from error
    for line in left_out:
        print(f"Left out {printable(line)}")
    if not entries:
        print(f"Nothing to add to {out}.")
        return 0
    write_atomically(out, content)
    print(
        f"Added {counted(len(entries), 'unexplained deviation')} to {out}: narrow and explain "
        f"each.\nRun with --spmd-deviations {shlex.quote(str(out))}. A test then searches on, and "
        "may fail in a new way: draft again."
    )
    return 0


def _check_loads(content: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "draft.toml")
        path.write_bytes(content)
        model.read(path)
