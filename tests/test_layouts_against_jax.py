"""The reference's tiles and sharding strings, and our reader of those strings, against JAX."""

import importlib.util
import json
import subprocess
import sys

import pytest
from support import PATIENCE, TESTS, drawing, environment

from spmd_conformance.compare.hlo import _parse, places
from spmd_conformance.reference import Mesh

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")


@pytest.fixture(scope="module")
def answered():
    draws = [drawing(devices, seed=devices) for devices in (1, 2, 4, 6, 8, 12, 16)]
    # JAX splits evenly only.
    cases = [draw.tensor(even=True, ranks=range(5)) for draw in draws for _ in range(100)]
    shardings = [Mesh(c.mesh.devices, c.mesh.shape, c.mesh.names).sharding(c.spec) for c in cases]
    questions = [
        {
            "mesh_shape": case.mesh.shape,
            "device_ids": case.mesh.devices,
            "axes": case.mesh.axes_of(case.spec),
            "shape": case.shape,
            "label": sharding.hlo(),
        }
        for case, sharding in zip(cases, shardings, strict=True)
    ]
    answers = subprocess.check_output(
        [sys.executable, TESTS / "jax_oracle.py"],
        input=json.dumps(questions).encode(),
        env=environment(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=16"),
        timeout=PATIENCE,
    )
    return list(zip(cases, shardings, json.loads(answers), strict=True))


def listed(indices):
    return [list(bounds) for bounds in indices]


def holders(grid, device_ids):
    """The set of devices on each tile. The order of replicas is each library's own."""
    replicas = grid["tiles"][-1] if grid["partial"] else 1
    ids = [device_ids[device] for device in grid["devices"]]
    return grid["tiles"], [set(ids[at : at + replicas]) for at in range(0, len(ids), replicas)]


def test_each_device_holds_the_tile_that_jax_gives_it(answered):
    for case, sharding, answer in answered:
        ours = [sharding.index(device, case.shape) for device in range(sharding.mesh.size)]
        assert [[[s.start, s.stop] for s in index] for index in ours] == answer["indices"], case


def test_xla_reads_our_string_as_jaxs_own_sharding(answered):
    for case, sharding, answer in answered:
        if answer["grid"] is None:
            assert sharding.hlo() == "{replicated}"
        else:
            # JAX's string numbers the devices by their place in the mesh; torch_xla's, by id.
            ours = holders(answer["our_grid"], range(sharding.mesh.size))
            assert ours == holders(answer["grid"], case.mesh.devices), case


def test_listed_spelling_is_read(answered):
    for case, sharding, answer in answered:
        read = places(sharding.hlo(), case.shape, sharding.mesh.size)
        assert [listed(place.indices) for place in read] == answer["indices"], case


def test_iota_spelling_is_read(answered):
    labels = [answer["label"] for _, _, answer in answered]
    assert any("T(" in label and "last_tile_dim_replicate" in label for label in labels)
    for case, sharding, answer in answered:
        label, count = answer["label"], sharding.mesh.size
        read = places(label, case.shape, count)
        by_place = [answer["indices"][device] for device in case.mesh.devices]
        assert [listed(place.indices) for place in read] == by_place, label
        if answer["grid"]:
            assert _parse(label, len(case.shape), count)[1] == answer["grid"]["devices"]
