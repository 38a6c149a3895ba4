"""Programs and failures that a drawn case seldom brings."""

import math

import pytest
import torch
from recording import assert_fails, assert_passes, difference, observations, recorded, spoilt

from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.compare.mismatches import compare
from spmd_conformance.programs.demands import raises, same_layout, same_on_host, same_values
from spmd_conformance.programs.inputs import ByRank
from spmd_conformance.programs.program import Job, Program
from spmd_conformance.repro.tape import NoScript

SQUARE = MeshCase((2, 2), ("x", "y"), (0, 1, 2, 3))
ROWS = TensorCase((4, 3), "float32", SQUARE, ("x", None), "small")
TERMS = ROWS._replace(reduction="sum")
STRIDES = TensorCase((16, 4), "float32", SQUARE, ("x", None), split_factor=2)


def unchanged(x, demand):
    return Program({"x": x}, lambda spmd, x: {"x": x}, demand)


def job_of(x, demand=None):
    return Job(unchanged, {"x": x, "demand": demand or same_layout()}, "spmd", 4)


def right_and_wrong(job, profile, by_shard, output="x"):
    """A script that expects what the reference gives, and one that does not."""
    right = observations(job, profile)
    wrong = right | {output: spoilt(right[output])}
    for ours, theirs in ((right, wrong), (wrong, right)):
        mismatch = difference(job, profile, output, ours[output], theirs[output])
        yield recorded(job, profile, ours, theirs, mismatch, by_shard)


@pytest.mark.parametrize("fill", ["distinct", "small", "mixed", "extreme", "ramp"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_a_large_tensor_is_made_and_not_written_out(fill, dtype):
    large = ROWS._replace(shape=(300, 130), fill=fill, dtype=dtype)
    passing, failing = right_and_wrong(job_of(large), "gspmd", by_shard=True)
    assert len(passing) < 1500
    assert_passes(passing)
    assert_fails(failing)


@pytest.mark.parametrize("by_shard", [True, False])
@pytest.mark.parametrize(
    ("case", "spelling"),
    [
        (TERMS, "[Shard(0), Partial()]"),
        (TERMS._replace(reduction="max"), "Partial('max')"),
        (TERMS._replace(shape=(200, 130)), "Partial()"),
        (STRIDES, "_StridedShard(0, split_factor=2)"),
        (STRIDES._replace(shape=(200, 130)), "_StridedShard(0, split_factor=2)"),
    ],
)
def test_partial_and_strided_inputs(case, spelling, by_shard):
    passing, failing = right_and_wrong(job_of(case), "dtensor", by_shard)
    assert spelling in " ".join(passing.split())
    assert len(passing) < 4000
    assert_passes(passing)
    assert_fails(failing)


def test_a_pending_sum_is_judged_by_its_total_where_any_layout_will_do():
    passing, failing = right_and_wrong(job_of(TERMS, same_values()), "dtensor", by_shard=True)
    assert_passes(passing)
    assert_fails(failing)


def test_a_wrong_layout_shows_though_the_shard_starts_right():
    job = job_of(STRIDES._replace(split_factor=1))
    strided, sliced = observations(job_of(STRIDES), "dtensor"), observations(job, "dtensor")
    [mismatch] = compare(strided, sliced, 4, False, None)
    assert_fails(recorded(job, "dtensor", strided, sliced, mismatch, by_shard=True))


@pytest.mark.parametrize("value", [0.0, 12.0, math.pi, math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_float_can_be_the_expected_one(value, dtype):
    def job_with(number):
        program = Program({}, lambda spmd: {"x": torch.full((2,), number, dtype=dtype)}, close)
        return Job(lambda: program, {}, "spmd", 4)

    close = same_on_host("close")
    right, wrong = (observations(job_with(number), "gspmd") for number in (value, 5.0))
    mismatch = difference(job_with(value), "gspmd", "x", right["x"], wrong["x"])
    mismatch = mismatch._replace(
        element=mismatch.element._replace(margin=0 if dtype.itemsize == 8 else 1e-6)
    )
    assert_passes(recorded(job_with(value), "gspmd", right, wrong, mismatch))
    assert_fails(recorded(job_with(5.0), "gspmd", right, wrong, mismatch))


def loops_of_different_lengths():
    def body(rank, x):
        for _ in range(rank.index):
            x = x * 2 + 1
        rank.dist.all_reduce(x)
        return {"x": x + rank.index}

    return Program({"x": ByRank(lambda rank: torch.arange(3.0) + rank)}, body, same_on_host())


@pytest.mark.parametrize("rank", range(4))
def test_ranks_may_take_different_courses(rank):
    job = Job(loops_of_different_lengths, {}, "ranks", 4)
    passing, failing = right_and_wrong(job, "dtensor", False, f"x on rank {rank}")
    assert_passes(passing)
    assert_fails(failing)


def test_earlier_cases_run_first():
    job, earlier = job_of(ROWS), [job_of(ROWS._replace(dtype="bool"))]
    right = observations(job, "gspmd")
    spoilt_by_a_bool = {
        "preamble": "import torch\nimport on_reference as api\nfrom on_reference import "
        "reference as ref\nseen = set()",
        "shard": "seen.add($tensor.dtype)\n$tensor.mul_(len(seen) == 1)\n"
        "$tensor.annotate_($mesh.sharding($spec))",
    }
    assert_passes(recorded(job, "gspmd", right, earlier=earlier))
    assert_passes(recorded(job, "gspmd", right, templates=spoilt_by_a_bool))
    assert_fails(recorded(job, "gspmd", right, earlier=earlier, templates=spoilt_by_a_bool))
    with pytest.raises(NoScript, match="too many earlier cases"):
        recorded(job, "gspmd", right, earlier=earlier * 50)


def misplaced():
    def body(spmd, x):
        return {"attempt": lambda: spmd.shard(x, SQUARE, ("x", "x"))}

    return Program({"x": ROWS._replace(mesh=None, spec=())}, body, raises())


def test_a_missing_refusal_fails():
    job = Job(misplaced, {}, "spmd", 4)
    right, wrong = {"attempt": True}, {"attempt": False}
    mismatch = difference(job, "gspmd", "attempt", True, False)
    assert_passes(recorded(job, "gspmd", right, wrong, mismatch))
    assert_fails(recorded(job, "gspmd", right, wrong, mismatch, templates={"shard": "$tensor"}))


@pytest.mark.parametrize(
    "text",
    [
        "oops\nraise SystemError",
        "oops\rraise SystemError",
        "oops\x0c\x85\u2028raise SystemError",
        "nul \0 and a lone \udc80",
        "-*- coding: utf-7 -*- +AAo-raise SystemError",
        "coding=rot13",
        '""" \\',
        "long " * 500,
    ],
)
def test_a_backends_words_stay_a_comment(text):
    job = job_of(ROWS)
    right = observations(job, "gspmd")
    plain, headed = recorded(job, "gspmd", right), recorded(job, "gspmd", right, heading=text)
    heading = headed.removesuffix(plain.partition("\n")[2])
    assert 1 <= len(heading.splitlines()) <= 3
    assert all(line.startswith("# ") for line in heading.splitlines())
    assert_passes(headed.encode())  # As from a file, where a comment can declare an encoding.
