"""Every program gives the same values on the reference as on plain, unsharded torch."""

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint
from support import drawing, reference_runner
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from spmd_conformance.backends.protocol import Backend, Setup
from spmd_conformance.backends.readings import unsplit_reading
from spmd_conformance.cases.types import Partial, Strided
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.outcomes import Returned
from spmd_conformance.programs.observations import Label, Observed
from spmd_conformance.programs.program import run
from spmd_conformance.spec.profiles import PROFILES
from spmd_conformance.spec.requirements import AREAS

# These have no meaning without shards: refusals, placements, and each rank's local tensor.
ABOUT_SHARDS = {"LAYOUT-7", "LAYOUT-8", "LAYOUT-11", "LAYOUT-17", "LOCAL-8", "LOCAL-9"}
DEVICE_COUNTS = {"programs": [3, 4, 8] * 8, "propagation": [4]}
REDUCE = {
    "sum": torch.sum,
    "avg": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "product": torch.prod,
}


class Unsharded(Backend):
    def __init__(self, profile, folder):
        self.profile, self.setup = profile, Setup(1, "spmd", folder)

    def _same(self, tensor, *_):
        return tensor

    def _copy(self, tensor, *_):
        return tensor.clone()

    shard = constrain = clear_sharding = _same
    to_device = to_host = full_tensor = redistribute = _copy

    def from_local(self, tiles, mesh, placements, shape):
        def joined(parts, placement):
            if isinstance(placement, Partial):
                return REDUCE[placement.op](torch.stack(parts), 0).to(parts[0].dtype)
            if isinstance(placement, Strided):
                pieces = [part.chunk(placement.split_factor, placement.dim) for part in parts]
                return torch.cat(sum(zip(*pieces, strict=True), ()), placement.dim)
            return parts[0] if placement is None else torch.cat(parts, placement)

        parts = [tiles[device] for device in mesh.devices]
        for size, placement in zip(mesh.shape[::-1], placements[::-1], strict=True):
            parts = [joined(parts[at : at + size], placement) for at in range(0, len(parts), size)]
        return parts[0].clone()

    def read(self, tensor):
        return unsplit_reading(tensor)

    def label(self, tensor):
        return ""

    def compile(self, function, compiler, whole=True):
        return function

    def distribute(self, style, subject, mesh, options):
        return tree_map_only(torch.Tensor, torch.clone, subject)

    def to_local(self, tensor):
        local = tensor.clone()
        if tensor.is_leaf and tensor.grad is not None:
            local.grad = tensor.grad.clone()
        return local

    def scan(self, body, init, xs):
        carry, ys = init, []
        for step in range(len(tree_leaves(xs)[0])):
            carry, y = body(carry, tree_map(lambda leaf, step=step: leaf[step], xs))
            ys.append(y)
        return carry, tree_map(lambda *rows: torch.stack(rows), *ys)

    def scan_layers(self, layers, value):
        return torch.nn.Sequential(*layers)(value)

    def snapshot(self, state):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), state)

    def read_snapshot(self, leaf):
        return None

    def save(self, state, folder):
        torch.distributed.checkpoint.save(state, checkpoint_id=folder, no_dist=True)

    def load(self, state, folder):
        torch.distributed.checkpoint.load(state, checkpoint_id=folder, no_dist=True)

    def save_async(self, state, folder):
        self.save(state, folder)
        return lambda target: self.load(target, folder)


def assert_shards_hold(observed, plain, where):
    """Compares with numpy alone, so that a fault in our comparer cannot hide one here."""
    reading, whole = observed.gathered or observed.reading, plain.reading.shards[0].data
    assert (reading.shape, reading.dtype) == (plain.reading.shape, plain.reading.dtype), where
    covered = np.zeros(reading.shape, bool)
    for shard in reading.shards:
        tile = (*(slice(*bounds) for bounds in shard.indices), ...)
        if shard.positions:
            tile = np.ix_(*map(list, shard.positions))
        held = shard.data[(*map(slice, whole[tile].shape), ...)]
        covered[tile] = True
        if observed.demand.match == "close":
            # torch's own kernels round differently for strided and for contiguous operands.
            close = {"float16": 2**-9, "bfloat16": 2**-6}.get(reading.dtype, 1e-5)
            np.testing.assert_allclose(held, whole[tile], rtol=close, atol=close, err_msg=where)
        else:
            np.testing.assert_array_equal(held, whole[tile], err_msg=where)
        if observed.demand.match == "bits":
            assert (np.signbit(held) == np.signbit(whole[tile])).all(), where
    assert covered.all(), where


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("area", [area for area in AREAS if area != "collectives"])
def test_reference_agrees_with_unsharded_torch(area, profile, tmp_path):
    reference, compared = reference_runner(profile), 0
    checks = [
        check
        for check in all_checks().values()
        if check.requirement.area == area and profile in check.profiles
    ]
    if not checks:
        pytest.skip(f"the {profile} profile has no {area} requirements")
    for number, check in enumerate(checks):
        if check.requirement.id in ABOUT_SHARDS:
            continue
        for seed, devices in enumerate(DEVICE_COUNTS.get(area, [3, 4, 8])):
            inputs = check.draw(drawing(devices, profile, f"{check.name} {seed}"))
            job = check.job(inputs, devices)
            outcome = reference.run(job)
            assert isinstance(outcome, Returned), (check.name, inputs, outcome)
            plain = run(Unsharded(profile, tmp_path / f"{number}-{seed}"), job)
            assert outcome.observations.keys() == plain.keys()
            for name, observed in outcome.observations.items():
                where = f"{name} in {check.name} with {inputs}"
                if isinstance(observed, Observed):
                    assert_shards_hold(observed, plain[name], where)
                    compared += 1
                elif not isinstance(observed, Label):
                    assert observed == plain[name], where
    assert compared
