"""The steps of a generated program. Each gets the backend, the live tensors and its arguments.

A step that returns a tensor adds it to the live ones.
"""

import torch

from spmd_conformance.programs.inputs import annotate, place

from .steps import weighted_sum


def reshard(spmd, live, index, case):
    if spmd.profile == "gspmd":
        live[index] = annotate(spmd, spmd.clear_sharding(live[index]), case)
    else:
        placements = case.placements
        # To equal placements, `redistribute` shares its source's memory; a clone never does.
        live[index] = spmd.redistribute(live[index], case.mesh, placements).clone()


def annotate_step(spmd, live, index, case):
    live[index] = annotate(spmd, live[index], case)


def clear(spmd, live, index):
    live[index] = spmd.clear_sharding(live[index])


def copy(spmd, live, destination, source):
    live[destination].copy_(live[source])


def add_in_place(spmd, live, destination, source):
    live[destination].add_(live[source])


def negate_in_place(spmd, live, index):
    live[index].mul_(-1)


def backward(spmd, live, index, like):
    tensor = live[index].detach().clone().requires_grad_()
    weighted_sum(spmd, tensor.abs() + tensor, like).backward()
    return tensor.grad


def scan(spmd, live, index):
    def body(carry, x):
        return torch.maximum(carry, x), carry - x

    return spmd.scan(body, live[index][0] * -1, live[index])[1].detach()


def save_and_load(spmd, live, index, case):
    folder, state = spmd.folder(f"step {len(live)}"), {"x": place(spmd, case)}
    spmd.save({"x": live[index]}, folder)
    spmd.load(state, folder)
    return state["x"]


STEPS = {
    "place": lambda spmd, live, case: place(spmd, case),
    "annotate": annotate_step,
    "reshard": reshard,
    "clear": clear,
    "clone": lambda spmd, live, index: live[index].clone(),
    "copy": copy,
    "transpose": lambda spmd, live, index: live[index].transpose(0, -1),
    "slice": lambda spmd, live, index: live[index][1:],
    "unsqueeze": lambda spmd, live, index: live[index].unsqueeze(0),
    "add_": add_in_place,
    "negate_": negate_in_place,
    "subtract": lambda spmd, live, left, right: live[left] - live[right],
    "double": lambda spmd, live, index: live[index] * 2,
    "sync": lambda spmd, live: spmd.sync(),
    "to_local": lambda spmd, live, index: spmd.to_local(live[index]),
    "backward": backward,
    "scan": scan,
    "save_and_load": save_and_load,
}
