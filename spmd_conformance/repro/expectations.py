"""How a script compares. This is copied into scripts: each function prints both sides, and
returns a sentence if they differ."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spmd_conformance.backends.readings import HOST, Index, Reading, Shard
from spmd_conformance.compare import aspects
from spmd_conformance.compare.mismatches import label_difference, result_difference
from spmd_conformance.compare.observations import Label, Observed

Observations = dict[str, Any]


def tile(indices: Index, replica_by_device: dict[int, int | None], dtype: str, data: Any) -> Any:
    return [Shard(d, indices, replica, dtype, data) for d, replica in replica_by_device.items()]


def expect_tensor(
    observed: Observations,
    name: str,
    aspect: Callable[..., str | None],
    right: Reading,
    **options: float,
) -> str | None:
    seen = observed.get(name, "missing")
    show(name, right, seen)
    if not isinstance(seen, Observed):
        return f"expected a tensor, observed {seen!r}"
    for basic in (aspects.shape, aspects.dtype, aspects.shards):
        if difference := basic(right, seen.reading):
            return difference
    return aspect(right, seen.reading, **options)


def expect_label(observed: Observations, name: str, right: Label, devices: int) -> str | None:
    seen = observed.get(name, "missing")
    show(name, right, seen)
    if not isinstance(seen, Label):
        return f"expected a sharding, observed {seen!r}"
    return label_difference(right, seen, devices)


def expect_result(observed: Observations, name: str, right: Any) -> str | None:
    show(name, right, observed.get(name, "missing"))
    return result_difference(right, observed[name]) if name in observed else "missing"


def expect_nothing(observed: Observations, name: str) -> str | None:
    show(name, "missing", observed.get(name, "missing"))
    return "unexpected" if name in observed else None


def expect_snapshot(
    observed: Observations, snapshot: Callable[[Observations, int], None], devices: int
) -> str | None:
    try:
        snapshot(observed, devices)
    except AssertionError as error:
        return f"the snapshot differs: {error}"
    return None


def assert_expected_inline(actual: str, expect: str, skip: int = 0) -> None:
    """Stands in for expecttest's."""
    print(f"expected:\n{expect}\nobserved:\n{actual}")
    if actual != expect:
        raise AssertionError("see above")


def show(name: str, *sides: Any) -> None:
    for side, value in zip(("expected", "observed"), sides, strict=True):
        value = value.reading if isinstance(value, Observed) else value
        if not isinstance(value, Reading):
            print(f"{side} {name}: {value!r}")
            continue
        print(f"{side} {name}: {value.dtype}{list(value.shape)} {value.label}")
        for shard in sorted(value.shards, key=lambda shard: shard.device):
            where = "host" if shard.device == HOST else f"device {shard.device}"
            data = " ".join(np.array2string(shard.data, threshold=64).split())
            print(f"    {where} {aspects.span(shard.indices)}: {data}")
