"""The ops of a captured PyTorch step: how they are described without torch, and replayed through an allow-list.

`aten.NAME` is one of torch's own ops. `torch.NAME` stands for something that torch does outside its ops,
such as a detach or a write through a view. Both carry what the capture learned about them as attributes:

    op        the op's type; a grad op copies it, which tells it from an op whose own name ends in "_grad"
    overload  which of the aten op's signatures ran
    proto     the slots, as in the registry
    gradient  the name of a GradState
    no_grad   the slots through which no gradient passes
    kind      the registered op that it is like
    args      the arguments that are not tensors, by their names in torch's schema
    inexact   why its gradient cannot be replayed, if it cannot
    loses     saved tensors that a later write destroys: [{"saved", "needed_for", "by"}], all variable names
"""
