# torch_xla 2.9.0, 4 CPU devices: `dynamo_mark_sharding` raises inside a function that is compiled
# with `openxla`.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

def marked_in_a_graph(function, mesh, spec):
    import torch
    ids, shape, names = (mesh.device_ids.tolist(), list(mesh.mesh_shape), str(mesh.axis_names))
    def annotated(x):
        torch.ops.xla.dynamo_mark_sharding((x := function(x)), ids, shape, names, str(spec))
        return x
    return annotated

def unchanged(x):
    return x

torch_xla.runtime.use_spmd()
tensor = torch.tensor([0.1265, -0.3735, 0.6265, -0.8735]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), None)
xs.mark_sharding(tensor, mesh, (0,))
tensor.requires_grad_()
t = marked_in_a_graph(unchanged, mesh, spec=((1, 0),))
def function(a):
    return t(a.sin())
result = torch.compile(function, backend='openxla', fullgraph=True)(tensor)
(result * torch.tensor([7.0, -6.0, 5.0, -4.0]).to('xla')).sum().backward()
grad = tensor.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0], torch.tensor(0.12616289), rtol=0.0001, atol=0.0001)
assert_close(grad.cpu()[0], torch.tensor(6.9440665), rtol=0.0001, atol=0.0001)
