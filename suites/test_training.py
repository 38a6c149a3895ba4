"""Training with the backend's own parallel modules, against the same model on the host."""

from typing import Literal

import torch

from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.cases.values import values
from spmd_conformance.programs.calls import one_call
from spmd_conformance.programs.check import conformance, each, named
from spmd_conformance.programs.demands import same_on_host, same_values
from spmd_conformance.programs.inputs import leaf, on_host
from spmd_conformance.programs.program import Program
from spmd_conformance.spec.profiles import DTENSOR, GSPMD

from .language_model import (
    Dropping,
    LanguageModel,
    backward_pass,
    new_optimizer,
    update,
    weights_of,
)

STEPS = 2
OF_THE_MODEL = ("plain", "frozen", "unused", "checkpointed")
OF_THE_LOOP = ("plain", "accumulated", "clipped", "foreach", "adamw")
OF_THE_STATE = ("sharded-state", "full-state")
# Each plan's styles, in the order in which they are applied.
PLANS = {
    "fsdp": ("fsdp",),
    "hsdp": ("fsdp",),
    "tensor": ("tensor-parallel",),
    "sequence": ("sequence-parallel",),
    "loss": ("sequence-parallel",),
    "fsdp-and-tensor": ("sequence-parallel", "fsdp"),
}


def run_of(draw, plan: Literal[tuple(PLANS)], also: tuple[str, ...] = ()):
    """The mesh has an axis for data, and one for the model."""
    proper = [size for size in range(2, draw.devices) if draw.devices % size == 0]
    both = plan in ("hsdp", "fsdp-and-tensor")
    model = draw.pick(proper or [1]) if both else 1 if plan == "fsdp" else draw.devices
    mesh = MeshCase((draw.devices // model, model), ("data", "model"), tuple(range(draw.devices)))
    sharded = plan in ("fsdp", "hsdp")
    tied = ["tied"] * (sharded or draw.gspmd)
    mixed = ["mixed-precision"] * (sharded and not draw.gspmd)
    quirks = {
        draw.pick([*OF_THE_MODEL, *tied], "model"),
        draw.pick([*OF_THE_LOOP, *mixed], "loop"),
        *([draw.pick(OF_THE_LOOP), draw.pick(OF_THE_MODEL)] if draw.one_in(3) else []),
        *also,
    }
    parts, uneven = draw.devices, draw.feature("uneven", 2)
    # Fully sharded, some ranks get no row. A split vocabulary leaves none without words.
    odd = (parts + 1, 2 * model + 4) if sharded else (2 * parts - 1, 2 * model)
    shape = odd if uneven else (2 * parts, 2 * parts)
    dtype = "float32" if "mixed-precision" in quirks else draw.dtype(["float32"] * 2 + ["bfloat16"])
    held = "plain" if draw.gspmd else "wrapper"
    return {
        "plan": plan,
        "quirks": tuple(sorted(quirks - {"plain"})),
        # It gives the model its sizes and dtype, and the batches their tokens.
        "embedding": TensorCase(shape, dtype, mesh, ((0, 1), None), salt=draw.salt(), held=held),
        "reshard": not (sharded and not draw.gspmd and draw.one_in(3, "reshard")),
    }


def resumed(draw):
    plan = draw.pick(["fsdp", "hsdp", "sequence", "fsdp-and-tensor"], "plan")
    return run_of(draw, plan, (draw.pick(OF_THE_STATE, "state"),))


def tied_across_groups(draw):
    return run_of(draw, "fsdp", ("tied", "tied-across-groups"))


SOME = {"cases": 8, "min_devices": 2}
ON_DTENSOR = {**SOME, "profiles": (DTENSOR,)}


@conformance("TRAIN-1", run_of, each(plan=["fsdp", "hsdp"]), **SOME)
@conformance("TRAIN-2", run_of, each(plan="tensor"), **SOME)
@conformance("TRAIN-2", run_of, each(plan=["sequence", "loss"]), **ON_DTENSOR)
@conformance("TRAIN-3", run_of, each(plan="fsdp-and-tensor"), **SOME)
@conformance("TRAIN-4", resumed, named("resumed"), **ON_DTENSOR)
@conformance("TRAIN-5", tied_across_groups, named("tied-across-groups"), cases=2, min_devices=2)
def test_language_model(plan, quirks, embedding, reshard):
    mesh, (words, width) = embedding.mesh, embedding.shape
    whole_mesh = plan in ("fsdp", "hsdp")
    shape = (len(mesh.devices), 3) if whole_mesh else (2 * mesh.shape[0], max(mesh.shape[1], 2))
    computed = "bfloat16" if "mixed-precision" in quirks else embedding.dtype

    def batch(spmd, number):
        tokens = values(TensorCase(shape, "int64", fill="large", salt=embedding.salt + number))
        return spmd.distribute("batch", tokens % words, mesh, {"over_all": whole_mesh})

    def body(spmd, unit):
        # Where a plain parameter stands beside sharded ones, torch refuses to clip them together.
        sizes = words, width, getattr(torch, embedding.dtype), quirks, plan != "tensor"
        model = one_call(LanguageModel, *sizes)
        options = {
            "fsdp": {"quirks": quirks, "reshard": reshard, "hybrid": plan == "hsdp"},
            "sequence-parallel": {"split_logits": plan == "loss"},
        }
        for style in ("checkpointed",) * ("checkpointed" in quirks) + PLANS[plan]:
            style = "tensor-parallel" if spmd.profile == GSPMD and "parallel" in style else style
            model = spmd.distribute(style, model, mesh, options.get(style, {}))
        optimizer = one_call(new_optimizer, model, quirks)
        run = spmd.distribute("loss-parallel", backward_pass, mesh, {}) if plan == "loss" else None
        for step in range(STEPS):
            for last in (False, True)["accumulated" not in quirks :]:
                if whole_mesh and "accumulated" in quirks:
                    model = spmd.distribute("reduced", model, mesh, {"now": last})
                tokens, targets = (batch(spmd, 4 * step + 2 * last + n) for n in (0, 1))
                one_call(run or backward_pass, model, tokens, targets)
            one_call(update, model, optimizer, quirks)
            spmd.sync()
            if not step and set(quirks) & set(OF_THE_STATE):
                how = {"optimizer": optimizer, "full": "full-state" in quirks}
                model = spmd.distribute("resumed", model, mesh, how | {"folder": spmd.folder()})
        weights = spmd.distribute("gathered", one_call(weights_of, model), mesh, {})
        # The oracle widens `unit`, so this narrows only what really computes in fewer bits.
        like = spmd.distribute("gathered", [unit], mesh, {})[0]
        return {f"weight {at}": weight.type_as(like) for at, weight in enumerate(weights)}

    return Program(
        {"unit": on_host(TensorCase((), computed))}, body, same_on_host("close"), isolated=True
    )


def activations(draw):
    style = {"dtypes": ["float32"], "fills": ["positive"], "sizes": ["around 8"], "split": True}
    return {
        "x": draw.tensor(mesh=draw.mesh(axes=[1, 2]), ranks=[2], **style)._replace(held="plain")
    }


@conformance("TRAIN-7", activations, cases=3, min_devices=2)
def test_recomputed_dropout(x):
    def body(spmd, tensor):
        model = spmd.distribute("checkpointed", one_call(Dropping), x.mesh, {})
        result = one_call(model, tensor)
        result.sum().backward()
        return {"what the two masks differ by": result.detach() - tensor.detach() * tensor.grad}

    return Program({"tensor": leaf(x)}, body, same_values("exact"))
