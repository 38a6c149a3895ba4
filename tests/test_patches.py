import importlib.util

import pytest
from support import ROOT, python, run_here

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torch_xla"), reason="torch_xla is not installed"
)

USER_SCRIPT = """
import copy, sys, warnings
import torch, torch_xla
import torch_xla.distributed.spmd as xs
from spmd_conformance import patches

real, torch_xla.__version__ = torch_xla.__version__, "3.0.0"
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print("unknown version:", patches.apply(), caught[-1].message)
torch_xla.__version__ = real
try:
    patches.apply("to-local")
except ValueError as error:
    print(error)
print("one:", patches.apply("to_local"))
print("all:", *patches.apply())
print("imported:", [name for name in ("pytest", "hypothesis") if name in sys.modules])

torch_xla.runtime.use_spmd()
mesh = xs.Mesh(list(range(4)), (4,), ("x",))
weight = torch.ones(4, device="xla", requires_grad=True)
sharded = xs.mark_sharding(weight, mesh, ("x",))
((3 * sharded).sum() + weight.sum()).backward()
print("gradient:", weight.grad.tolist(), sharded.to_local().grad.tolist())
torch.optim.SGD([sharded], lr=0.5).step()
print("trained:", copy.deepcopy(sharded).tolist())
"""


@pytest.fixture(scope="module")
def printed():
    done = python("-c", USER_SCRIPT, PJRT_DEVICE="CPU", CPU_NUM_DEVICES="4", JAX_PLATFORMS="cpu")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "line",
    [
        "unknown version: () no patch is for torch_xla 3.0.0",
        "there is no patch 'to-local'",
        "one: ('wrapper', 'to_local')",
        "imported: []",
        "gradient: [4.0, 4.0, 4.0, 4.0] [4.0, 4.0, 4.0, 4.0]",
        "trained: [-1.0, -1.0, -1.0, -1.0]",
    ],
)
def test_in_a_users_script(printed, line):
    assert line in printed


def test_each_patch_is_documented(printed):
    names = next(line for line in printed.splitlines() if line.startswith("all:")).split()[1:]
    page = (ROOT / "docs" / "patches.md").read_text()
    assert names
    assert [name for name in names if f"| `{name}` |" not in page] == []


@pytest.mark.slow
def test_to_local_and_checkpoints_pass_with_no_deviations(tmp_path):
    run = run_here(
        tmp_path,
        "--spmd-backend=xla-patched",
        "--spmd-deviations=none",
        "--spmd-devices=4",
        paths=["test_to_local.py", "test_checkpoint.py"],
    )
    # No patch makes torch_xla refuse a checkpoint of another shape, which is a SHOULD.
    unmet = {result.requirement for result in run.report.results if result.status != "pass"}
    assert unmet == {"CKPT-10"}, run.output
    assert "to_local" in run.report.environment.patches
    assert "with patches (wrapper, to_local" in run.output
