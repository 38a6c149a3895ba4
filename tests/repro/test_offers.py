"""What a user reads when a test fails: the message, and the script or the reason for none."""

import contextlib
import re

import pytest
from expecttest import assert_expected_inline
from recording import observations
from support import SMALL, drawing, environment, python, run_here

from spmd_conformance.backends import dtensor_script, xla_script
from spmd_conformance.cases.types import MeshCase, TensorCase
from spmd_conformance.catalog import all_checks
from spmd_conformance.engine.check_runner import CheckRunner
from spmd_conformance.engine.choice import BackendChoice
from spmd_conformance.engine.diagnosis import Diagnosis
from spmd_conformance.engine.executors import InlineExecutor
from spmd_conformance.engine.messages import explain
from spmd_conformance.engine.service import RECORDED_VARIABLES

PLACING = "test_layout.py::test_each_device_holds_its_tile"
ROWS = TensorCase((2, 2), "float32", MeshCase((2, 2), ("x", "y"), (0, 1, 2, 3)), ("x", None))


def message_and_script(adapter, source, monkeypatch):
    """Of a backend that doubles what it shards, with the script in a real backend's words."""
    choice = BackendChoice("faulty", f"on_reference:{adapter}")
    backend = InlineExecutor(choice)
    backend.description = backend.description._replace(script_source=source)
    for name in RECORDED_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    checks = CheckRunner(choice, backend)
    result = checks.case_runner(all_checks()[PLACING], 4).run({"x": ROWS})
    message = explain(Diagnosis(result), result.unexplained, checks.environment.profile)
    offer = checks.scripts.offer(result, result.unexplained[0], "it is doubled", tried=False)
    return message, re.sub(r"\A# torch \S+,", "# torch VERSION,", offer.script)


def test_torch_xlas_notation(monkeypatch):
    message, script = message_and_script("Faulty", xla_script.source("CPU", False), monkeypatch)
    assert_expected_inline(
        message,
        """\
x = float32[2, 2] on mesh x=2, y=2, spec ('x', None) (distinct values, used through its wrapper)
values: x: element [0, 0] on device 0 is 2.0, not 1.0 (2 of 2 differ)""",
    )
    assert_expected_inline(
        script,
        """\
# torch VERSION, 4 CPU devices: it is doubled
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[1.0, -2.0], [3.0, -4.0]]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
x = xs.mark_sharding(t, mesh, ('x', None))
torch_xla.sync(wait=True)
assert_close(xs.xla_sharding.wrap_as_sharded_tensor(x).local_shards[0].unpadded_data,
    torch.tensor([[1.0, -2.0]]), rtol=0, atol=0)
""",
    )


def test_dtensors_notation(monkeypatch):
    source = dtensor_script.source("cpu", "gloo")
    message, script = message_and_script("FaultyDTensor", source, monkeypatch)
    assert_expected_inline(
        message,
        """\
x = float32[2, 2] on mesh x=2, y=2, [Shard(0), Replicate()] (distinct values)
values: x: element [0, 0] on device 0 is 2.0, not 1.0 (2 of 2 differ)""",
    )
    assert_expected_inline(
        script,
        """\
# torch VERSION, 4 CPU devices: it is doubled
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[1.0, -2.0], [3.0, -4.0]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    x = distribute_tensor(t, mesh, [Shard(0), Replicate()])
    if rank == 0:
        assert_close(x.to_local(), torch.tensor([[1.0, -2.0]]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
""",
    )


def test_the_reference_gives_the_sharding_strings_that_torch_xla_documents():
    check = all_checks()["test_scan.py::test_outputs_take_the_inputs_sharding[snapshot]"]
    seen = observations(check.job(check.draw(drawing(4)), 4), "gspmd")
    lines = [f"{name} {o.reading.shape}: {o.reading.label}" for name, o in seen.items()]
    assert_expected_inline(
        "\n".join(lines),
        """\
carry (1024,): {devices=[4]0,1,2,3}
ys (8, 1024): {devices=[1,4]0,1,2,3}
init (1024,): {devices=[4]0,1,2,3}
xs (8, 1024): {devices=[1,4]0,1,2,3}""",
    )


@pytest.mark.parametrize(("fault_in", "exit_code"), [("library", 1), ("adapter", 0)])
def test_a_script_is_tried_before_it_is_offered(tmp_path, fault_in, exit_code):
    options = ["--spmd-backend=on_reference:Faulty", f"--spmd-option=fault_in={fault_in}"]
    run = run_here(
        tmp_path, *options, "--spmd-shrink=0", *SMALL, "-kLAYOUT-5", paths=["test_layout.py"]
    )
    [result], [script] = run.report.results, (tmp_path / "repro").iterdir()
    assert result.status == "fail"
    assert ("does not fail in this way" in result.message) == (exit_code == 0)
    assert python(script).returncode == exit_code


def test_a_script_that_fails_of_its_own_mistake_does_not_count():
    choice = BackendChoice("faulty", "on_reference:Faulty")
    backend = InlineExecutor(choice)
    source = backend.description.script_source | {"sync": "no_such_function()"}
    backend.description = backend.description._replace(script_source=source)
    checks = CheckRunner(choice, backend)
    result = checks.case_runner(all_checks()[PLACING], 4).run({"x": ROWS})
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(checks.scripts):
        patch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
        offer = checks.scripts.offer(result, result.unexplained[0], "it is doubled")
    assert "does not fail in this way" in offer.caveat


def test_a_failing_checkpoint_test_shows_no_captured_logging(tmp_path):
    options = ["--spmd-backend=on_reference:ChattyAndForgetful", "--spmd-shrink=0", *SMALL]
    # As pytest runs by default, but with every logger heard.
    options += ["--capture=sys", "--log-level=DEBUG"]
    run = run_here(tmp_path, *options, "-kCKPT-4", "-x", paths=["test_checkpoint.py"])
    assert run.report.results[0].status == "fail"
    assert not re.search("Captured|DEBUG|chatter", run.output), run.output
    assert len(run.output) < 5000
