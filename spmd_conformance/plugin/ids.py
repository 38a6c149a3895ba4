"""pytest's node ids, such as `test_copy.py::test_clone[pending-cpu4]`, and the tests they name."""

import re

from spmd_conformance.reports.schema import TestKey

_NODE_ID = re.compile(
    r"(?:.*[/\\])?(?P<function>[^/\\]+\.py::\w+)\[(?:(?P<variant>.*)-)?\w*?(?P<devices>\d+)\]"
)


def item_name(function: str, variant: str | None, device_type: str, devices: int) -> str:
    # A type that ends in a digit would run into the count.
    where = f"{device_type.lower()}{'_' * device_type[-1].isdigit()}{devices}"
    return f"{function}[{where if variant is None else f'{variant}-{where}'}]"


def key_of(node_id: str) -> TestKey | None:
    match = _NODE_ID.fullmatch(node_id)
    if not match:
        return None
    suffix = "" if match["variant"] is None else f"[{match['variant']}]"
    return TestKey(match["function"] + suffix, int(match["devices"]))
