"""Which features a case has, and the same case without one of them."""

from collections.abc import Callable
from typing import Any

from spmd_conformance.cases.notation import leaves, traits
from spmd_conformance.cases.types import Case, MeshCase, TensorCase
from spmd_conformance.spec.features import FEATURES, OF_DTYPE, Features
from spmd_conformance.spec.profiles import GSPMD, Profile


def features_of(case: Case, profile: Profile) -> Features:
    found: set[str | None] = {"compile" if case.get("compiler") else None}
    found.add("second-derivative" if "twice" in map(case.get, ("backward", "gradients")) else None)
    for leaf in leaves(list(case.values())):
        if isinstance(leaf, str):  # A dtype to cast to, or a step such as "scan".
            found.add(OF_DTYPE.get(leaf, leaf if leaf in ("scan", "to_local") else None))
        elif isinstance(leaf, TensorCase):
            trait = traits(leaf)
            has = {
                "uneven": leaf.uneven,
                "zero-size": trait["zero_size"],
                "device-order": trait["permuted"],
                "many-axes": leaf.mesh and len(leaf.mesh.shape) > 2,
                "non-contiguous": leaf.memory != "contiguous",
                "wrapper": profile == GSPMD and leaf.mesh and leaf.held == "wrapper",
                "partial": leaf.reduction,
                "strided": trait["strided"],
            }
            found |= {OF_DTYPE.get(leaf.dtype), *filter(has.get, has)}
    return frozenset(FEATURES).intersection(found)


def has_negative_zeros(case: Case) -> bool:
    return any(
        isinstance(leaf, TensorCase) and leaf.fill == "extreme" and "float" in leaf.dtype
        for leaf in leaves(list(case.values()))
    )


def without(case: Case, feature: str) -> Case:
    """Shapes hang together, so a feature that lies in them stays."""

    def plainer(dtype: str) -> str:
        core = "float32" if "float" in dtype else "int32"
        return core if OF_DTYPE.get(dtype) == feature else dtype

    def changed(x: TensorCase) -> TensorCase:
        if feature == "device-order" and x.mesh:
            return x._replace(mesh=x.mesh._replace(devices=tuple(sorted(x.mesh.devices))))
        if feature == "many-axes" and x.mesh and len(x.mesh.shape) > 2:
            return _without_idle_axes(x, x.mesh)
        changes: dict[str, Any] = {
            "wrapper": {"held": "plain"},
            "non-contiguous": {"memory": "contiguous"},
        }.get(feature, {})
        return x._replace(dtype=plainer(x.dtype), **changes)

    return {name: _mapped(value, changed, plainer) for name, value in case.items()}


def _without_idle_axes(x: TensorCase, mesh: MeshCase) -> TensorCase:
    kept = [axis for axis, size in enumerate(mesh.shape) if size > 1] or [0]
    names = mesh.names and tuple(mesh.names[axis] for axis in kept)
    axes = [tuple(kept.index(a) for a in group if a in kept) for group in mesh.axes_of(x.spec)]
    smaller = MeshCase(tuple(mesh.shape[axis] for axis in kept), names, mesh.devices)
    return x._replace(mesh=smaller, spec=tuple(group or None for group in axes))


def _mapped(value: Any, tensor: Callable[[TensorCase], Any], text: Callable[[str], str]) -> Any:
    if isinstance(value, TensorCase):
        return tensor(value)
    if isinstance(value, list | tuple) and not isinstance(value, MeshCase):
        return type(value)(_mapped(member, tensor, text) for member in value)
    return text(value) if isinstance(value, str) else value
