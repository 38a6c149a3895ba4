# torch_xla 2.9.0, 4 CPU devices: A transposed convolution with a stride and a dilation can abort
# the process if a spatial dimension is split.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[[[[8.85203, -3.52156], [-4.0178, -1.23707], [2.66361, -1.66756], [-8.98244,
    6.33045], [8.91439, 4.54076]], [[8.80674, 2.45295], [-0.705238, -7.16846], [-7.86604,
    -6.19647], [-2.28351, 5.24076], [-3.71326, -0.349553]], [[-0.127018, -5.88311], [-0.243631,
    8.68998], [7.19329, 6.85457], [-0.887637, 0.159615], [4.92018, -2.99364]], [[-3.64744, 7.7003],
    [0.513822, -6.07686], [7.58345, 1.4938], [4.81552, -7.81659], [1.67015, 5.50485]]]]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, (None, None, None, None, 'x'))
x_0.requires_grad_()
t2 = torch.tensor([[[[[-1.29839], [-5.11564], [7.20054]], [[4.18609], [2.56325], [2.12847]],
    [[0.198644], [5.1612], [-1.96747]], [[-5.2978], [3.43663], [2.40116]]]]])
x_1 = t2.to('xla')
xs.mark_sharding(x_1, mesh, (None, None, None, None, None))
x_1.requires_grad_()
x_2 = torch.tensor([3.42674]).to('xla')
xs.mark_sharding(x_2, mesh, (None,))
x_2.requires_grad_()
result_0 = F.conv_transpose3d(x_0, x_1, x_2, stride=2, padding=1, output_padding=1, groups=1,
    dilation=(2, 3, 2))
t3 = torch.arange(37, 373)
t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
t5 = torch.where(t4 > 8, 8 - t4, t4)
t6 = result_0 * t5.to(torch.float32).reshape((1, 1, 12, 14, 2)).to('xla')
grad_0, grad_1, grad_2 = torch.autograd.grad((t6.sum(),), (x_0, x_1, x_2), allow_unused=False)
torch_xla.sync(wait=True)
assert_close(result_0.cpu()[0, 0, 0, 0, 0], torch.tensor(3.42674), rtol=0.0001, atol=0.0001)
assert_close(grad_0.cpu()[0, 0, 0, 0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
assert_close(grad_1.cpu()[0, 0, 0, 0, 0], torch.tensor(-59.77754), rtol=0.0001, atol=0.0001)
assert_close(grad_2.cpu(), torch.tensor([-66.0]), rtol=0.0001, atol=0.0001)
