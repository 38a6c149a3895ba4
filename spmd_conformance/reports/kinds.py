"""What kind of failure a result is, in a user's words."""

import re

from spmd_conformance.reports.schema import Report, Result

NOT_RUN = "not run"
LIMIT = "limit"
UNCHECKED = ("harness error", "unsupported", NOT_RUN)
WORST_FIRST = (
    *("wrong values", "wrong result", "wrong layout", "crash", "hang", "exception"),
    *("sign of zero", LIMIT, *UNCHECKED, "pass"),
)

_OF_MISMATCH = {
    "values": "wrong values",
    **dict.fromkeys(("layout", "label", "replicas", "shards"), "wrong layout"),
    "crash": "crash",
    "timeout": "hang",
    "raises": "exception",
    "zero_sign": "sign of zero",
    "error": "harness error",
    "unsupported": "unsupported",
    "unfinished": NOT_RUN,
}
_NAME_A_CAUSE = ("exception", "crash", "hang", *UNCHECKED)
_NUMBER = re.compile(r"\b(0x[0-9a-f]+|\d+)\b")


def kind_of(result: Result, report: Report) -> str:
    if result.status == "pass":
        return "pass"
    limits = {known.id for known in report.deviations if known.limit}
    if result.status == "known" and limits and limits.issuperset(result.deviations):
        return LIMIT
    return in_words(result.failure.kind if result.failure else result.status)


def in_words(kind: str) -> str:
    return _OF_MISMATCH.get(kind, "wrong result")


def error_text(kind: str, summary: str) -> str:
    """What errors with one cause share. Other summaries only quote a case's own elements."""
    return _NUMBER.sub("N", summary) if kind in _NAME_A_CAUSE else ""


def rank(result: Result, report: Report) -> int:
    return WORST_FIRST.index(kind_of(result, report))
