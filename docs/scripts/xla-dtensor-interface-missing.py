# torch_xla 2.8.1, 4 CPU devices: The wrapper has neither `placements` nor `redistribute`.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs

torch_xla.runtime.use_spmd()
t = torch.tensor([1.0, -2.0, 3.0, -4.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x = xs.mark_sharding(t, mesh, ('x',))
placements = [getattr(placement, 'dim', None) for placement in x.placements]
torch_xla.sync(wait=True)
assert len(placements) == 1
assert placements[0] == 0
