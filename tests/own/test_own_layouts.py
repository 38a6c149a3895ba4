import pytest
from torch.distributed.tensor import Partial, Replicate, Shard

from spmd_conformance.cases import types
from spmd_conformance.errors import InputError
from spmd_conformance.fixture import layouts
from spmd_conformance.fixture.program import Layout

MESH = layouts.mesh_of({"dp": 2, "tp": -1}, 4)
SHAPES = {"x": (8, 4, 16), "w": (16, 7), "scale": ()}


def cases(devices, seed=0, uneven=True):
    planned = layouts.planned(SHAPES, layouts.usual_meshes(devices), "standard", seed, uneven)
    return [
        (name, types.TensorCase(SHAPES[name], "float32", layout.mesh, spec))
        for layout in planned
        for name, spec in layout.specs.items()
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("devices", [2, 4, 8])
def test_each_dimension_that_divides_is_split(devices, seed):
    split = {
        (name, dim) for name, x in cases(devices, seed) for dim, n in enumerate(x.parts) if n > 1
    }
    assert split >= {("x", 0), ("x", 1), ("x", 2), ("w", 0)}


def test_uneven_splits_follow_the_claim():
    assert any(case.uneven for _, case in cases(4))
    assert not any(case.uneven for _, case in cases(4, uneven=False))


def test_shrinking_keeps_the_splits_that_matter():
    def fails(layout):
        if verdict := layout.specs.get("a") == ("dp",) and "tp" in str(layout.specs.get("c")):
            failing.append(layout.specs)
        return verdict

    failing = []
    specs = {"a": ("dp",), "b": ("dp", "tp"), "c": (("dp", "tp"), None), "d": (None, "tp")}
    layouts.shrink(Layout(MESH, specs), fails)
    assert failing[-1] == {"a": ("dp",), "c": ("tp", None)}


@pytest.mark.parametrize(
    "given, spec, placements",
    [
        (("tp",), ("tp", None), (None, 0)),
        ([("dp", "tp"), None], (("dp", "tp"), None), (0, 0)),
        ([Shard(-1), Partial()], (None, "dp"), (1, types.Partial("sum"))),
    ],
)
def test_a_layout_is_read_and_recognized(given, spec, placements):
    assert layouts.parsed("x", given, (8, 4), MESH, "dtensor") == (spec, placements)
    reading = layouts.reading_in(spec, placements, (8, 4), MESH, "dtensor")
    assert layouts.recognized(reading, MESH, "dtensor") == (spec, placements)


@pytest.mark.parametrize(
    "given",
    ["dp", ("dp", "dp"), (None, None, "dp"), [Shard(0)], [Shard(2), Replicate()], [("tp", "dp")]],
)
def test_a_layout_that_does_not_fit_is_refused(given):
    with pytest.raises(InputError, match="does not fit x"):
        layouts.parsed("x", given, (8, 4), MESH, "dtensor")
