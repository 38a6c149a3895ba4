"""The two web pages. Each is one file that loads nothing, and all that it shows is escaped."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from spmd_conformance.reports import grid, kinds, runs, text, tiles, verdict
from spmd_conformance.reports.overview import overview_of
from spmd_conformance.reports.schema import Certificate, Report

_TEMPLATES = Path(__file__).with_name("templates")


def certificate_page(certificate: Certificate) -> str:
    report = certificate.report
    [whole] = grid.run_columns([report])
    return _render(
        "certificate.html",
        certificate=certificate,
        report=report,
        whole=whole,
        short_of_devices=verdict.short_of_devices(report),
        columns=grid.device_columns(report),
        areas=grid.rows_by_area([whole]),
    )


def report_page(reports: Sequence[Report]) -> str:
    columns = grid.run_columns(reports)
    return _render(
        "report.html", reports=reports, columns=columns, areas=grid.rows_by_area(columns)
    )


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        runs=runs, text=text, tiles=tiles, kinds=kinds, score=grid.score, row_kinds=grid.row_kinds
    )
    environment.globals.update(overview_of=overview_of)
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    # The page's policy lets this one script run, and no other.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).render(
        script=script, script_hash=script_hash, **values
    )
