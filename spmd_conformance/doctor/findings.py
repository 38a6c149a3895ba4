"""The facts of an installation, and the usual faults in it."""

import importlib.metadata
import importlib.util
import os
import platform
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from spmd_conformance import __version__, hardware
from spmd_conformance.backends import registry
from spmd_conformance.doctor.probe import Probe, probe
from spmd_conformance.errors import InputError
from spmd_conformance.reports.text import counted, shortened

PACKAGES = (
    "torch",
    "torch_xla",
    "jax",
    "flax",
    "libtpu",
    "pytest",
    "hypothesis",
    *hardware.device_plugins(),
)
# What the backward pass of scan imports under SPMD, and from which version of torch_xla on.
_SCAN_NEEDS = {"jax": (2, 8), "flax": (2, 9)}

Versions = Mapping[str, str | None]


class Fault(NamedTuple):
    problem: str
    cure: str


def examine(device_type: str | None) -> tuple[dict[str, dict[str, str]], list[Fault]]:
    """Rows by section, and the faults."""
    versions = {name: _version(name) for name in PACKAGES}
    tried = probe(with_xla=bool(versions["torch_xla"]))
    plugins = {
        point.name.upper(): point.dist.name if point.dist else point.value
        for point in importlib.metadata.entry_points(group="torch_xla.plugins")
    }
    sections = {
        "Installed": {
            "spmd-conformance": __version__,
            "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
            **{name: version or "not installed" for name, version in versions.items()},
        },
        "Backends": _backends(versions, tried),
        "Devices": {
            "emulated": f"torch_xla started {tried.devices}" if tried.devices else "not started",
            "TPU": f"{counted(hardware.count_tpu_chips(), 'chip')} on the PCI bus",
            "PJRT plugins": ", ".join(f"{k} ({v})" for k, v in sorted(plugins.items())) or "none",
        },
    }
    faults = [
        *_import_faults(versions, tried),
        *_scan_faults(versions),
        *_backend_faults(),
        *_hardware_faults(device_type, versions, plugins),
    ]
    return sections, faults


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _minor(version: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in (version or "").split(".")[:2] if part.isdecimal())


def _backends(versions: Versions, tried: Probe) -> dict[str, str]:
    rows = {}
    for name, target in sorted(registry.installed().items()):
        if name not in registry.BUILT_IN:
            rows[name] = f"{target} (third party, not imported)"
        elif not tried.torch_imports:
            rows[name] = "unusable: torch does not import"
        elif name == "torchax" and not registry.has_torchax():
            rows[name] = "needs jax and torchax: install the `xla` extra"
        elif "backends.xla:" not in target or tried.devices:
            rows[name] = "ready"
        elif versions["torch_xla"]:
            rows[name] = "unusable: torch_xla does not start"
        elif registry.platform_has_xla():
            rows[name] = "needs torch_xla: install the `xla` extra"
        else:
            rows[name] = "needs torch_xla, which is built for Linux on x86-64 only"
    return rows


def _import_faults(versions: Versions, tried: Probe) -> Iterator[Fault]:
    """A vendor's build may work with another torch than its number says, so the import decides."""
    if not tried.error:
        return
    torch, xla, error = versions["torch"], versions["torch_xla"], shortened(tried.error, 400)
    if not tried.torch_imports:
        yield Fault(f"torch does not import: {error}", "pip install --force-reinstall torch")
        return
    mismatched, no_library = _minor(torch) != _minor(xla), "libpython" in error
    if no_library:
        yield Fault(f"torch_xla needs a shared libpython and finds none: {error}", _library_cure())
    if mismatched:
        yield Fault(
            f"torch {torch} does not match torch_xla {xla}: {error}",
            f"Their minor versions must be equal: pip install 'torch=={_series(xla)}'",
        )
    if not (mismatched or no_library):
        yield Fault(
            f"torch_xla does not start on CPU: {error}",
            "Run `PJRT_DEVICE=CPU python -c 'import torch_xla; torch_xla.devices()'` for the whole "
            "error. If XLA_FLAGS is set, try without it.",
        )


def _series(version: str | None) -> str:
    return ".".join([*map(str, _minor(version)), "*"])


def _library_cure() -> str:
    name = f"libpython{sys.version_info.major}.{sys.version_info.minor}"
    for folder in (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")):
        if folder and Path(folder, f"{name}.so.1.0").exists():
            return f"It is in {folder}: add that folder to LD_LIBRARY_PATH."
    return f"Install it (on Debian: apt install {name}), or use a Python with --enable-shared."


def _scan_faults(versions: Versions) -> Iterator[Fault]:
    cures = {"jax": f"'torch_xla[pallas]=={versions['torch_xla']}'", "flax": "flax"}
    for name, since in _SCAN_NEEDS.items():
        if _minor(versions["torch_xla"]) >= since and not versions[name]:
            yield Fault(
                f"{name} is missing, so the backward pass of torch_xla's scan will fail.",
                f"pip install {cures[name]}",
            )


def _backend_faults() -> Iterator[Fault]:
    for point in importlib.metadata.entry_points(group=registry.ENTRY_POINT_GROUP):
        package = point.value.partition(":")[0].partition(".")[0].strip()
        if registry.installed()[point.name.lower()] != point.value:
            yield Fault(
                f"the name {point.name} of {point.value} is taken by another backend.",
                f"Rename its entry point, or pass --spmd-backend {point.value}",
            )
        elif not (package and importlib.util.find_spec(package)):
            yield Fault(
                f"backend {point.name} is {point.value}, but there is no module {package!r}.",
                "Reinstall its package, or correct its entry point.",
            )


def _hardware_faults(
    device_type: str | None, versions: Versions, plugins: Mapping[str, str]
) -> Iterator[Fault]:
    chips = hardware.count_tpu_chips()
    device_type = device_type or ("TPU" if chips else "CPU")
    if device_type == "CPU":
        return
    if versions["torch_xla"] and device_type not in plugins:
        yield Fault(
            f"torch_xla has no plugin for {device_type}.", "Install the vendor's PJRT plugin."
        )
    if device_type == "TPU" and not chips:
        yield from _refusal(lambda: hardware.check_present("TPU"), "Run on a TPU host.")
    elif device_type == "TPU":
        if versions["torch_xla"] and not _has_libtpu():
            yield Fault(
                "libtpu is missing, so torch_xla cannot drive the chips.",
                f"pip install 'torch_xla[tpu]=={versions['torch_xla']}', or set TPU_LIBRARY_PATH.",
            )
        yield from _refusal(lambda: hardware.check_no_host_missing(os.environ))
        yield from _refusal(hardware.check_tpu_free)
    if sys.platform == "linux":
        yield from _refusal(lambda: hardware.check_unclaimed(device_type))


def _has_libtpu() -> bool:
    """In the places where torch_xla looks, in its order."""
    if path := os.environ.get("TPU_LIBRARY_PATH"):
        return Path(path).is_file()
    bundled = importlib.metadata.distribution("torch_xla").locate_file("torch_xla/lib/libtpu.so")
    return Path(str(bundled)).is_file() or bool(importlib.util.find_spec("libtpu"))


def _refusal(check: Callable[[], None], cure: str = "") -> Iterator[Fault]:
    """What a run would stop with. The last of its sentences, if it has two, is the cure."""
    try:
        check()
    except InputError as error:
        problem, _, advice = str(error).rpartition(". ")
        yield Fault(f"{problem or advice}.", cure or advice)
