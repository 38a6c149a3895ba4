"""Finds a backend by name, without importing it."""

import difflib
import importlib.metadata
import importlib.util
import platform
import sys

from spmd_conformance.errors import InputError

ENTRY_POINT_GROUP = "spmd_conformance.backends"
REFERENCE = "reference"

BUILT_IN = {
    REFERENCE: "spmd_conformance.backends.reference:ReferenceBackend",
    "reference-dtensor": "spmd_conformance.backends.reference:DTensorReferenceBackend",
    "xla": "spmd_conformance.backends.xla:XlaBackend",
    "xla-patched": "spmd_conformance.backends.xla:PatchedXlaBackend",
    "dtensor": "spmd_conformance.backends.dtensor:DTensorBackend",
    "torchax": "spmd_conformance.backends.torchax:TorchaxBackend",
}

XLA_CURE = (
    "Install the `xla` extra (in a clone: pip install '.[xla]'), or choose another "
    "--spmd-backend. `spmd-conformance doctor` explains the usual faults."
)


def platform_has_xla() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def has_torchax() -> bool:
    """torch_xla's wheel carries a copy."""
    return all(map(importlib.util.find_spec, ("torchax", "jax")))


def default_backend() -> str:
    return "xla" if platform_has_xla() or importlib.util.find_spec("torch_xla") else REFERENCE


def installed() -> dict[str, str]:
    """Every backend name, with its `module:Class`."""
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {**{point.name.lower(): point.value for point in points}, **BUILT_IN}


def resolve(name: str) -> tuple[str, str]:
    """The clean name and the `module:Class` of what the user typed."""
    name = name.strip()
    if ":" in name:
        return name, name
    name = name.lower()
    target = BUILT_IN.get(name) or installed().get(name)
    if target is None:
        close = difflib.get_close_matches(name, installed(), n=1)
        raise InputError(
            f"unknown backend {name!r}"
            + (f" (did you mean {close[0]}?)" if close else "")
            + f": choose from {', '.join(sorted(installed()))}, or give module:Class"
        )
    if name in ("xla", "xla-patched") and not importlib.util.find_spec("torch_xla"):
        raise InputError(f"backend {name} needs torch_xla, which is not installed. {XLA_CURE}")
    if name == "torchax" and not has_torchax():
        raise InputError(f"backend torchax needs jax and torchax. {XLA_CURE}")
    return name, target
