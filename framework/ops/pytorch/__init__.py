"""The ops of a captured PyTorch step: how they are described without torch, and replayed through an allow-list.

`aten.NAME` is one of torch's own ops. `torch.NAME` stands for something that torch does outside its ops,
such as a detach or a write through a view. What the capture learned about an op is in `Operator.captured`. Its one
attribute, `args`, holds the arguments that are not tensors, by their names in torch's schema.
"""

from framework.ir import UnimplementedError
from framework.probe import private

private.error = UnimplementedError
