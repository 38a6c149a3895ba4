"""What kind of failure a result is, in a user's words."""

from spmd_conformance.reports.schema import Result

NOT_RUN = "not run"
WORST_FIRST = (
    *("wrong values", "wrong result", "wrong layout", "crash", "hang", "exception"),
    *("sign of zero", "harness error", "unsupported", NOT_RUN, "pass"),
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
}


def kind_of(result: Result) -> str:
    if result.status == "pass":
        return "pass"
    return _OF_MISMATCH.get(
        result.failure.kind if result.failure else result.status, "wrong result"
    )


def rank(result: Result) -> int:
    return WORST_FIRST.index(kind_of(result))
