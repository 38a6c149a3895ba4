"""Each operator outside the core gets the standing that it has earned."""

import hypothesis
import pytest
import torch
from support import reference_choice

from spmd_conformance.backends.readings import unsplit_reading
from spmd_conformance.backends.reference import DTensorReferenceBackend, ReferenceBackend
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.executors import InlineExecutor
from spmd_conformance.reference import ShardedTensor
from suites import opinfo
from suites.test_opinfo import GROUPS, operators_in

CHECK = all_checks()["test_opinfo.py::test_sample[e-h]"]


class Patchy(ReferenceBackend):
    """Five operators go wrong, each in its own way. The reference beside it has none of this."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.patch, self.on_host = pytest.MonkeyPatch(), False

    def to_device(self, host):
        def is_split(x):
            return isinstance(x, ShardedTensor) and x.sharding.split

        def raising(when):
            return lambda stock, x: 1 / 0 if when(x) else stock(x)

        def falling_back(stock, x):
            self.on_host = True
            return stock(x)

        self.patch.undo()
        for name, fault in {
            "exp": lambda stock, x: stock(x) + is_split(x),
            "exp2": lambda stock, x: stock(x) + 1,
            "erf": raising(is_split),
            "erfc": raising(lambda x: True),
            "expm1": falling_back,
        }.items():
            for owner, known_as in ((torch, name), (torch.Tensor, f"{name}_")):
                stock = getattr(owner, known_as)
                self.patch.setattr(owner, known_as, lambda x, f=fault, s=stock: f(s, x))
        return super().to_device(host)

    def fell_back(self):
        was, self.on_host = self.on_host, False
        return was


class Undoing(InlineExecutor):
    def run(self, job, meanwhile=None):
        try:
            return super().run(job)
        finally:
            self._backends[job.devices].patch.undo()


def test_each_way_of_going_wrong_has_its_standing_and_hides_no_other_operator():
    choice = BackendChoice("patchy", "test_operator_survey:Patchy")
    result = CheckRunner(choice, Undoing(choice), shrink_seconds=0).run(CHECK, 4)
    assert {name: found for name, found in result.operators.items() if found != "right"} == {
        "exp": "wrong",
        "exp2": "wrong even when unsharded",
        "erf": "raises when sharded",
        "erfc": "refused",
        "expm1": "run by CPU fallback",
    }
    assert list(result.operators) == sorted(operators_in("e-h"))
    assert result.status == "fail"
    assert {found.operator for found in result.findings if found.inputs} == {"exp", "erf"}


def test_an_operator_that_is_only_refused_is_no_pass(monkeypatch):
    monkeypatch.setattr(Patchy, "to_device", ReferenceBackend.to_device)
    monkeypatch.setattr(Patchy, "fell_back", lambda self: True)
    choice = reference_choice()._replace(target="test_operator_survey:Patchy")
    assert CheckRunner(choice, Undoing(choice), depth="quick").run(CHECK, 4).status == "unsupported"


class LosingAShard(DTensorReferenceBackend):
    """Like DTensor's adapter, it reads a tensor that was never sharded as one on the host."""

    def read(self, tensor):
        reading = super().read(tensor)
        if tensor.sharding.split:
            return reading._replace(shards=reading.shards[1:])
        return unsplit_reading(tensor.full_tensor())


def test_wrong_shards_are_no_fault_of_the_unsharded_operator():
    choice = BackendChoice("losing", "test_operator_survey:LosingAShard")
    result = CheckRunner(choice, InlineExecutor(choice), depth="quick", shrink_seconds=0).run(
        CHECK, 4
    )
    assert result.status == "fail"
    assert "wrong even when unsharded" not in result.operators.values()


def test_the_groups_share_out_the_database_and_their_plans_reach_every_operator():
    groups = list(map(operators_in, GROUPS))
    names = [name for group in groups for name in group]
    assert len(set(names)) == len(names) > 0.8 * len(opinfo.entries())
    assert max(map(len, groups)) <= 0.7 * CHECK.weight


def test_drawing_samples_leaves_the_process_as_it_was():
    before = torch.get_rng_state(), hypothesis.settings.get_current_profile_name()
    assert opinfo.samples.__wrapped__("add", "float32") == opinfo.samples("add", "float32")
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == hypothesis.settings.get_current_profile_name()
    assert not torch.backends.flags_frozen()
