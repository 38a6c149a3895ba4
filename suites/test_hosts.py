"""What goes wrong between hosts.

Each host has a run of consecutive devices. A case is the same however many hosts there are, so it
divides the devices in every way that hosts could: one of those is the real one.
"""

from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.programs.check import conformance
from spmd_conformance.programs.demands import same_layout, same_on_host, same_values
from spmd_conformance.programs.inputs import ByRank, on_host
from spmd_conformance.programs.program import Program

from .messages import buffers, members_of, sent

AXES = ("across", "within")


def host_counts(devices):
    """A host of one device has no axis within it, so that comes up only where nothing else does."""
    return [count for count in range(2, devices) if devices % count == 0] or [devices]


def laid_out(x, hosts, devices, spec):
    mesh = MeshCase((hosts, devices // hosts), AXES, tuple(range(devices)))
    return x._replace(mesh=mesh, spec=spec)


def matrix(draw):
    """Any mesh splits it evenly. It holds small whole numbers, whose sums are exact."""
    shape = (draw.devices * draw.integer(1, 2), draw.devices)
    dtype = draw.dtype(["float32", "int32"])
    held = "plain" if draw.gspmd else "wrapper"
    return {"x": TensorCase(shape, dtype, fill="distinct", salt=draw.salt(), held=held)}


def in_each_division(x, devices, spec):
    return {f"on {n} hosts": laid_out(x, n, devices, spec) for n in host_counts(devices)}


def exactly_summable(draw):
    return {"x": matrix(draw)["x"]._replace(fill="small")}


@conformance("OP-1", exactly_summable, cases=3, min_devices=2)
def test_sums_across_and_within_hosts(x, devices):
    def body(spmd, **tensors):
        return {
            f"sum {axis} {name}": tensor.sum(dim)
            for name, tensor in tensors.items()
            for dim, axis in enumerate(AXES)
        }

    return Program(in_each_division(x, devices, AXES), body, same_values("exact"))


@conformance("COLL-2", matrix, cases=3, mode="ranks", min_devices=2)
def test_groups_across_and_within_hosts(x, devices):
    divisions = {}
    for hosts in host_counts(devices):
        within = [
            range(first, first + devices // hosts) for first in range(0, devices, devices // hosts)
        ]
        divisions[f"within {hosts} hosts"] = tuple(map(tuple, within))
        divisions[f"across {hosts} hosts"] = tuple(zip(*within, strict=True))

    def body(rank, tensor, outputs):
        gathered = {}
        for name, groups in divisions.items():
            rank.dist.all_gather(outputs[name], tensor, group=rank.group(groups))
            members = members_of(rank.index, groups, devices)
            gathered |= {
                f"{name}, from {m}": t for m, t in zip(members, outputs[name], strict=True)
            }
        return gathered

    outputs = {name: buffers(x, None, groups, devices) for name, groups in divisions.items()}
    inputs = {"tensor": ByRank(lambda rank: sent(x, rank)), "outputs": outputs}
    return Program(inputs, body, same_on_host())


@conformance("TRAIN-6", exactly_summable, cases=3, min_devices=2)
def test_each_host_loads_its_part_of_a_batch(x, devices):
    """Each host hands the backend only the parts of its own devices."""
    mesh = MeshCase((devices,), ("data",), tuple(range(devices)))

    def body(spmd, rows):
        batch = spmd.from_local(list(rows.chunk(devices)), mesh, (0,), x.shape)
        return {"batch": batch, "total": batch.sum(0)}

    return Program(
        {"rows": on_host(x)}, body, {"batch": same_layout(), "total": same_values("exact")}
    )


@conformance("CKPT-4", matrix, cases=3, min_devices=2)
def test_hosts_load_what_other_hosts_saved(x, devices):
    def body(spmd, saved, target):
        spmd.save(saved, spmd.folder())
        spmd.load(target, spmd.folder())
        return target

    saved = in_each_division(x, devices, AXES)
    target = in_each_division(x.other_values(), devices, AXES[::-1])
    return Program({"saved": saved, "target": target}, body, same_layout())
