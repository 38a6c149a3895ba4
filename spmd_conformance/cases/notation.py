"""Cases as text: for people, as Python, and as the facts that deviations select by."""

import ast
import math
from collections.abc import Iterable, Iterator
from typing import Any

from spmd_conformance.cases.types import Case, MeshCase, Partial, Strided, TensorCase, itemsize
from spmd_conformance.spec.profiles import DTENSOR, GSPMD, Profile

Fact = bool | int | str
Facts = dict[str, set[Fact]]

SIZES = ("up to 8", "over 8", "over 128", "over 1024", "over 1 MiB")
_CONSTRUCTORS = {"MeshCase": MeshCase, "TensorCase": TensorCase}


def describe(case: Case, profile: Profile = GSPMD) -> list[str]:
    """One line per input, with layouts as the profile's users write them."""
    lines = []
    for name, value in case.items():
        if isinstance(value, list):
            lines += [f"{name}[{i}] = {_describe(item, profile)}" for i, item in enumerate(value)]
        else:
            lines.append(f"{name} = {_describe(value, profile)}")
    return lines


def _describe(value: object, profile: Profile) -> str:
    if isinstance(value, MeshCase):
        names = value.names or range(len(value.shape))
        axes = ", ".join(f"{name}={size}" for name, size in zip(names, value.shape, strict=False))
        return f"mesh {axes}" + (f" over devices {value.devices}" if _permuted(value) else "")
    if isinstance(value, TensorCase):
        where, notes = "not annotated", f"{value.fill} values" + ", pending" * value.pending
        notes += f", {value.memory}" * (value.memory != "contiguous")
        if value.mesh and profile == DTENSOR:
            where = f"on {_describe(value.mesh, profile)}, {placements_text(value.placements)}"
        elif value.mesh:
            where = f"on {_describe(value.mesh, profile)}, spec {value.spec}"
            notes += ", used through its wrapper" * (value.held == "wrapper")
        return f"{value.dtype}{list(value.shape)} {where} ({notes})"
    if isinstance(value, tuple) and any(isinstance(v, MeshCase | TensorCase) for v in value):
        return ", ".join(_describe(member, profile) for member in value)
    return repr(value)


def placements_text(placements: Iterable[object]) -> str:
    """As DTensor's users write them."""

    def text(placement: object) -> str:
        if isinstance(placement, Partial):
            return "Partial()" if placement.op == "sum" else f"Partial({placement.op!r})"
        if isinstance(placement, Strided):
            return f"_StridedShard({placement.dim}, split_factor={placement.split_factor})"
        return "Replicate()" if placement is None else f"Shard({placement})"

    return f"[{', '.join(map(text, placements))}]"


def parse(text: str) -> Case:
    """Reads back `repr(case)`. The text is data: nothing in it is executed."""

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in _CONSTRUCTORS:
                keywords = {str(keyword.arg): build(keyword.value) for keyword in node.keywords}
                return _CONSTRUCTORS[name](*map(build, node.args), **keywords)
            case ast.Tuple():
                return tuple(map(build, node.elts))
            case ast.List():
                return list(map(build, node.elts))
            case ast.Dict():
                return {
                    k and build(k): build(v) for k, v in zip(node.keys, node.values, strict=True)
                }
        return ast.literal_eval(node)

    try:
        inputs = build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if not isinstance(inputs, dict):
        raise ValueError("expected a dict of the test's inputs")
    return inputs


def facts(case: Case) -> Facts:
    """What is true of a case: `x.uneven` of the input `x`, `any.uneven` of any of its tensors.

    A list or tuple has the facts of all its members.
    """
    found: Facts = {}
    for name, value in case.items():
        for leaf in leaves(value):
            if isinstance(leaf, TensorCase):
                for trait, fact in traits(leaf).items():
                    found.setdefault(f"{name}.{trait}", set()).add(fact)
                    found.setdefault(f"any.{trait}", set()).add(fact)
            elif isinstance(leaf, Fact):
                found.setdefault(name, set()).add(leaf)
    return found


def leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple) and not isinstance(value, TensorCase | MeshCase):
        for member in value:
            yield from leaves(member)
    else:
        yield value


def traits(case: TensorCase) -> dict[str, Fact]:
    axes = case.mesh.axes_of(case.spec) if case.mesh else ()
    tiles = math.prod(case.parts)
    return {
        "dtype": case.dtype,
        "rank": len(case.shape),
        "fill": case.fill,
        "held": case.held,
        "pending": case.pending,
        "reduction": case.reduction or "none",
        "strided": case.split_factor > 1,
        "memory": case.memory,
        "size": _size_class(case),
        "annotated": case.mesh is not None,
        "split": case.split,
        "uneven": case.uneven,
        "zero_size": 0 in case.shape,
        "empty_shards": any(
            -(-size // parts) * (parts - 1) >= size
            for size, parts in zip(case.shape, case.parts, strict=True)
        ),
        "partial": case.mesh is not None and 1 < tiles < len(case.mesh.devices),
        "mesh_rank": len(case.mesh.shape) if case.mesh else 0,
        "multi_axis": case.mesh is not None and max(case.mesh.shape) < len(case.mesh.devices),
        "permuted": case.mesh is not None and _permuted(case.mesh),
        "tuple_axes": any(isinstance(entry, tuple) for entry in case.spec),
        "nested": any(len(group) > 1 for group in axes),
        "named_axes": any(isinstance(axis, str) for axis in leaves(case.spec)),
    }


def _size_class(case: TensorCase) -> str:
    if math.prod(case.shape) * itemsize(case.dtype) > 1 << 20:
        return "over 1 MiB"
    longest = max(case.shape, default=0)
    return next((f"over {length}" for length in (1024, 128, 8) if longest > length), "up to 8")


def _permuted(mesh: MeshCase) -> bool:
    return list(mesh.devices) != sorted(mesh.devices)
