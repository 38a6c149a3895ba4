"""Chains of operators, in which what one leaves pending or rearranged meets the next."""

from typing import Literal

import torch

from spmd_conformance.cases.draw import MEDIUM
from spmd_conformance.cases.types import TensorCase
from spmd_conformance.programs.check import conformance, each, named
from spmd_conformance.programs.demands import same_values
from spmd_conformance.programs.inputs import leaf
from spmd_conformance.programs.program import Program
from spmd_conformance.spec.profiles import DTENSOR

from .chain_steps import REDUCTIONS, SECOND_ONLY, STEPS, Operands, follow
from .pending import replicated_along_longest_axis
from .steps import compiler, weighted_sum

REARRANGING = ("transpose", "flatten", "unsqueeze", "slice", "split")
STARTS = {**{name: (name,) for name in (*REDUCTIONS, "product")}, "view": REARRANGING}
LATER = [name for name in STEPS if name not in SECOND_ONLY]
# Enough for the planned cases to give each start every second step.
EVERY_STEP = len(STEPS) * 10 // 7 + 1


def chain_from(draw, x, first=(), seconds=tuple(STEPS), apart=()):
    first, seconds, thirds = (
        [s for s in steps if s not in apart] for steps in (first, seconds, LATER)
    )
    split = [dim for dim, parts in enumerate(x.parts) if parts > 1] or [0]
    chain = [(draw.pick(first, "first step"), draw.pick(split))] if first else []
    chain.append((draw.pick(seconds, "second step"), draw.integer(0, 2)))
    if chain[-1][0] != "argmax" and draw.one_in(3):
        chain.append((draw.pick(thirds), draw.integer(0, 2)))
    return {
        "x": x,
        "chain": chain,
        "after_a_reduction": after_a_reduction(x, [name for name, _ in chain]),
        "backward": draw.one_in(2, "backward"),
    }


def after_a_reduction(x, names):
    """The steps that may meet a pending one, for known deviations to select by."""
    reducing = [at + 1 for at, name in enumerate(names) if name in (*REDUCTIONS, "product")]
    return names[0 if x.reduction else min(reducing, default=len(names)) :]


def split_input(draw, sizes=MEDIUM):
    # In 16 bits, rounding would decide on which side of a kink an element lands.
    style = {"dtypes": ["float32"], "fills": ["mixed"], "memory": ["transposed"]}
    x = draw.tensor(mesh=draw.mesh(axes=[1, 2]), ranks=[2, 3], split=True, sizes=sizes, **style)
    return x._replace(held="plain" if draw.gspmd else "wrapper")


def started_by(draw, start: Literal[tuple(STARTS)]):
    return chain_from(draw, split_input(draw), STARTS[start])


def of_pending_input(draw, op: Literal["sum", "avg", "max", "min"]):
    x = replicated_along_longest_axis(draw, split_input(draw))._replace(reduction=op)
    # The terms of a maximum repeat from rank to rank, so its elements can be tied.
    return chain_from(draw, x, seconds=LATER) | {"backward": False}


def of_strided_input(draw):
    mesh = draw.mesh(axes=[2])
    spec, factor = draw.spell(mesh, draw.shuffled([[0, 1], []])), max(mesh.shape[1], 2)
    style = {"dtypes": ["float32"], "fills": ["mixed"], "sizes": ["small"], "even": True}
    x = draw.tensor(mesh=mesh, spec=spec, **style)
    shape = tuple(size * factor // mesh.shape[1] for size in x.shape)
    return chain_from(draw, x._replace(shape=shape, split_factor=factor, memory="contiguous"))


def any_chain(draw, apart=()):
    return chain_from(draw, split_input(draw, ["small"]), [*REDUCTIONS, *REARRANGING], LATER, apart)


def twice_differentiated(draw):
    return any_chain(draw) | {"backward": "twice"}


def compiled(draw):
    # Dynamo cannot trace torch_xla's meshes. LOCAL-12 checks the call that it offers instead.
    apart = ("split", "replicate") * draw.gspmd
    return any_chain(draw, apart) | {"compiler": compiler(draw), "result": draw.integer(0, 1)}


ON_DTENSOR = {"cases": EVERY_STEP, "profiles": (DTENSOR,), "min_devices": 2}


@conformance("PROG-2", started_by, each(start=list(STARTS)), cases=EVERY_STEP, min_devices=2)
@conformance("PROG-2", of_pending_input, each(op={"of-sum": "sum", "of-max": "max"}), **ON_DTENSOR)
@conformance("PROG-2", of_pending_input, each(op={"of-avg": "avg", "of-min": "min"}), **ON_DTENSOR)
@conformance("PROG-2", of_strided_input, named("of-strided"), **ON_DTENSOR)
@conformance("PROG-3", twice_differentiated, named("twice"), cases=EVERY_STEP, min_devices=2)
@conformance("PROG-2", compiled, named("compiled"), cases=16, min_devices=2)
def test_chain(x, chain, after_a_reduction, backward, compiler=None, result=0):
    """Compiled, it returns its last two results, and `result` counts back to the one in use."""

    def body(spmd, tensor, scalar, indices):
        def move(t, dim):
            parts = x.mesh.shape[-1]
            dim = dim if dim is None or t.shape[dim] % parts == 0 else None
            if spmd.profile == DTENSOR:
                return spmd.redistribute(t, x.mesh, (*[None] * len(x.mesh.shape[1:]), dim))
            spec = tuple(len(x.mesh.shape) - 1 if d == dim else None for d in range(t.dim()))
            return spmd.constrain(t * 1, x.mesh, spec)

        def function(*tensors):
            return tuple(follow(chain, Operands(*tensors, move))[-2 if compiler else -1 :])

        run = spmd.compile(function, compiler) if compiler else function
        last = run(tensor, scalar, indices)[-1 - result]
        if not last.requires_grad:
            return {"result": last}
        if backward == "twice":
            loss = weighted_sum(spmd, last.sin(), x)
            [slope] = torch.autograd.grad(loss, tensor, create_graph=True)
            weighted_sum(spmd, slope, x, salt=1).backward()
            return {"slope": slope, "second derivative": tensor.grad}
        weighted_sum(spmd, last, x).backward()
        return {"result": last, "grad": tensor.grad}

    def replicated(shape, dtype, fill):
        return TensorCase(shape, dtype, x.mesh, (None,) * len(shape), fill, x.salt, x.held)

    inputs = {
        "tensor": leaf(x) if backward else x,
        "scalar": replicated((), "float32", "above"),
        "indices": replicated((3,), "int64", "positive"),
    }
    return Program(inputs, body, same_values("close"), isolated=True)
