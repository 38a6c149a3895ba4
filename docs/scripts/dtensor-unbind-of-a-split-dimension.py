# torch 2.16.0, 4 CPU devices: `unbind` refuses a split dimension.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([-0.0673814, 4.82799, -7.40741, -6.62345, -3.46639])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(t.repeat(5)[:20] * (1 - torch.arange(20) / 160), mesh, [Shard(0)])
    result_0, result_1, result_2, result_3, result_4, result_5, result_6, result_7, result_8, result_9, result_10, result_11, result_12, result_13, result_14, result_15, result_16, result_17, result_18, result_19 = torch.unbind(x_0,
        0)
    assert_close(result_0.full_tensor(), torch.tensor(-0.0673814), rtol=0.0001, atol=0.0001)
    assert_close(result_1.full_tensor(), torch.tensor(4.797815), rtol=0.0001, atol=0.0001)
    assert_close(result_2.full_tensor(), torch.tensor(-7.3148174), rtol=0.0001, atol=0.0001)
    assert_close(result_3.full_tensor(), torch.tensor(-6.49926), rtol=0.0001, atol=0.0001)
    assert_close(result_4.full_tensor(), torch.tensor(-3.3797302), rtol=0.0001, atol=0.0001)
    assert_close(result_5.full_tensor(), torch.tensor(-0.06527573), rtol=0.0001, atol=0.0001)
    assert_close(result_6.full_tensor(), torch.tensor(4.64694), rtol=0.0001, atol=0.0001)
    assert_close(result_7.full_tensor(), torch.tensor(-7.083336), rtol=0.0001, atol=0.0001)
    assert_close(result_8.full_tensor(), torch.tensor(-6.2922773), rtol=0.0001, atol=0.0001)
    assert_close(result_9.full_tensor(), torch.tensor(-3.2714055), rtol=0.0001, atol=0.0001)
    assert_close(result_10.full_tensor(), torch.tensor(-0.06317006), rtol=0.0001, atol=0.0001)
    assert_close(result_11.full_tensor(), torch.tensor(4.4960656), rtol=0.0001, atol=0.0001)
    assert_close(result_12.full_tensor(), torch.tensor(-6.8518543), rtol=0.0001, atol=0.0001)
    assert_close(result_13.full_tensor(), torch.tensor(-6.0852942), rtol=0.0001, atol=0.0001)
    assert_close(result_14.full_tensor(), torch.tensor(-3.163081), rtol=0.0001, atol=0.0001)
    assert_close(result_15.full_tensor(), torch.tensor(-0.061064392), rtol=0.0001, atol=0.0001)
    assert_close(result_16.full_tensor(), torch.tensor(4.345191), rtol=0.0001, atol=0.0001)
    assert_close(result_17.full_tensor(), torch.tensor(-6.620373), rtol=0.0001, atol=0.0001)
    assert_close(result_18.full_tensor(), torch.tensor(-5.8783116), rtol=0.0001, atol=0.0001)
    assert_close(result_19.full_tensor(), torch.tensor(-3.0547562), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
