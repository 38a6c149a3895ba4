"""`spmd_check` on a two-layer Llama of `transformers`, which must be installed.

    python -m benchmarks.llama times     the check against running both ways by hand
    python -m benchmarks.llama faults    a wrong plan and planted faults, and what is blamed

pytest also takes this file, as a project's own tests.
"""

import copy
import os
import sys
import tempfile

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.measure import best_of, python, show

DEVICES = 4
DTYPES = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def llama(dtype="float32"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 256}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4}
    config = LlamaConfig(num_hidden_layers=2, use_cache=False, **sizes, **heads)
    ids = torch.randint(256, (8, 16))
    return LlamaForCausalLM(config).to(getattr(torch, dtype)), {"input_ids": ids, "labels": ids}


def fsdp(model, mesh):
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh, down=None):
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    plan |= {f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    plan |= {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": down or RowwiseParallel()}
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan)


def both(model, mesh):
    tensor_parallel(model, mesh["tp"])
    fsdp(model, mesh["dp"])


def mark_sharding(model, mesh):
    import torch_xla.distributed.spmd as xs

    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            by_rows = not name.endswith(("o_proj.weight", "down_proj.weight"))
            xs.mark_sharding(weight, mesh, ("tp", "dp") if by_rows else ("dp", "tp"))


def check(spmd_check, backend, dtype, **how):
    if spmd_check.backend != backend:
        pytest.skip(f"this plan is for {backend}")
    model, batch = llama(dtype)
    spmd_check(model, kwargs=batch, **how)


@DTYPES
def test_fsdp(spmd_check, dtype):
    check(spmd_check, "dtensor", dtype, parallelize=fsdp, data_parallel="dp")


@DTYPES
def test_tensor_parallel(spmd_check, dtype):
    check(spmd_check, "dtensor", dtype, parallelize=tensor_parallel, mesh={"tp": DEVICES})


@DTYPES
def test_both_with_adam(spmd_check, dtype):
    how = {"parallelize": both, "mesh": {"dp": 2, "tp": 2}, "data_parallel": "dp", "steps": 2}
    check(spmd_check, "dtensor", dtype, optimizer=lambda p: torch.optim.AdamW(p, 1e-3), **how)


@DTYPES
def test_mark_sharding(spmd_check, dtype):
    how = {"parallelize": mark_sharding, "mesh": {"dp": 2, "tp": 2}, "data_parallel": "dp"}
    check(spmd_check, "xla", dtype, **how)


def test_planned_layouts(spmd_check):
    check(spmd_check, spmd_check.backend, "float32")


@DTYPES
def test_wrong_plan(spmd_check, dtype):
    """It leaves out the sum after `down_proj`."""

    def plan(model, mesh):
        tensor_parallel(model, mesh, down=RowwiseParallel(output_layouts=Partial()))

    check(spmd_check, "dtensor", dtype, parallelize=plan, mesh={"tp": DEVICES})


def results(model, batch):
    output = model(**batch)
    output.loss.backward()
    return [output.logits, *(weight.grad for weight in model.parameters())]


def by_hand_on_rank(rank, store, plan):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=DEVICES)
    model, batch = llama()
    expected = results(copy.deepcopy(model), batch)
    plan(model, init_device_mesh("cpu", (DEVICES,)))
    for seen, right in zip(results(model, batch), expected, strict=True):
        torch.testing.assert_close(seen.full_tensor() if isinstance(seen, DTensor) else seen, right)
    dist.barrier()


def by_hand_on_xla():
    os.environ.update(PJRT_DEVICE="CPU", CPU_NUM_DEVICES=str(DEVICES))
    import torch_xla
    import torch_xla.distributed.spmd as xs

    torch_xla.runtime.use_spmd()
    model, batch = llama()
    unsharded = copy.deepcopy(model)
    mesh, ids = xs.Mesh(range(DEVICES), (2, 2), ("dp", "tp")), batch["labels"].to("xla")
    mark_sharding(model.to("xla"), mesh)
    xs.mark_sharding(ids, mesh, ("dp", None))
    observed = results(model, dict.fromkeys(batch, ids))
    torch_xla.sync(wait=True)
    torch.testing.assert_close([seen.cpu() for seen in observed], results(unsharded, batch))


def by_hand(plan):
    """Its ranks are forked after all imports, which is the quickest way to start them."""
    if plan == "mark_sharding":
        return by_hand_on_xla()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as store:
        arguments = [store, globals()[plan]]
        return torch.multiprocessing.start_processes(
            by_hand_on_rank, arguments, DEVICES, start_method="fork"
        )


def with_pytest(test, backend, *options):
    options = f"--spmd-backend={backend}", f"--spmd-devices={DEVICES}", *options
    return "-m", "pytest", "-q", f"{__file__}::test_{test}", *options


def times():
    for plan, backend in {
        "fsdp": "dtensor",
        "tensor_parallel": "dtensor",
        "mark_sharding": "xla",
    }.items():
        bare = best_of(2, "-m", "benchmarks.llama", "by_hand", plan)
        checked = best_of(2, *with_pytest(f"{plan}[float32]", backend))
        show(plan, f"{checked:.1f} s, by hand {bare:.1f} s: {checked / bare:.1f} times", "3 times")


def faults():
    planted = {
        None: ("wrong_plan", "dtensor"),
        "short_product": ("tensor_parallel", "benchmarks.llama_faults:Dtensor"),
        "rounded_sum": ("tensor_parallel", "benchmarks.llama_faults:Dtensor"),
        "unsummed_gradient": ("fsdp", "benchmarks.llama_faults:Dtensor"),
        "rough_rsqrt": ("mark_sharding", "benchmarks.llama_faults:Xla"),
        "silu_gradient": ("mark_sharding", "benchmarks.llama_faults:Xla"),
    }
    for fault, (test, backend) in planted.items():
        with tempfile.TemporaryDirectory() as folder:
            options = [
                f"--spmd-repro-dir={folder}",
                *[f"--spmd-option=fault={fault}"] * bool(fault),
            ]
            seconds, output = python(
                *with_pytest(f"{test}[float32]", backend, *options), allowed=[1]
            )
        show(fault or test, f"{seconds:.0f} s")
        print(output.partition("= FAILURES =")[2].partition("= SPMD conformance =")[0].strip("=\n"))


if __name__ == "__main__":
    {"times": times, "faults": faults, "by_hand": by_hand}[sys.argv[1]](*sys.argv[2:])
