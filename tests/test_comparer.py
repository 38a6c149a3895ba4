"""Each fault in a reading is caught under its own name, and what is allowed passes."""

import numpy as np
import pytest
import torch

from spmd_conformance.backends.protocol import Unsupported
from spmd_conformance.backends.readings import reading_of, shard_of, unsplit_reading
from spmd_conformance.backends.shards import whole as assembled
from spmd_conformance.compare.hlo import places
from spmd_conformance.compare.mismatches import compare
from spmd_conformance.compare.rounding import Rounding
from spmd_conformance.engine.outcomes import merge_observations
from spmd_conformance.programs.demands import Demand, raises, same_layout, same_values
from spmd_conformance.programs.observations import Label, Observed, observe
from spmd_conformance.programs.program import Job, Program
from spmd_conformance.reference import Mesh, shard

WHOLE = torch.arange(1.0, 11.0).reshape(5, 2)


def reading(whole=WHOLE, spec=(0, None), devices=(0, 1, 2, 3), profile="gspmd"):
    """By default, rows 0:3 are on devices 0 and 1, and rows 3:5, padded, on 2 and 3."""
    tensor = shard(whole, Mesh(devices, (2, 2), profile=profile), spec)
    label = tensor.sharding.hlo() if profile == "gspmd" else ""
    return reading_of(tensor, [shard_of(*tile) for tile in tensor.shards()], label)


def changed(device, base=None, /, **fields):
    base = base or reading()
    shards = [s._replace(**fields) if s.device == device else s for s in base.shards]
    return base._replace(shards=tuple(shards))


def with_element(device, index, value):
    data = reading().shards[device].data.copy()
    data[index] = value
    return changed(device, data=data)


def with_shards(*devices):
    return reading()._replace(shards=tuple(reading().shards[device] for device in devices))


def unchanged(x):
    return Program({"x": x}, lambda spmd, x: {"x": x}, same_values("close"))


def compared(expected, observed, padded=True, rounding=None):
    return [mismatch.kind for mismatch in compare(expected, observed, 4, padded, rounding)]


def kinds(seen, right=None, match="bits", layout=True, precision="float64", padded=True):
    right = right or reading()
    sides = [{"x": Observed(side, Demand("tensor", match, layout))} for side in (right, seen)]
    job = Job(unchanged, {"x": torch.from_numpy(assembled(right))}, "spmd", 4)
    return compared(*sides, padded, Rounding(job, "gspmd", precision))


FAULTS = {
    "wrong element on the last replica": (lambda: with_element(3, (1, 1), 0), "values"),
    "NaN for a number": (lambda: with_element(0, (0, 0), np.nan), "values"),
    "another tile's data": (lambda: changed(2, data=reading().shards[0].data), "values"),
    "padding in front": (lambda: changed(2, data=np.roll(reading().shards[2].data, 2)), "values"),
    "transposed": (lambda: reading(WHOLE.T), "shape"),
    "wider dtype": (lambda: reading(WHOLE.double()), "dtype"),
    "one shard of another dtype": (lambda: changed(1, dtype="float16"), "dtype"),
    "missing replica": (lambda: with_shards(0, 1, 2), "shards"),
    "no shards": (lambda: with_shards(), "shards"),
    "repeated shard": (lambda: with_shards(0, 1, 2, 3, 3), "shards"),
    "one shard in place of another": (lambda: with_shards(0, 1, 2, 2), "shards"),
    "unknown device": (lambda: changed(3, device=4), "shards"),
    "gathered to the host": (lambda: unsplit_reading(WHOLE), "shards"),
    "buffer too small": (lambda: changed(0, data=np.ones((1, 2), "f")), "shards"),
    "indices past the end": (lambda: changed(3, indices=((3, 6), (0, 2))), "shards"),
    "indices of another rank": (lambda: changed(3, indices=((3, 5),)), "shards"),
    "rows that nobody holds": (
        lambda: changed(2, changed(3, indices=((3, 4), (0, 2))), indices=((3, 4), (0, 2))),
        "shards",
    ),
    "label says replicated": (lambda: reading()._replace(label="{replicated}"), "label"),
    "no label": (lambda: reading()._replace(label=""), "label"),
    "unreadable label": (lambda: reading()._replace(label="{manual}"), "label"),
    "label of another order": (
        lambda: reading()._replace(label=reading(devices=(3, 2, 1, 0)).label),
        "label",
    ),
    "repeated replica id": (lambda: changed(1, replica=0), "replicas"),
    "no replica id": (lambda: changed(1, replica=None), "replicas"),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize(("match", "layout"), [("bits", True), ("close", False)])
def test_fault_is_caught_however_little_is_demanded(name, match, layout):
    make, kind = FAULTS[name]
    assert kind in kinds(make(), match=match, layout=layout)


@pytest.mark.parametrize(
    "layout", [{"spec": (None, None)}, {"spec": (1, None)}, {"devices": (2, 3, 0, 1)}]
)
def test_another_layout_fails_only_where_one_is_demanded(layout):
    assert kinds(reading(**layout)) == ["layout"]
    assert kinds(reading(**layout), layout=False) == []


def test_missing_padding_is_a_wrong_layout():
    assert kinds(changed(3, data=reading().shards[3].data[:2])) == ["layout"]


def test_wrong_values_are_caught_in_another_layout():
    assert kinds(reading(WHOLE.flip(1), spec=(1, 0)), layout=False) == ["values"]


@pytest.mark.parametrize("garbage", [np.nan, np.inf, 7])
def test_padding_may_hold_anything(garbage):
    assert kinds(with_element(3, 2, garbage)) == []


def test_shards_may_come_in_any_order_and_the_label_in_iota_form():
    label = "{devices=[2,1,2]<=[4] last_tile_dim_replicate}"
    assert kinds(with_shards(3, 1, 0, 2)._replace(label=label)) == []


def test_dtensor_replicas_are_compared_device_by_device():
    same = reading(profile="dtensor")
    differing = changed(1, same, data=same.shards[1].data * 2)
    assert kinds(differing._replace(shards=differing.shards[::-1]), differing) == []
    assert kinds(same, differing) == ["values"]


@pytest.mark.parametrize("layout", [True, False])
def test_an_oversize_dtensor_shard_fails_though_its_values_are_right(layout):
    right = reading(profile="dtensor")
    seen = changed(3, right, data=np.pad(right.shards[3].data, [(0, 1), (0, 0)]))
    assert kinds(seen, right, layout=layout, padded=False) == ["shards"]


NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("dtype", "right", "seen", "match", "found"),
    [
        ("float32", NAN, -NAN, "bits", []),
        ("float32", NAN, 0, "close", ["values"]),
        ("float32", NAN, INF, "close", ["values"]),
        ("float32", INF, -INF, "close", ["values"]),
        ("float32", INF, 3e38, "close", ["values"]),
        ("float32", -0.0, 0.0, "bits", ["zero_sign"]),
        ("bfloat16", 0.0, -0.0, "bits", ["zero_sign"]),
        ("float32", -0.0, 0.0, "exact", []),
        ("float32", 1, 1 + 2**-23, "exact", ["values"]),
        ("float32", 1, 1 + 2**-23, "close", []),
        ("float32", 1, 1.001, "close", ["values"]),
        ("float32", 1e-40, 0, "bits", ["values"]),
        ("float64", 1, 1 + 1e-7, "close", ["values"]),
        ("bfloat16", 256, 258, "bits", ["values"]),
        ("int64", 2**53 + 1, 2**53, "bits", ["values"]),
        ("int64", 2**63 - 1, 2**63 - 2, "close", ["values"]),
        ("bool", True, False, "close", ["values"]),
    ],
)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_one_element(dtype, right, seen, match, found, shape):
    right, seen = (
        reading(torch.full(shape, value, dtype=getattr(torch, dtype)), spec=(0,) * len(shape))
        for value in (right, seen)
    )
    assert kinds(seen, right, match) == found


def test_an_infinity_does_not_widen_the_tolerance():
    right, seen = (reading(torch.tensor([INF, NAN, value]), (0,)) for value in (1, 2))
    assert kinds(seen, right, "close") == ["values"]


def test_stated_precision_widens_only_close_results():
    seen = reading(WHOLE * 1.01)
    assert kinds(seen, match="close") == ["values"]
    assert kinds(seen, match="close", precision="bfloat16") == []
    assert kinds(seen, match="exact", precision="bfloat16") == ["values"]


def test_the_backend_cannot_lower_what_is_demanded():
    right, seen = Observed(reading(), same_layout()), reading(WHOLE + 1e-6, (None, None))
    found = compared({"x": right}, {"x": Observed(seen, same_values("close"))})
    assert found == ["values", "layout"]


@pytest.mark.parametrize(
    ("right", "seen"),
    [
        ({"x": True}, {"x": 1}),
        ({"x": None}, {}),
        ({"x": 1}, {"x": 1, "y": 1}),
        ({"x": None}, {"x": Observed(reading(), same_layout())}),
        ({"x": Observed(reading(), same_layout())}, {"x": None}),
        ({"x": True}, merge_observations([{"x": True}, {"x": False}])),
    ],
)
def test_other_results_must_be_equal(right, seen):
    assert compared(right, seen) == ["result"]


def test_a_program_that_observes_nothing_cannot_pass():
    with pytest.raises(ValueError, match="observes nothing"):
        compared({}, {})


@pytest.mark.parametrize(
    ("seen", "found"),
    [
        ("{devices=[4]<=[4]}", []),
        ("{devices=[4]1,0,2,3}", ["layout"]),
        ("", ["layout"]),
        ("nonsense", ["layout"]),
    ],
)
def test_announced_layouts(seen, found):
    sides = [{"x": Label(text, (8,))} for text in ("{devices=[4]0,1,2,3}", seen)]
    assert compared(*sides) == found


@pytest.mark.parametrize(
    "label",
    [
        "{devices=[4]0,1,2,2}",
        "{devices=[4]0,1,2}",
        "{devices=[2]0,1}",
        "{devices=[2,2]0,1,2,3}",
        "{devices=[4]<=[8]}",
        "{devices=[4]<=[2,2]T(0,2)}",
        "{devices=[4,]0,1,2,3}",
        "{devices=[2,2]0,1,2,3 last_tile_dims={manual}}",
        "{maximal device=0}",
    ],
)
def test_impossible_labels_are_refused(label):
    with pytest.raises(ValueError):
        places(label, (8,), 4)


def test_unsupported_is_not_a_refusal():
    def unsupported():
        raise Unsupported

    def refused(attempt):
        return observe(None, attempt, raises())

    assert refused(lambda: 1 / 0)
    assert not refused(lambda: None)
    with pytest.raises(Unsupported):
        refused(unsupported)
