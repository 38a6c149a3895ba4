"""How many distinct cases a test checks."""

import math
from typing import Literal, get_args

Depth = Literal["quick", "standard", "deep"]
DEPTHS: tuple[Depth, ...] = get_args(Depth)

MAX_DEVICES = 256
DEFAULT_DEVICES = (1, 2, 4, 8)

_DEPTH_SHARE: dict[Depth, float] = {"quick": 1 / 12, "standard": 1, "deep": 10}
# One device splits nothing, and two allow neither partial replication nor two split axes.
_DEVICE_SHARE = {1: 1 / 8, 2: 1 / 4}


def case_count(weight: int | None, depth: Depth, devices: int) -> int:
    """`weight` is the test's count at standard depth, or None if it has one fixed input."""
    if weight is None:
        return 1
    return math.ceil(weight * _DEPTH_SHARE[depth] * _DEVICE_SHARE.get(devices, 1))
