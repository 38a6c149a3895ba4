"""Every operator of torch's OpInfo database, on its own samples and our layouts."""

import math
from functools import cache
from typing import Literal

import torch

from spmd_conformance.programs.check import conformance, each
from spmd_conformance.programs.demands import BY_FALLBACK, same_values
from spmd_conformance.programs.inputs import leaf
from spmd_conformance.programs.program import Program

from . import opinfo
from .steps import weighted_sum

# Each test takes the operators from its own name up to the next. So the tests stay the same while
# the database grows.
GROUPS = {
    "a-b": "",
    "c-d": "c",
    "e-h": "e",
    "i-linalg": "i",
    "log-masked": "linb",
    "mat-ne": "mat",
    "nn-a-h": "nn",
    "nn-i-z": "nn.functional.i",
    "no-ro": "no",
    "rs-special": "rs",
    "split-z": "spl",
}
TRIED = 12
MAX_ELEMENTS = 1 << 14
# The second derivative of a product of more takes a compiler minutes.
MAX_ELEMENTS_TWICE = 50


@cache
def operators_in(group):
    starts = [*GROUPS.values(), "~"]
    first, end = starts[list(GROUPS).index(group) :][:2]
    names = [name for name in opinfo.entries() if first <= name.lower().strip("_") < end]
    return [name for name in names if dtypes_of(name)]


@cache
def dtypes_of(name):
    """Its usual dtype, and those that it is also tried in."""
    usual = next((dtype for dtype in opinfo.DTYPES if sample_from(name, dtype, 0)), None)
    return [usual] * 4 + [dtype for dtype in opinfo.DTYPES if dtype != usual] if usual else []


@cache
def sample_from(name, dtype, start):
    """The first usable one of a few, which are spread over all."""
    every = opinfo.samples(name, dtype)
    tried = (every[(start + n * len(every) // TRIED) % len(every)] for n in range(TRIED))
    distinct = {id(sample): sample for sample in tried} if every else {}
    return next((sample for sample in distinct.values() if opinfo.is_usable(name, sample)), None)


def scaled(name, sample, size, parts):
    """With each dimension of this size made a multiple of `parts`, if the operator allows it."""
    length = math.lcm(size, parts) if parts < size else parts
    shapes = [tuple(length if n == size else n for n in x.shape) for x in sample.operands]
    operands = [x._replace(shape=shape) for x, shape in zip(sample.operands, shapes, strict=True)]
    larger = sample._replace(operands=tuple(operands))
    # Indices that repeat would make the result of a scatter ambiguous.
    floats = all("float" in x.dtype for x in operands) or len({x.dtype for x in operands}) == 1
    fits = floats and max(map(math.prod, shapes)) <= MAX_ELEMENTS
    return larger if fits and opinfo.is_usable(name, larger) else sample


def sample_of(draw, group: Literal[tuple(GROUPS)]):
    name = draw.pick(operators_in(group), "operator")
    dtype, number = draw.pick(dtypes_of(name)), draw.integer(0, 255)
    sample = sample_from(name, dtype, number) or next(
        filter(None, (sample_from(name, dtypes_of(name)[0], start) for start in (number, 0)))
    )
    # On two axes, DTensor searches up to a minute for the strategy of attention.
    mesh = draw.mesh(axes=[1] if "attention" in name and not draw.gspmd else [1, 2, 2])
    shapes = [x.shape for x in sample.operands]
    split = draw.pick([at for at, shape in enumerate(shapes) if max(shape, default=0) > 1])
    size = draw.pick([size for size in shapes[split] if size > 1])
    if size % max(mesh.shape) and not draw.feature("uneven", 2):
        sample = scaled(name, sample, size, max(mesh.shape))
    operands = [
        x._replace(
            mesh=mesh,
            spec=draw.spec(mesh, len(x.shape), split=at == split, sizes=x.shape),
            held="plain" if draw.gspmd else "wrapper",
        )
        for at, x in enumerate(sample.operands)
    ]
    in_place = draw.one_in(4) and opinfo.is_usable(name, sample, in_place=True)
    small = all(math.prod(x.shape) <= MAX_ELEMENTS_TWICE for x in operands)
    gradients = 2 if small and draw.feature("second-derivative", 4) else draw.pick([0, 1, 1])
    while gradients and not opinfo.is_usable(name, sample, in_place, gradients):
        gradients -= 1
    return {
        "operator": name,
        "operands": operands,
        "arguments": sample.arguments,
        "keywords": sample.keywords,
        "in_place": in_place,
        "gradients": (False, True, "twice")[gradients],
    }


@conformance("OP-5", sample_of, each(group=list(GROUPS)), cases=110, min_devices=4)
def test_sample(operator, operands, arguments, keywords, in_place, gradients):
    like = next((x for x in operands if "float" in x.dtype), None)

    def slopes(spmd, outputs, leaves, **options):
        terms = [weighted_sum(spmd, t, like) for t in outputs if t.requires_grad]
        return torch.autograd.grad(sum(terms[1:], terms[0]), leaves, **options)

    def body(spmd, x):
        spmd.fell_back()
        results = opinfo.call(operator, x, arguments, keywords, in_place)
        outputs = {f"result {at}": result for at, result in enumerate(results)}
        leaves = [tensor for tensor in x if tensor.requires_grad]
        if gradients == "twice":
            squares = [t * t for t in results if t.requires_grad]
            results = slopes(spmd, squares, leaves, create_graph=True)
        if gradients:
            outputs |= {f"grad {at}": t for at, t in enumerate(slopes(spmd, results, leaves))}
        return outputs | ({BY_FALLBACK: None} if spmd.fell_back() else {})

    tensors = [leaf(x) if gradients and "float" in x.dtype else x for x in operands]
    # The layouts of one call can share what DTensor has planned for the operators inside it.
    call = repr((operator, [x[:2] for x in operands], arguments, keywords, in_place))
    return Program({"x": tensors}, body, same_values("close"), isolated=call)
