"""Reads and writes reports and certificates."""

from pathlib import Path
from typing import Any

import msgspec

from spmd_conformance.errors import InputError
from spmd_conformance.files import read_text, write_atomically
from spmd_conformance.reports import schema
from spmd_conformance.reports.schema import Certificate, Report

MAX_BYTES = 128 << 20

_FORMATS: dict[str, tuple[type[Report | Certificate], int]] = {
    schema.REPORT_FORMAT: (Report, schema.REPORT_VERSION),
    schema.CERTIFICATE_FORMAT: (Certificate, schema.CERTIFICATE_VERSION),
}


class _Label(msgspec.Struct):
    """The part that every version of every format has."""

    format: str
    version: int


def read_report(path: Path) -> Report:
    """A certificate gives the report within it."""
    stored = _read(path)
    return stored.report if isinstance(stored, Certificate) else stored


def read_certificate(path: Path) -> Certificate:
    stored = _read(path)
    if isinstance(stored, Report):
        raise InputError(f"{path}: a report, not a certificate; `certify` writes those")
    return stored


def write(path: Path, stored: Report | Certificate) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(stored), indent=1) + b"\n")


def json_schema(kind: type[Report | Certificate]) -> dict[str, Any]:
    [(name, version)] = [(name, v) for name, (type_, v) in _FORMATS.items() if type_ is kind]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"format": {"const": name}, "version": {"const": version}},
        **msgspec.json.schema(kind),
    }


def _read(path: Path) -> Report | Certificate:
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    try:
        label = msgspec.json.decode(text, type=_Label)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: not a report or certificate: {error}") from error
    except msgspec.DecodeError as error:
        cause = "cut short or damaged" if text.lstrip()[0] == "{" else "not a report or certificate"
        raise InputError(f"{path}: {cause}: {error}") from error
    if label.format not in _FORMATS:
        raise InputError(f"{path}: not a report or certificate: its format is {label.format!r}")
    kind, version = _FORMATS[label.format]
    if label.version > version:
        raise InputError(
            f"{path}: format version {label.version} is newer than this release reads "
            f"({version}); upgrade spmd-conformance"
        )
    if label.version < 1:
        raise InputError(f"{path}: there is no format version {label.version}")
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: damaged: {error}") from error
