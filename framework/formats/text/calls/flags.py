"""What starts and what cuts a gradient's path: requires_grad, detach, item and backward."""

from __future__ import annotations

import math
from typing import Any

from framework.backward.append import gradients
from framework.formats.text.calls import arranging
from framework.formats.text.calls.emitting import emit, is_float, leaf, make_room, shape, tensor, wholes
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import Variable
from framework.ir.variable import Stop
from framework.ops.builder import new_name
from framework.ops.checks import require


def stopped(x: Any, how: str) -> Variable:
    copy = emit("assign", tensor(x))
    copy.stop_gradient, copy.stopped_by = True, Stop(how)
    return copy


def detach(x: Any, how: str = "detach()") -> Variable:
    view = stopped(x, how)
    draft().share_memory(tensor(x), view)
    return view


def item(x: Any, how: str = "item()") -> Any:
    """An integer becomes a number, to serve as a size. A float stays in the graph, which then shows the cut."""
    x = tensor(x)
    require(all(size == 1 for size in shape(x)), f"{how} takes one element. But received shape {shape(x)}.")
    if not is_float(x):
        draft().spend(x)
        return draft().value(x).item()
    return stopped(arranging.reshape(x, []) if shape(x) else x, how)


def to_numpy(x: Any) -> Variable:
    x = tensor(x)
    is_allowed = draft().libraries.get(x) != "torch" or draft().no_grad or not draft().needs_gradient(x)
    require(is_allowed, "PyTorch refuses numpy() on a tensor that requires grad. Write detach().numpy().")
    array = detach(x, "numpy()") if draft().needs_gradient(x) else emit("assign", x)
    draft().libraries[array] = "numpy"
    return array


def copy_of(x: Variable) -> Variable:
    """A new leaf with the value of `x`, or `x` itself if nothing else can know it."""
    current = draft()
    if x in current.fresh and x not in current.first_read:
        current.libraries[x] = current.library
        return x
    return leaf(current.value(x), current.dtype(x), current.is_random(x))


def starts_a_graph(var: Variable, flag: str, setting: bool) -> bool:
    """In Paddle, clearing the flag of a tensor that has no gradient makes a leaf of it."""
    is_cleared = setting == (flag == "trainable")
    return is_cleared and draft().libraries.get(var) in ("paddle", "numpy") and not draft().was_read(var)


def set_requires_grad(x: Any, wanted: Any = True) -> Variable:
    x, current = tensor(x), draft()
    if bool(wanted) == current.needs_gradient(x):
        return x
    current.require_unread(x, "A change of requires_grad")
    if wanted:
        return as_parameter(x)
    require(x not in current.producers, "Only a leaf's requires_grad can be cleared. Write x.detach().")
    x.stop_gradient = True
    return x


def as_parameter(x: Variable, learns: Any = True) -> Variable:
    current = draft()
    require(is_float(x) or not learns, f"Only floats can require a gradient. But received {current.dtype(x)}.")
    if x in current.producers:
        make_room(wholes(shape(x)))
        if any(each.trainable for each in current.leaves_behind(x)):
            current.note("new leaf", "This makes a new leaf, which passes no gradient to what it was computed from.")
            current.set_value(x, current.value(x), current.is_random(x), keep_ops=True)
        else:
            current.set_value(x, current.value(x), current.is_random(x))
    if x in current.fresh:
        current.rename(x, new_name(current.block, "parameter"))
        current.made(x)
    x.persistable = x.is_parameter = True
    x.stop_gradient = not learns
    return x


def parameter(x: Any, learns: Any = True) -> Variable:
    return as_parameter(copy_of(tensor(x)), learns)


def leaf_lost_in(assigned: Any) -> list[Variable]:
    """As in `w = torch.randn(3, requires_grad=True) * 0.01`, where the name goes to a result and the leaf has none."""
    current = draft()
    if not isinstance(assigned, Variable) or assigned.is_parameter or current.libraries.get(assigned) != "torch":
        return []
    makers = [current.producers.get(assigned)]
    for op in makers:  # only through this statement's own ops, which keeps a long text linear
        inputs = [current.block.var(name) for name in op.input_names] if op else []
        if not all(each in current.fresh for each in inputs):
            return []
        makers += [current.producers.get(each) for each in inputs]
    weights = [each for each in current.leaves_behind(assigned) if each.trainable]
    is_one_weight = len(weights) == 1 and weights[0] in current.fresh and current.needs_gradient(assigned)
    return weights if is_one_weight and math.prod(shape(weights[0])) == math.prod(shape(assigned)) else []


def backward(loss: Any, gradient: Any = None) -> None:
    """The backward pass is stopgrad's own, so this only says which variable the loss is."""
    loss = tensor(loss)
    if draft().loss is not None:
        raise BeyondSubset("This is a second backward(), and a text program is one step.")
    if gradient is not None:
        require(shape(gradient) == shape(loss), f"The gradient must have shape {shape(loss)}, not {shape(gradient)}.")
        weights = stopped(gradient, "backward()") if draft().needs_gradient(tensor(gradient)) else tensor(gradient)
        loss = emit("reduce_sum", emit("multiply", loss, weights))
    require(
        any(each.is_parameter or not each.stop_gradient for each in draft().leaves_behind(loss)),
        f"backward() fails, because nothing that '{loss.name}' is computed from requires a gradient. "
        "Make the weights with requires_grad=True, or in Paddle with stop_gradient=False.",
    )
    is_scalar = all(size == 1 for size in shape(loss))
    if not is_scalar and draft().library == "paddle":
        loss = emit("reduce_sum", loss)
    require(
        is_scalar or draft().library == "paddle", f"backward() needs a scalar, not shape {shape(loss)}. Take its mean."
    )
    draft().loss = loss


def gradient_of(outputs: Any, inputs: Any, seeds: Any, create_graph: Any) -> list[Variable]:
    found = gradients(outputs, inputs, seeds)
    draft().record()
    require(None not in found, "No gradient reaches one of the inputs. It needs requires_grad=True.")
    return [emit("assign", each) if create_graph else stopped(each, "grad() without create_graph") for each in found]
