# torch_xla 2.9.0, 4 CPU devices: A pinned `xm.all_gather` of bfloat16 raises on CPU.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from threading import Barrier
from torch.testing import assert_close
from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg
from torch.utils._pytree import tree_leaves
from torch_xla import _XLAC
from torch_xla.distributed import xla_backend

def main(rank):
    _XLAC._xla_set_default_device(f"xla:{rank}")
    xla_backend.dist.init_process_group("xla", store=store, rank=rank, world_size=4)
    tensor = torch.tensor([[1.0], [-38.0], [75.0], [-112.0]][rank], dtype=torch.bfloat16).to('xla')
    output = xm.all_gather(tensor, -1, None, pin_layout=True)
    assert_close(output.cpu(), torch.tensor([1.0, -38.0, 75.0, -112.0], dtype=torch.bfloat16),
        rtol=0, atol=0)

# The rest is for CPU devices only: they join a collective only if they run one executable.
def together(collective, *args, **kwargs):
    xm.unlazy([t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)])
    outputs = tree_leaves(result := collective(*args, **kwargs))
    graph = _XLAC._get_graph_hash(outputs), _XLAC._get_tensors_xla_device_data_node(outputs)[1]
    hashes[dist.get_rank()] = graph[0]
    barrier.wait()
    if len(set(hashes.values())) > 1:
        return result
    if dist.get_rank() == 0:
        _XLAC._xla_warm_up_cache(outputs, [])
    barrier.wait()
    list(map(_XLAC._replace_xla_tensor, outputs, _XLAC._run_cached_graph(*graph)))
    _XLAC._set_all_reduce_token(str(torch_xla.device()), None)
    return result

for name in ("all_gather", "all_reduce", "all_to_all", "reduce_scatter"):
    setattr(xm, name, partial(together, getattr(xm, name)))
os.environ.update(XLA_THREAD_POOL_SIZE="1024", PJRT_CPU_ASYNC_CLIENT="0")
_XLAC._set_xla_handle_special_scalars(False)
xm.set_replication(torch_xla.device(), xm.get_xla_supported_devices())
_install_threaded_pg()
torch._C._distributed_c10d._set_thread_isolation_mode(True)
store, hashes, barrier = dist.HashStore(), {}, Barrier(4, timeout=30)
for done in as_completed([ThreadPoolExecutor(1).submit(main, rank) for rank in range(4)]):
    done.result()
