"""A second device for torch, simulated on the CPU. Like CUDA, it refuses numpy and operands from the host."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dualsplat.engine import Frame
from dualsplat.engine.cpu import CpuEngine

DEVICE = torch.device("cpu", 1)
HOST_ONLY = {Tensor.numpy, Tensor.__array__}
ACCEPT_HOST_OPERANDS = {Tensor.__getitem__, Tensor.__setitem__, Tensor.copy_}


class DeviceTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


class DeviceMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        on_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
        if on_device and func == Tensor.device.__get__:
            return DEVICE
        if on_device and func in HOST_ONLY:
            raise TypeError("A device tensor cannot be converted to numpy.")
        if func is Tensor.cpu:
            on_device = False
        elif devices := [leaf for leaf in leaves if isinstance(leaf, torch.device)]:
            on_device = devices[0] == DEVICE
        elif on_device and any(not isinstance(tensor, DeviceTensor) and tensor.ndim for tensor in tensors):
            if func not in ACCEPT_HOST_OPERANDS or not (isinstance(args[0], DeviceTensor) or func is Tensor.copy_):
                raise RuntimeError(f"{func} received tensors on the host and on the device.")
            on_device = isinstance(args[0], DeviceTensor)
        kind = DeviceTensor if on_device else Tensor
        return tree_map_only(Tensor, lambda tensor: convert_tensor(tensor, kind), func(*args, **kwargs))


def convert_tensor(tensor, kind):
    return tensor if isinstance(tensor, DeviceTensor) == (kind is DeviceTensor) else tensor.as_subclass(kind)


class DeviceEngine:
    """The CPU engine, which accepts and returns only device tensors."""

    name = "simulated"
    device = DEVICE

    def __init__(self):
        self._engine = CpuEngine()

    def render(self, state, camera, backdrop=0.0):
        assert state.table.device == DEVICE
        frame = self._engine.render(replace(state, table=state.table.cpu()), camera, backdrop)
        return Frame(frame.colour.to(DEVICE), frame.inverse_depth.to(DEVICE))

    def update(self, state, target, rates):
        loss = self._engine.update(view_on_host(state), view_on_host(target), rates)
        state.steps += 1
        return loss.to(DEVICE)


def view_on_host(record):
    tensors = {name: value for name, value in vars(record).items() if isinstance(value, Tensor)}
    assert all(tensor.device == DEVICE for tensor in tensors.values())
    return replace(record, **{name: tensor.cpu() for name, tensor in tensors.items()})
