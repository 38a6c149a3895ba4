"""Coverage is planned: the core is the same for every seed, and has no holes."""

import itertools

import pytest
from support import planned

from spmd_conformance.cases.features import features_of, without
from spmd_conformance.cases.notation import facts
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.catalog import all_checks
from spmd_conformance.errors import InputError
from spmd_conformance.programs.plan import Plan
from spmd_conformance.spec import features
from spmd_conformance.spec.profiles import PROFILES
from suites.operators import OPERATORS
from tools.coverage import fed

CLONE = "test_copy.py::test_clone_keeps_sharding"
CONVOLUTION = "test_propagation.py::test_operator[conv2d]"
# What the five behaviours and the layout under them are mainly checked by.
MAIN = ["LAYOUT-1", "LOCAL-1", "LOCAL-8", "COPY-1", "COPY-2", "COLL-2", "CKPT-1", "CKPT-4", "OP-1"]


def stages(name, seed=0, **claim):
    plan = Plan(all_checks()[name], 4, "gspmd", **claim)
    runs = itertools.groupby(plan.cases("standard", seed), lambda drawn: drawn.allowed)
    return [(allowed, [drawn.case for drawn in run]) for allowed, run in runs]


def test_the_core_comes_first_then_each_feature_then_mixtures():
    (core, of_core), *single, (mixed, of_mixed) = stages(CLONE)
    assert (core, mixed) == (frozenset(), features.EVERYTHING)
    assert not any(features_of(case, "gspmd") for case in of_core)
    assert {"uneven", "int16", "wrapper", "device-order"} <= {name for (name,), _ in single}
    for allowed, cases in single:
        assert {features_of(case, "gspmd") for case in cases} == {allowed}
    assert any(len(features_of(case, "gspmd")) > 1 for case in of_mixed)


def test_the_seed_draws_the_mixtures_alone():
    first, second = stages(CLONE), stages(CLONE, seed=1)
    assert first[:-1] == second[:-1]
    assert first[-1] != second[-1]


def test_a_narrower_claim_drops_its_features_and_changes_no_other_planned_case():
    left_out = {"uneven", "float64"}
    narrow = stages(CLONE, claim=features.EVERYTHING - left_out)
    assert narrow[:-1] == [stage for stage in stages(CLONE)[:-1] if not stage[0] & left_out]
    assert not any(features_of(case, "gspmd") & left_out for case in narrow[-1][1])


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("requirement", MAIN)
def test_the_core_of_each_behaviour_has_every_size_and_dtype(requirement, profile):
    counts = fed(requirement, profile, 4, core=True)
    if not counts:
        pytest.skip(f"{requirement} is not of this profile")
    assert set(counts["sizes"]) == {"up to 8", "over 8", "over 128", "over 1024", "over 1 MiB"}
    assert {"float32", "bfloat16", "int32", "int64"} <= set(counts["dtypes"])


def test_every_argument_of_every_operator_takes_each_of_its_values():
    by_profile = {profile: fed("OP-1", profile, 4, core=True) for profile in ("gspmd", "dtensor")}
    for name, operator in OPERATORS.items():
        counts = by_profile[operator.profiles[-1]]
        for argument, options in operator.arguments.items():
            assert set(counts[f"{name} {argument}"]) == set(options), (name, argument)


def test_a_convolution_meets_operands_that_split_different_axes_of_a_square_mesh():
    cases = [c for c in planned(CONVOLUTION) if c["operands"][0].mesh.shape == (2, 2)]
    partly = [c for c in cases if facts(c)["operands.partial"] == {True}]
    assert len({tuple(x.placements for x in case["operands"]) for case in partly}) >= 2


def test_taking_a_feature_out_leaves_the_others():
    mesh = MeshCase((2, 1, 1), None, (1, 0))
    case = {"x": [TensorCase((3,), "int16", mesh, (0,), memory="sliced")], "dtype": "float64"}
    has = {"int16", "float64", "uneven", "device-order", "non-contiguous", "wrapper", "many-axes"}
    assert features_of(case, "gspmd") == has
    for feature in has - {"uneven"}:
        assert features_of(without(case, feature), "gspmd") == has - {feature}


def test_features_are_read_as_people_type_them():
    typed = [" Float64, int16 ,", "TO-LOCAL zero_size"]
    assert features.named(typed) == {"float64", "int16", "to_local", "zero-size"}
    with pytest.raises(InputError, match="did you mean uneven"):
        features.named(["unevn"])
    with pytest.raises(InputError, match="core cannot be left out"):
        features.named(["Core"])
