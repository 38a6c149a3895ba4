"""`certify`: a whole run, kept as it goes, and the certificate that it earns."""

import argparse
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

import filelock

from spmd_conformance.commands.arguments import say, user_path, word
from spmd_conformance.commands.clean_pytest import run_pytest
from spmd_conformance.commands.run import suite_arguments
from spmd_conformance.errors import InputError
from spmd_conformance.files import check_writable, write_atomically
from spmd_conformance.reports import journal, privacy, schema, storage
from spmd_conformance.reports.journal import Journal
from spmd_conformance.reports.overview import overview_lines
from spmd_conformance.reports.pages import certificate_page
from spmd_conformance.reports.schema import Certificate
from spmd_conformance.reports.text import counted
from spmd_conformance.reports.verdict import CERTIFYING_DEPTHS, verdict_of
from spmd_conformance.reports.verification import problems

CERTIFICATE, PAGE, JOURNAL = "certificate.json", "certificate.html", "journal.jsonl"
UNFINISHED = 3
_USAGE_ERROR = 4  # pytest's
_OPTION = "--spmd-option"

# None of these can select tests. The plugin checks their values.
_RUN_OPTIONS = {
    "--spmd-backend": ("NAME", "xla (default), dtensor, reference, a plugin, or module:Class"),
    "--spmd-devices": ("COUNTS", "emulated device counts (default: 1,2,4,8)"),
    "--spmd-device-type": ("TYPE", "CPU (default), TPU, or other hardware that the backend knows"),
    _OPTION: ("NAME=VALUE", "an option of the backend; repeatable"),
    "--spmd-without": ("FEATURES", "what is not claimed, such as float64,int16; repeatable"),
    "--spmd-depth": ("DEPTH", "standard (default) or deep"),
    "--spmd-seed": ("N", "which cases are drawn (default: 0, or a new seed at deep depth)"),
    "--spmd-timeout": ("SECONDS", "time limit per case"),
    "--spmd-start-timeout": ("SECONDS", "time limit for starting the backend"),
    "--spmd-shrink": ("SECONDS", "time spent on making each failure small"),
    "--spmd-shared-dir": ("FOLDER", "on several hosts: one that all see, for checkpoints"),
    "--numprocesses": ("N", "processes that share the tests, on emulated devices"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", type=user_path, required=True, help="where the files are written")
    earlier = parser.add_mutually_exclusive_group().add_argument
    earlier("--resume", action="store_true", help="complete the unfinished run in DIR")
    earlier("--overwrite", action="store_true", help="discard the run or certificate in DIR")
    for name, (metavar, text) in _RUN_OPTIONS.items():
        flags = ["-n", name] if name == "--numprocesses" else [name]
        option = add(*flags, dest=name, metavar=metavar, action="append", help=text)
        if name == "--spmd-depth":
            option.type, option.choices = word, CERTIFYING_DEPTHS


def device_type(arguments: argparse.Namespace) -> str:
    """Only the first host has the journal, so on a slice `--resume` needs the type again."""
    return (vars(arguments)["--spmd-device-type"] or ["CPU"])[-1].strip().upper()


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.out
    for name in (CERTIFICATE, PAGE, JOURNAL):
        check_writable(folder / name)
    try:
        with filelock.FileLock(folder / ".lock", blocking=False):
            return _certify(folder, arguments)
    except filelock.Timeout:
        raise InputError(f"another certify is running in {folder}") from None


def _certify(folder: Path, arguments: argparse.Namespace) -> int:
    earlier = _earlier_options(folder, arguments)
    options = {name: given for name in _RUN_OPTIONS if (given := vars(arguments)[name])}
    backend_options = _backend_options(earlier.get(_OPTION, []), options.get(_OPTION, []))
    options = earlier | options | {_OPTION: backend_options}
    discarded = _take(folder / JOURNAL) if arguments.overwrite else None
    status = run_pytest(
        [
            *suite_arguments(),
            *("-p", "spmd_conformance.commands.certify_plugin", "-p", "xdist.plugin"),
            *("-p", "no:cacheprovider", "-p", "no:tmpdir", "--tb=no", "-rN"),
            f"--spmd-journal={folder / JOURNAL}",
            f"--spmd-repro-dir={folder / 'repro'}",
            *(f"{name}={value}" for name, values in options.items() for value in values),
        ]
    )
    if status == _USAGE_ERROR:
        if discarded:  # A mistyped option costs nothing.
            write_atomically(folder / JOURNAL, discarded)
        raise InputError("no test was run")
    kept = journal.recover(folder / JOURNAL)
    if kept is None:
        print("Stopped before the first test. There is no certificate.", file=sys.stderr)
        return UNFINISHED
    return _conclude(folder, kept)


def _backend_options(earlier: list[str], given: list[str]) -> list[str]:
    """The journal holds no secret, so each must be given again."""
    again = {text.partition("=")[0].strip().lower().replace("-", "_") for text in given}
    kept = [text for text in earlier if text.partition("=")[0] not in again]
    if hidden := [text for text in kept if text.partition("=")[2] == privacy.HIDDEN]:
        names = (text.partition("=")[0] for text in hidden)
        raise InputError(f"secret options are not kept, so add{_secrets_again(names)}")
    return kept + given


def _secrets_again(names: Iterable[str]) -> str:
    return "".join(f" {_OPTION} {shlex.quote(name)}=VALUE" for name in sorted(names))


def _for_other_hosts(report: schema.Report) -> str:
    """What each host must be told on its own command line."""
    backend, kind = report.environment.backend, report.environment.device_type
    words = ["--spmd-backend", backend] * (":" in backend)
    words += ["--spmd-device-type", kind] * (kind == "TPU")
    return f" {shlex.join(words)}" if report.hosts and words else ""


def _take(path: Path) -> bytes | None:
    content = path.read_bytes() if path.exists() else None
    path.unlink(missing_ok=True)
    return content


def _earlier_options(folder: Path, arguments: argparse.Namespace) -> dict[str, list[str]]:
    if arguments.overwrite:
        return {}
    earlier = journal.recover(folder / JOURNAL)
    finished = (folder / CERTIFICATE).exists()
    if arguments.resume:
        if earlier is None:
            cause = "its certificate is finished" if finished else "no run has started there"
            raise InputError(f"nothing to resume in {folder}: {cause}")
        return dict(earlier.starts[0].options)
    if earlier:
        kept = {finding.result.key for finding in earlier.findings}  # A failure is there twice.
        raise InputError(
            f"{folder} holds an unfinished run with {counted(len(kept), 'result')}: "
            "--resume completes it, and --overwrite discards it"
        )
    if finished:
        raise InputError(f"{folder} holds a certificate: choose another --out, or --overwrite it")
    return {}


def _conclude(folder: Path, kept: Journal) -> int:
    report = kept.report()
    if report.not_run:
        print(
            f"Unfinished: {counted(len(report.results), 'result')} kept, "
            f"{len(report.not_run):,} to go. There is no new certificate. "
            f"To go on{', start this on every host as before' * bool(report.hosts)}:\n"
            f"  spmd-conformance certify --out {shlex.quote(str(folder))} --resume"
            + _for_other_hosts(report)
            + _secrets_again(privacy.secret_names(report.environment)),
            file=sys.stderr,
        )
        return UNFINISHED
    certificate = Certificate(
        format=schema.CERTIFICATE_FORMAT,
        version=schema.CERTIFICATE_VERSION,
        verdict=verdict_of(report),
        resumed=len(kept.starts) - 1,
        report=report,
    )
    if found := problems(certificate):
        raise InputError(f"the run in {folder / JOURNAL} earns no certificate: {'; '.join(found)}")
    write_atomically(folder / PAGE, certificate_page(certificate).encode())
    storage.write(folder / CERTIFICATE, certificate)
    (folder / JOURNAL).unlink()
    say("", *overview_lines(report, more=f"{PAGE} has"))
    say(f"Wrote {folder / CERTIFICATE} and {folder / PAGE}")
    return 0 if certificate.verdict.overall == "conformant" else 1
