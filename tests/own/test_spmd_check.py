"""Runs the projects in projects/ as their owners would, and reads what comes of each test."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest
from support import python, run_here

from spmd_conformance.cli import main

PROJECTS = Path(__file__).with_name("projects")


class Project:
    def __init__(self, folder, name, *options):
        self.folder, self.file = folder, folder / f"test_{name}.py"
        shutil.copy(PROJECTS / f"{name}.py", self.file)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            self.run = run_here(folder, self.file, f"--rootdir={folder}", *options, paths=())
        self.results = {r.test.partition("::test_")[2]: r for r in self.run.report.results}

    def message(self, test, status="fail"):
        assert self.results[test].status == status, self.results[test].message
        return self.results[test].message

    def line_of(self, code):
        lines = self.file.read_text().splitlines()
        [number] = [at for at, line in enumerate(lines, 1) if code in line]
        return f"{self.file.name}:{number}: "


@pytest.fixture(scope="module")
def anywhere(tmp_path_factory):
    options = "--spmd-backend=reference", "--spmd-devices=4"
    return Project(tmp_path_factory.mktemp("anywhere"), "anywhere", *options)


@pytest.fixture(scope="module")
def on_dtensor(tmp_path_factory):
    options = "--spmd-backend=dtensor", "--spmd-devices=2"
    return Project(tmp_path_factory.mktemp("on_dtensor"), "on_dtensor", *options)


def test_what_passes_fails_and_is_skipped(anywhere):
    cases = {name: r.cases for name, r in anywhere.results.items() if r.status == "pass"}
    fixed = ["closure", "closure (call 2)", "own_mesh"]
    assert cases == {"module": 8, "given_tolerance": 4, **dict.fromkeys(fixed, 1)}
    assert "`parallelize` cannot run" in anywhere.message(
        "plan_without_a_real_backend", "unsupported"
    )
    assert "large enough" in anywhere.message("too_small_to_split", "unsupported")
    assert "28 failed, 4 passed, 3 skipped" in anywhere.run.output


def test_a_wrong_gradient_is_shrunk_and_traced(anywhere):
    message = anywhere.message("wrong_gradient")
    least = message.partition("The least layout that fails")[2].partition("The first")[0]
    assert [line.split()[0] for line in least.splitlines()[1:]] == ["x"]
    assert "is the backward pass of `Doubled` in Flawed:" in message
    assert anywhere.line_of("self.down(Doubled.apply(x)") in message
    assert "operand 0 = float32[4, 4], spec (None, " in message
    assert "x = float32[4, 4], spec (None, " not in message.split("A layout that passes:")[1]


@pytest.mark.parametrize(
    "test, words",
    [
        ("wrong_layout", "output: expected spec (None, 'x'), observed spec ('x', None)"),
        ("small_error[float32-0.001]", "unsharded run is `mul`"),
        ("small_error[bfloat16-0.15]", "unsharded run is `mul`"),
        ("gradient_inside[Pair]", "b.rows.grad: element"),
        ("gradient_inside[SimpleNamespace]", "b.rows.grad: element"),
        ("gradient_inside[UserDict]", "b['rows'].grad: element"),
        ("gradient_beside_a_parameter", "x.grad: element"),
        ("rebound_buffer", "average afterwards: element"),
        ("wrong_number", "output.total: element"),
        ("wrong_update", "x afterwards: element"),
        ("wrong_step", "up.weight afterwards: element"),
        ("unused_wrong_mask", "unsharded run is `mul`"),
        ("used_wrong_mask", "unsharded run is `gt`"),
    ],
)
def test_a_fault_is_named(anywhere, test, words):
    assert words in anywhere.message(test)


@pytest.mark.parametrize(
    "mistake, words",
    [
        ("dropout", "is random: two unsharded runs differ"),
        ("dropout", "`dropout` in 0 (Dropout)"),
        ("python random", "is random"),
        ("raises", "fails unsharded, so the backend was not checked: RuntimeError"),
        ("no gradient", "pass `gradients=False`"),
        ("nothing", "nothing to compare"),
        ("all NaN", "output is all NaN"),
        ("name", "nothing is called 'y'. There are x"),
        ("axis", "does not fit x"),
        ("output", "nothing is called 'result'"),
    ],
)
def test_a_mistake_does_not_accuse_the_backend(anywhere, mistake, words):
    assert words in anywhere.message(f"mistake[{mistake}]", "error")


def test_a_comparison_that_says_nothing_is_neither_a_pass_nor_an_accusation(anywhere):
    assert "rounding alone could move it" in anywhere.message("zeros_within_rounding", "error")
    assert "draws from torch's generator" in anywhere.message("seeds_itself", "error")


@pytest.mark.parametrize(
    "words", ["expect needs layouts", "mesh takes sizes", "cannot go to a worker"]
)
def test_a_bad_call_is_refused(anywhere, words):
    assert any(
        line.startswith("spmd_check: ") and words in line
        for line in anywhere.run.output.splitlines()
    )


def test_results_reach_diff_and_the_page(anywhere, tmp_path, capsys):
    new, old, page = anywhere.folder / "report.json", tmp_path / "old.json", tmp_path / "page.html"
    old.write_text(new.read_text().replace('"status":"fail"', '"status":"pass"'))
    assert main(["diff", str(old), str(new)]) == 1
    assert "test_wrong_gradient on 4 devices: pass -> fail" in capsys.readouterr().out
    assert main(["report", str(new), "--out", str(page)]) == 0
    assert "the backward pass of `Doubled` in Flawed" in page.read_text()
    assert "COPY-1" not in page.read_text()
    assert "NO VERDICT" in anywhere.run.output


def test_right_plans_pass(on_dtensor):
    passed = {name for name, result in on_dtensor.results.items() if result.status == "pass"}
    assert passed == {
        "fsdp",
        "tensor_parallel",
        "rounding_tips_relu",
        "refused_layouts_are_passed_over",
    }
    refusal = "refuses 1 of 2 planned layouts" in on_dtensor.run.output
    assert refusal or on_dtensor.results["refused_layouts_are_passed_over"].cases == 2


def test_a_wrong_plan_is_traced(on_dtensor):
    message = on_dtensor.message("wrong_plan")
    assert f"is `add` in Block:\n    {on_dtensor.line_of('return x + self.down')}" in message
    assert "a sum that nothing adds up (from `linear` in down (Linear))" in message
    assert on_dtensor.results["wrong_plan"].failure.repro is None
    assert "up.weight.grad: element" in on_dtensor.message("batch_in_a_mapping")
    message = on_dtensor.message("gradients_are_not_averaged")
    assert "comes after the backward pass of `linear` in up (Linear)" in message
    assert "broke off" not in message
    assert "no parameter, input or output is split" in on_dtensor.message(
        "plan_shards_nothing", "error"
    )


def test_a_known_bug_is_named_and_still_fails(on_dtensor):
    message = on_dtensor.message("known_bug")
    assert "unsharded run is `amax`" in message
    assert "Known deviation dtensor-extrema-drop-nan" in message
    assert "x = float32[2, 2], [Shard(1)]" in message.split("A layout that passes:")[1]
    assert [known.id for known in on_dtensor.run.report.deviations] == ["dtensor-extrema-drop-nan"]


@pytest.mark.parametrize(
    "test, call",
    [("known_bug", ".amax(0)"), ("own_kernel", "vendor.centered"), ("crash", "Deadly.apply")],
)
def test_the_script_has_that_operator_alone(on_dtensor, test, call):
    [script] = (on_dtensor.folder / "repro").glob(f"own-test_{test}-*.py")
    code = script.read_text().partition("def main")[2]
    assert call in code
    assert not {"*", "+"} & set(code)
    assert "its script" not in on_dtensor.results[test].message  # It was tried, and fails.
    assert f"reproduce: python {script}" in on_dtensor.run.output


def test_crashes_and_other_troubles(on_dtensor):
    assert "The run stops at `Deadly`" in on_dtensor.message("crash", "crash")
    assert "unsharded too" in on_dtensor.message("crash_unsharded", "crash")
    assert "how they are compiled" in on_dtensor.message("compiled_only")
    assert "does not travel" in on_dtensor.message("patch_stays_behind", "error")


@pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="it needs torch_xla")
def test_it_needs_no_option_and_no_import_path(tmp_path):
    (tests := tmp_path / "tests").mkdir()
    (tests / "layers.py").write_text("def shifted(x):\n    return x - x.mean(0)\n")
    (tests / "test_theirs.py").write_text(
        "import torch\nfrom layers import shifted\n"
        "def test_block(spmd_check):\n"
        "    layouts = {'x': ('rows',)}\n"
        "    spmd_check(shifted, torch.randn(6, 2), mesh={'rows': 3}, layouts=layouts)\n"
    )
    done = python("-m", "pytest", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 1 passed in " in done.stdout
