# torch 2.9.0, 4 CPU devices: With a `FileSystemWriter`, `async_save` does not copy a 0-dimensional
# DTensor on the CPU, so it stores what the tensor holds later.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DeviceMesh, Replicate, distribute_tensor
from torch.testing import assert_close

folder = tempfile.mkdtemp()
def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    saved_0 = distribute_tensor(torch.tensor([[-5440.0]]), mesh, [Replicate()])
    saved_1 = distribute_tensor(torch.tensor([[-8252.0]]), mesh, [Replicate()])
    saved_2 = distribute_tensor(torch.tensor([[1.0]]), mesh, [Replicate()])
    saved_3 = distribute_tensor(torch.tensor(1.0), mesh, [Replicate()])
    saved_4 = distribute_tensor(torch.tensor([[5551.0]]), mesh, [Replicate()])
    saved_5 = distribute_tensor(torch.tensor([[8363.0]]), mesh, [Replicate()])
    saved_6 = distribute_tensor(torch.tensor([[-112.0]]), mesh, [Replicate()])
    saved_7 = distribute_tensor(torch.tensor(-112.0), mesh, [Replicate()])
    saved_8 = distribute_tensor(torch.tensor([[-5662.0]]), mesh, [Replicate()])
    saved_9 = distribute_tensor(torch.tensor([[-8474.0]]), mesh, [Replicate()])
    saved_10 = distribute_tensor(torch.tensor([[223.0]]), mesh, [Replicate()])
    saved_11 = distribute_tensor(torch.tensor(223.0), mesh, [Replicate()])
    target_0 = distribute_tensor(torch.tensor([[5477.0]]), mesh, [Replicate()])
    target_1 = distribute_tensor(torch.tensor([[8289.0]]), mesh, [Replicate()])
    target_2 = distribute_tensor(torch.tensor([[-38.0]]), mesh, [Replicate()])
    target_3 = distribute_tensor(torch.tensor(-38.0), mesh, [Replicate()])
    target_4 = distribute_tensor(torch.tensor([[-5588.0]]), mesh, [Replicate()])
    target_5 = distribute_tensor(torch.tensor([[-8400.0]]), mesh, [Replicate()])
    target_6 = distribute_tensor(torch.tensor([[149.0]]), mesh, [Replicate()])
    target_7 = distribute_tensor(torch.tensor(149.0), mesh, [Replicate()])
    target_8 = distribute_tensor(torch.tensor([[5699.0]]), mesh, [Replicate()])
    target_9 = distribute_tensor(torch.tensor([[8511.0]]), mesh, [Replicate()])
    target_10 = distribute_tensor(torch.tensor([[-260.0]]), mesh, [Replicate()])
    target_11 = distribute_tensor(torch.tensor(-260.0), mesh, [Replicate()])
    state = {'model': {'layer.0': saved_0, 'layer.1': saved_1, 'layer.2': saved_2,
        'layer.3': saved_3, 'layer.4': saved_4, 'layer.5': saved_5, 'layer.6': saved_6,
        'layer.7': saved_7, 'layer.8': saved_8, 'layer.9': saved_9, 'layer.10': saved_10,
        'layer.11': saved_11}, 'step': 5, 'rest': [1.6666666666666667, 'runrunrunrunrun', True]}
    saving = dcp.async_save(state, storage_writer=dcp.FileSystemWriter(folder + '/checkpoint'),
        process_group=dist.new_group(backend='gloo'))
    with torch.no_grad():
        saved_0.zero_()
        saved_1.zero_()
        saved_2.zero_()
        saved_3.zero_()
        saved_4.zero_()
        saved_5.zero_()
        saved_6.zero_()
        saved_7.zero_()
        saved_8.zero_()
        saved_9.zero_()
        saved_10.zero_()
        saved_11.zero_()
    state2 = {'model': {'layer.0': target_0, 'layer.1': target_1, 'layer.2': target_2,
        'layer.3': target_3, 'layer.4': target_4, 'layer.5': target_5, 'layer.6': target_6,
        'layer.7': target_7, 'layer.8': target_8, 'layer.9': target_9, 'layer.10': target_10,
        'layer.11': target_11}, 'step': 0, 'rest': [0.0, '', False]}
    saving.result()
    dcp.load(state2, checkpoint_id=folder + '/checkpoint')
    assert_close(target_3.full_tensor(), torch.tensor(1.0), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
