"""Write Paddle's calls on the tape. It runs each one untouched, so no result differs by a bit.

Whether an op passes a gradient is read off its result's flag. What cannot be seen into, such as a PyLayer or a
to_static function, becomes one op.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import paddle
from paddle import Tensor

from ..loop.tracer import Tracer, adds_an_axis
from ..records import SeenValue
from ..tape import Observed, Operation, Storage, history
from . import signatures, tensors
from .interception import LEGACY, OPERATOR, REFLECTED, SILENT
from .tensors import grad_fn, is_leaf_node, node_of

if TYPE_CHECKING:
    from .keeper import Keeper

FLAG, THROUGH_STATIC = "stop_gradient = True", "paddle.grad() through to_static"
_CUTS = {"detach": "detach()", "detach_": "detach_()", "get data": ".data", "to_tensor": "paddle.to_tensor()"}
_CUTS |= {"__deepcopy__": "copy.deepcopy()", "set_value": "set_value()", "copy_": "copy_()"}
_FLAT = {"round", "floor", "ceil", "trunc", "sign", "rint"}
_WRITES = {"setitem", "set_value", "set data"}
_READS_NO_NUMBERS = {"full_like", "empty_like", "shape", "shape64", "numel", "is_empty"}
_READS_NO_NUMBERS |= {"coalesce_tensor"}  # with which an RNN moves its weights into one buffer
_MOST_NODES = 400_000


class PaddleTracer(Tracer):
    keeper: Keeper | None = None

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.touched: list[Tensor] | None = None  # the weights that the running PyLayer has read
        self.converted_at: int | None = None  # where the running to_static function was made
        self._by_node: dict[int, tuple[str, list[Observed]]] = {}  # a node's name and results, by its address
        self.spent: list[Any] = []  # held, so that no later node takes the address of one
        self._used: list[Tensor] = []  # Paddle's graph does not keep a weight alive, such as one made in a forward pass

    def next_call(self) -> None:
        self._used = []
        super().next_call()

    def forget(self) -> None:
        self._by_node, self.spent = {}, []
        super().forget()

    def call(self, name: str, func: Any, args: Any, kwargs: Any, region: list[Tensor] | None = None) -> Any:
        busy, self.busy = self.busy, True
        try:
            if name == SILENT:
                return func(*args, **kwargs)
            grad = paddle.is_grad_enabled()
            reads = self.safely(self._read_all, name, args, kwargs, region, grad) if self._has_room(grad) else None
            result = func(*args, **kwargs)
            self.safely(self._after, name, args, kwargs, result, reads, grad, region is not None)
            return result
        finally:
            self.busy = busy

    def note_inner(self, args: Any) -> None:
        if self.touched is not None:
            self.touched += (
                each for each in self.backend.tensors_in(args) if isinstance(each, self.backend.parameter_type)
            )

    def read(self, tensor: Tensor) -> Observed:
        value: Observed | None = self.values.get(tensor)
        node, live = node_of(tensor), not tensor.stop_gradient
        is_weight = isinstance(tensor, self.backend.parameter_type) and not self.census.statistics.get(tensor)
        if node is None and (is_weight or (live and not (value and value.producer))):
            if (
                value is None
                or not value.tracked
                or value.seen.live != live
                or value.seen.dtype != tensors.dtype_name(tensor)
            ):
                value = self._leaf(tensor)
            if is_weight and live and self.recording and paddle.is_grad_enabled():
                self._used.append(tensor)
        elif node is not None and (value is None or not value.seen.live):
            value = self._from_autograd(tensor, node)
        elif value is None:
            value = self._bind(tensor, Observed(self._seen(tensor), Storage()))
            self.exits.enter(value, tensor, self._operation)
        elif value.version != self.backend.version(tensor):
            value = self._written_elsewhere(tensor, value)
        return value

    def follow_as_input(self, tensor: Tensor) -> Observed:
        """Have the ops on it recorded, though it depends on no weight."""
        return self._bind(tensor, Observed(self._seen(tensor), Storage(), tracked=True))

    def alias(self, result: Tensor, tensor: Tensor) -> None:
        self.values[result] = self.read(tensor)

    def _read_all(self, name: str, args: Any, kwargs: Any, region: list[Tensor] | None, grad: bool) -> list[Observed]:
        found = [*self.backend.tensors_in(args), *self.backend.tensors_in(kwargs), *(region or ())]
        if name.lstrip(LEGACY) in _READS_NO_NUMBERS or name.endswith(" grad"):
            found = []
        elif name == "expand_as":
            found = found[:1]
        reads = [*map(self.read, found)]
        # A weight is named at its first use, which its initialisation is not: its model is not whole by then.
        if not (name in _CUTS or name[:4] == "set " or (_is_in_place(name) and reads and reads[0].storage.is_weight)):
            self._describe_inputs(found, reads, grad)
        if self.keeper:
            self.keeper.before(name, found, reads)
        return reads

    def _after(
        self, title: str, args: Any, kwargs: Any, result: Any, reads: list[Observed] | None, grad: bool, is_region: bool
    ) -> None:
        name, subject = title.lstrip(OPERATOR + REFLECTED + LEGACY), args[0] if args else None
        in_place = _is_in_place(name) and not is_region
        if name == "assign_out_":
            subject, reads = args[1], reads and reads[::-1]
        results = [*self.backend.tensors_in([subject] if name in _WRITES or name == "copy_" else result)]
        if grad and any(node_of(each) for each in results if each is not subject):
            self.listen("forward", None)
        if self._belongs_to_loop(name, subject, args, result, reads, in_place, grad) or reads is None:
            return
        self.count += 1
        if not results:
            if not self._is_called_by_paddle():
                self.exits.leave(name, reads, result, self.sites.here)
            return
        operands = [*reads, *self.exits.among(name, args, reads, self._operation)]
        inner = [*map(self.read, dict.fromkeys(self.touched or ()))] if is_region else []
        if not any(value.tracked for value in (*operands, *inner)):
            self._bind_results(name, results, subject, in_place)
            return
        if not in_place and not is_region and results[0] is subject:
            return  # such as contiguous()
        if in_place and reads[0].storage.is_weight and not node_of(results[0]):
            reads[0].storage.note_write(next(self.clock), name, self.sites.here())
            self.listen("write", reads[0].storage.weight)
            return
        op = self._operation(name, operands, self.sites.here())
        op.state = "opaque" if is_region else "flat" if name.rstrip("_") in _FLAT else ""
        op.converted_at = self.converted_at
        given = None if is_region else _arguments(title, name, args, kwargs)
        if name == "grad":
            given = {"outputs": args[0], "inputs": args[1], "grad_outputs": kwargs.get("grad_outputs")}
        self._characterise(op, title, given or {})
        results = [each for each in results if not results[1:] or _is_a_result(each)] or results[:1]
        self._add_results(op, results, subject, in_place, grad)
        if is_region:
            self._join_region(op, results, [each for each in inner if each not in operands], grad)
        if name == "grad":
            self._judge_second_order(op, results, kwargs)
        if self.keeper:
            self.keeper.after(op, given, results)

    def _add_results(self, op: Operation, results: list[Tensor], subject: Any, in_place: bool, grad: bool) -> None:
        for tensor in results:
            is_written = in_place and tensor is subject
            is_view = isinstance(subject, Tensor) and not is_written and _share_memory(tensor, subject)
            storage = op.inputs[0].storage if is_written or is_view else Storage()
            value = self._result(tensor, op, storage, op.name in _CUTS)
            if is_written:
                storage.note_write(op.order, op.name, op.site)
                storage.last = value
            if "float" not in value.seen.dtype or node_of(tensor) is not None:
                continue
            if op.name in _CUTS:
                value.seen.stop, value.seen.site = _CUTS[op.name], op.site
            elif not grad:
                value.seen.stop = "no_grad"
                value.seen.site = op.site if self._no_grad_at is None else self._no_grad_at
            elif op.state != "opaque" and any(each.seen.live for each in op.inputs):
                op.state = op.state or "discrete"
        if (
            op.name in ("set_value", "copy_") and op.outputs[0].seen.live
        ):  # the numbers come, and their history does not
            op.inputs, op.barred = op.inputs[:1], op.inputs[1:]

    def _belongs_to_loop(
        self, name: str, subject: Any, args: Any, result: Any, reads: list[Observed] | None, in_place: bool, grad: bool
    ) -> bool:
        if name == "get grad":
            if result is not None:
                self._gradients[result] = True
            self.listen("read", subject, result)
        elif name == "set grad":
            self.listen("clear" if args[1] is None else "read", subject, args[1])
        elif name in ("clear_gradient", "_zero_grads") or (name == "fill_" and self._gradients.get(subject)):
            self.listen("clear", None, None)
        elif name == "set_grad_enabled":
            if grad and not subject:
                self._no_grad_at = self.sites.here()
        elif name == "set stop_gradient":
            self._flag_set(subject, reads[0] if reads else None)
        elif name == "set data" or (in_place and not self.recording):
            if isinstance(subject, Tensor) and (weight := self.census.numbers.get(subject)) is not None:
                self.listen("write", weight)
        else:
            return isinstance(subject, Tensor) and bool(self._gradients.get(subject))
        return True

    def _flag_set(self, tensor: Tensor, old: Observed | None) -> None:
        """Paddle reads the flag when it makes an op, so the ops that have used the tensor keep their gradient."""
        if old is None or old.producer is None:
            self._note_flag(tensor)
        elif tensor.stop_gradient and old.seen.live:
            self._follow(tensor, "stop_gradient", [old], None).seen.stop = FLAG
        elif old.seen.stop == FLAG and node_of(tensor) is not None:
            self._bind(tensor, old.producer.inputs[0])

    def _characterise(self, op: Operation, title: str, given: dict[str, Any]) -> None:
        axis = {"dim": given.get("axis")} if "softmax" in op.name else {}
        op.args = {
            key: each for key, each in (axis | {"ignore_index": given.get("ignore_index")}).items() if type(each) is int
        }
        number = next((each for key in ("y", "x") if isinstance(each := given.get(key), int | float)), None)
        self._note_guard(op, number)
        if title == REFLECTED + "divide":
            op.args, op.guarded = {"reflected": 1}, False
        elif op.name == "getitem" and adds_an_axis(given["index"]):
            op.args = {"adds_axis": 1}

    def _join_region(self, op: Operation, results: list[Tensor], inner: list[Observed], grad: bool) -> None:
        """`inner` are the weights that a PyLayer has read without being given them."""
        is_live = any(map(node_of, results))
        if op.name == "compiled" and is_live:
            reached = self._known_behind([*map(node_of, results)], op)
            op.inputs, op.barred = reached, [value for value in op.inputs if not value.seen.live]
        elif op.name == "recompute" and is_live:  # its backward runs the function again
            op.inputs += inner
        elif inner and grad:
            how = "recompute()" if op.name == "recompute" else "a PyLayer"
            for weight in inner:
                passing = Operation("stop_gradient", [weight], op.site, op.inside, op.order)
                op.order = next(self.clock)
                passing.outputs.append(
                    cut := Observed(_like(weight, how, op.site), Storage(), producer=passing, tracked=True)
                )
                op.inputs.append(cut)

    def _judge_second_order(self, op: Operation, results: list[Tensor], kwargs: Any) -> None:
        between = history(op.inputs, lambda value: value.seen.live)
        converted = [each.converted_at for each in between if each.converted_at is not None]
        for tensor, value in zip(results, op.outputs, strict=False):
            if not kwargs.get("create_graph"):
                value.seen.stop, value.seen.site = "paddle.grad() without create_graph=True", op.site
            elif converted and (node_of(tensor) is None or not any(each.name == "compiled" for each in between)):
                value.seen.stop, value.seen.site, value.seen.live = THROUGH_STATIC, converted[0], False

    def _hook(self, tensor: Tensor, value: Observed) -> None:
        if (node := node_of(tensor)) is None:
            return
        if len(self._by_node) < _MOST_NODES:
            known = self._by_node.get(node.node_ptr())
            siblings = known[1] if known and known[1][0].producer is value.producer else []
            self._by_node[node.node_ptr()] = node.name(), [*siblings, value]
        if value.numbers and "float" in value.seen.dtype:
            tensor._register_grad_hook(self._gradient_hook(value))

    def _gradient_hook(self, value: Observed) -> Callable[[Tensor], None]:
        def measure(gradient: Tensor) -> None:
            self.entered = value.producer
            if gradient is not None and self.recording:
                value.gradient = self.safely(tensors.summary, gradient)

        return measure

    def _known_behind(self, nodes: list[Any], op: Operation) -> list[Observed]:
        """The values and the leaves that autograd connects these nodes to. The nodes between are `op`'s."""
        candidates = (tensor for tensor, _ in (*self.values.items(), *self.census.numbers.items()))
        live = ((grad_fn(each), each) for each in candidates if not each.stop_gradient)
        leaves = {node.node_ptr(): each for node, each in live if node is not None and is_leaf_node(node)}
        found: dict[Observed, None] = {}
        pending = [node for node in nodes if node is not None]
        seen = {node.node_ptr() for node in pending}
        for node in pending:
            for following in filter(None, node.next_functions):
                address = following.node_ptr()
                name, known = self._by_node.get(address, ("", []))
                if address in leaves:
                    found[self.read(leaves[address])] = None
                elif name == following.name() and known[0].producer is not op:
                    found |= dict.fromkeys([each for each in known if each in op.inputs] or known)
                elif address not in seen:
                    seen.add(address)
                    pending.append(following)
        return [*found]

    def _from_autograd(self, tensor: Tensor, node: Any) -> Observed:
        """The result of a call that was not seen, such as that of a custom op."""
        name, known = self._by_node.get(node.node_ptr(), ("", []))
        if name == node.name() and len(known) == 1 and known[0].seen.shape == [*tensor.shape]:
            return self._bind(tensor, known[0])
        op = Operation(
            node.name().replace("GradNode", "").lower() or "op", [], self.sites.here(), None, 0, state="opaque"
        )
        op.inputs = self._known_behind([node], op)
        op.inside, op.order = self.modules[-1][1] if self.modules else None, next(self.clock)
        self.recent.append(op)
        return self._result(tensor, op, Storage())

    def _written_elsewhere(self, tensor: Tensor, old: Observed) -> Observed:
        """Through a view. Paddle leaves this tensor's history as it was, so what was written gets no gradient."""
        last = old.storage.last
        if last is None or last is old or last.producer is None or not last.tracked:
            return self._bind(tensor, old) if old.tracked else self._bind_data(tensor, old.storage)
        site = last.producer.site
        passing = self._operation("stop_gradient", [last], site)
        passing.outputs.append(
            Observed(_like(last, "a write through a view", site), Storage(), producer=passing, tracked=True)
        )
        return self._follow(tensor, "write", [old, *passing.outputs], site)

    def _bind_results(self, name: str, results: list[Tensor], subject: Any, in_place: bool) -> None:
        old = self.values.get(subject) if isinstance(subject, Tensor) else None
        for tensor in results:
            if tensor is subject and not in_place or not tensor._is_initialized():
                continue
            is_shared = old is not None and (tensor is subject or _share_memory(tensor, subject))
            value = self._bind_data(tensor, old.storage if old and is_shared else None, name * in_place)
            if name == "to_tensor":
                self.exits.enter(value, tensor, self._operation)
                if self.keeper and value.producer:
                    self.keeper.after(value.producer, None, [tensor])

    def _is_called_by_paddle(self) -> bool:
        """Such as by a metric."""
        caller = self.sites.caller()
        return caller is not None and self.sites.owner(caller.f_code.co_filename) == "paddle"


def _is_in_place(name: str) -> bool:
    return name in _WRITES or (name.endswith("_") and not name.endswith("__"))


def _is_a_result(tensor: Tensor) -> bool:
    """And not the scratch space that some ops return as well."""
    return (tensor._is_initialized() or 0 in tensor.shape) and tensors.dtype_name(tensor) != "uint8"


def _share_memory(one: Tensor, other: Tensor) -> bool:
    return all(each.is_dense() and each._is_initialized() for each in (one, other)) and one._is_shared_buffer_with(
        other
    )


def _arguments(title: str, name: str, args: Any, kwargs: Any) -> dict[str, Any] | None:
    if title[0] in (OPERATOR, REFLECTED):
        return dict(zip("xy" if title[0] == OPERATOR else "yx", args, strict=False))
    return None if title[0] == LEGACY else signatures.named(name, args, kwargs)


def _like(value: Observed, stop: str, site: int | None) -> SeenValue:
    return SeenValue(value.seen.shape, value.seen.dtype, stop=stop, site=site)
