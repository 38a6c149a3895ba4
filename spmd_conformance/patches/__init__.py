"""Opt-in, Python-level fixes for torch_xla.

    from spmd_conformance import patches
    patches.apply()

Call it once, before any tensor is sharded. It imports torch_xla, and neither pytest nor Hypothesis.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet


class Patch(NamedTuple):
    versions: str
    """The versions of torch_xla that it is for."""
    install: Callable[[], None]


_applied: set[str] = set()


def available() -> dict[str, Patch]:
    from spmd_conformance.patches import broadcast, checkpoint, local, scan, wrapper

    versions = ">=2.7,<2.10"
    return {
        "wrapper": Patch(versions, wrapper.install),
        "to_local": Patch(versions, local.install),
        "scan": Patch(versions, scan.install),
        "partial_checkpoint": Patch(versions, checkpoint.install_deduplication),
        "host_snapshot": Patch(versions, checkpoint.install_host_copies),
        "broadcast": Patch(versions, broadcast.install),
    }


def apply(*names: str) -> tuple[str, ...]:
    """Applies the named patches, or all that are for this version. Returns those now in force."""
    import torch_xla

    patches, version = available(), torch_xla.__version__
    suited = [
        name
        for name, patch in patches.items()
        if SpecifierSet(patch.versions).contains(version, prereleases=True)
    ]
    for name in names:
        if name not in patches:
            raise ValueError(f"there is no patch {name!r}: choose from {', '.join(patches)}")
        if name not in suited:
            wanted = patches[name].versions
            raise RuntimeError(f"patch {name} is for torch_xla {wanted}, not {version}")
    if not suited:
        warnings.warn(f"no patch is for torch_xla {version}, so none was applied", stacklevel=2)
    chosen = set(names or suited)
    if chosen & {"to_local", "scan"}:
        chosen.add("wrapper")  # Their gradients flow through the wrapper.
    for name in patches:
        if name in chosen and name not in _applied:
            patches[name].install()
            _applied.add(name)
    return tuple(name for name in patches if name in _applied)
