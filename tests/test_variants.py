"""A mistake in a test's variants is an error when its module is imported."""

from typing import Literal

import pytest

from spmd_conformance.programs.check import checks_of, conformance, each


def source(draw, corner: Literal["even", "uneven"] = "even", rank: int = 1):
    return {"corner": corner, "rank": rank}


def test_each_combination_is_a_test_that_gets_its_parameters():
    variants = each(corner=["even", "uneven"], rank={"matrix": 2})
    test = conformance("COPY-1", source, variants, cases=1)(lambda corner, rank: None)
    assert {check.variant: check.draw(None) for check in checks_of(test)} == {
        "even-matrix": {"corner": "even", "rank": 2},
        "uneven-matrix": {"corner": "uneven", "rank": 2},
    }


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"corner": ["even", "unevn"]}, "variant unevn of source: corner"),
        ({"croner": "even"}, "no annotated parameter 'croner'"),
        ({"rank": "2"}, "rank: Expected `int`"),
    ],
)
def test_a_misspelt_parameter_is_an_error(parameters, words):
    with pytest.raises(TypeError, match=words):
        conformance("COPY-1", source, each(**parameters), cases=1)
