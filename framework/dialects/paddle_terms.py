"""A training loop in Paddle's words."""

from __future__ import annotations

from framework.ir.dialect import Terms

_LIST = "Pass the tensors in a list, even if there is only one: parameters=[x]."
TERMS = Terms(
    library="Paddle",
    package="paddle",
    clear="clear_grad",
    clear_by_hand="call p.clear_gradient() or model.clear_gradients()",
    clear_tensor="{}.clear_gradient()",
    update="p.subtract_(lr * p.grad)",
    grad="paddle.grad",
    retain="retain_grads()",
    frozen_flag="stop_gradient=True",
    unfreeze="set stop_gradient = False on {}",
    rate="learning_rate",
    rate_position=0,
    axis="axis",
    layer="Layer",
    clamp="clip",
    clip_gradients="grad_clip=nn.ClipGradByGlobalNorm(1.0)",
    no_grad="paddle.no_grad()",
    autocast='paddle.amp.auto_cast(dtype="{}")',
    biased="unbiased=False",
    make_parameter="make it with self.create_parameter()",
    containers="an nn.LayerList or nn.LayerDict",
    replicas="paddle.DataParallel",
    launch="have paddle.distributed.launch start a shell script that runs stopgrad watch -o RUN SCRIPT",
    errors={
        "freed-graph": ("backward twice", "TensorWrappers"),
        "overwritten-variable": ("modified by an inplace operation",),
        "missing-grad-maker": ("doesn't have any grad",),
        "loss-has-no-gradient": (),  # its backward() does nothing then, and says nothing
    },
    advice={
        "grad_tensor must be": "The first argument of backward() is a gradient. Write backward(retain_graph=True).",
        "should be an iterable of paddle Tensors": _LIST,
        "iterable of Tensors": _LIST,
        "parameters argument given to the Optimizer should not be None": "Pass parameters=model.parameters().",
        "allow_unused": "An input takes no part in the result: leave it out, or pass allow_unused=True.",
        "number of outputs of `PyLayer.backward`": "Return one gradient for each tensor that forward() takes.",
        "does not support sparse": "Use SGD, Momentum or Adam for the sparse weights, or pass sparse=False.",
        "weight_decay is not supported when using sparse": "Pass sparse=False, or leave weight_decay out.",
        "closure": "This optimizer calls the forward and backward pass itself: pass it optimizer.step(closure).",
    },
)
