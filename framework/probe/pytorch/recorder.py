"""Write torch's Python-level calls on the tape. It runs each one untouched, so no result differs by a bit.

Whether an op passes a gradient is read off its result. What no mode can see, such as a custom function or a
compiled region, becomes one op, whose inputs are found in autograd's own graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .. import private
from ..loop.tracer import Tracer, adds_an_axis
from ..sites import as_caller
from ..tape import Observed, Operation, Storage
from .tensors import dtype_name, node_name, node_of, summary

TAG = "stopgrad"  # the key of a node's op in its metadata

_CUTS = {"detach": "detach()", "detach_": "detach_()", "get data": ".data", "tensor": "torch.tensor()"}
_CUTS |= {"new_tensor": "new_tensor()", "__deepcopy__": "copy.deepcopy()", "requires_grad_": "requires_grad_(False)"}
_VIEW_PROPERTIES = {f"get {name}" for name in ("data", "T", "mT", "H", "mH", "real", "imag")}
_FLAT = {"round", "floor", "ceil", "trunc", "sign", "sgn", "round_", "floor_", "ceil_", "trunc_", "sign_"}
_FIRST_ONLY = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
_SILENT = {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "__len__", "__hash__", "backward"}
_SILENT |= {"data_ptr", "untyped_storage", "__repr__", "__format__", "register_hook", "retain_grad", "is_complex"}
_IN_PLACE = {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "and", "or")} | {"__setitem__"}
_SETTING_UP = {*_CUTS, "set requires_grad", "set data", "_has_compatible_shallow_copy_type"}
# The collectives, and the argument that each writes; it reads the next one, or else that one too.
_COLLECTIVES = {"all_gather", "all_gather_into_tensor", "all_gather_single", "reduce_scatter", "all_to_all"}
_COLLECTIVES |= {"reduce_scatter_tensor", "reduce_scatter_single", "all_to_all_single", "scatter"}


class TorchTracer(Tracer, TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = f"{name.strip('_')} {getattr(func.__self__, '__name__', '')}"
            if name[0] == "g" and name != "get grad" and name not in _VIEW_PROPERTIES:
                return func(*args, **kwargs)
        if name in _SILENT or self.busy or private.in_transform():
            return func(*args, **kwargs)
        return self.call(name.partition(".")[0], func, args, kwargs)

    def call(self, name: str, func: Any, args: Any, kwargs: Any, region: list[Tensor] | None = None) -> Any:
        busy, self.busy = self.busy, True
        try:
            grad, first = torch.is_grad_enabled(), private.next_sequence_nr()
            reads = self.safely(self._read_all, name, args, kwargs, region, grad) if self._has_room(grad) else None
            result = as_caller()(func, args, kwargs) if region is None else func(*args, **kwargs)
            self.safely(self._after, name, args, kwargs, result, reads, grad, first, region is not None)
            return result
        finally:
            self.busy = busy

    def read(self, tensor: Tensor) -> Observed:
        value: Observed | None = self.values.get(tensor)
        node, live = node_of(tensor), tensor.requires_grad
        if node is None and (isinstance(tensor, nn.Parameter) or (live and not (value and value.producer))):
            if value is None or not value.tracked or value.seen.live != live or value.seen.dtype != dtype_name(tensor):
                value = self._leaf(tensor)
        elif node is not None and (
            value is None or not value.seen.live or value.version != self.backend.version(tensor)
        ):
            value = self._from_autograd(tensor, value)
        elif value is None:
            value = self._bind(tensor, Observed(self._seen(tensor), Storage()))
            self.exits.enter(value, tensor, self._operation)
        elif value.inside and not _in_function():
            how = "checkpoint(use_reentrant=True)" if value.checkpointed else "a custom Function"
            value = self._follow(tensor, "checkpoint" if value.checkpointed else "function", [value], value.seen.site)
            value.seen.stop = how
        elif value.version != self.backend.version(tensor) and value.storage.last not in (None, value):
            value = self._follow(tensor, "write", [value, value.storage.last], None)
        return value

    def alias(self, result: Tensor, tensor: Tensor) -> None:
        if node_of(result) is None:
            self.values[result] = self.read(tensor)
        else:
            node_of(result).metadata[TAG, 0] = self.read(tensor)

    def _read_all(self, name: str, args: Any, kwargs: Any, region: list[Tensor] | None, grad: bool) -> list[Observed]:
        tensors = [*self.backend.tensors_in(args), *self.backend.tensors_in(kwargs), *(region or ())]
        if name in _FIRST_ONLY or (name == "type" and tensors):
            tensors = tensors[:1]
        elif name.endswith("_like") or (name.startswith("new_") and name != "new_tensor") or name.endswith(" grad"):
            tensors = []
        elif name == "new_tensor":
            tensors = tensors[1:]
        reads = [*map(self.read, tensors)]
        # A weight is named at its first use, which its initialisation is not: its model is not whole by then.
        fills = name.endswith("_") and not name.endswith("__") and bool(reads) and reads[0].storage.is_weight
        sets_up = fills or name in _SETTING_UP
        if not sets_up:
            self._describe_inputs(tensors, reads, grad)
        return reads

    def _after(
        self,
        name: str,
        args: Any,
        kwargs: Any,
        result: Any,
        reads: list[Observed] | None,
        grad: bool,
        first: int,
        is_region: bool,
    ) -> None:
        subject = args[0] if args else kwargs.get("tensor")
        in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")) or bool(kwargs.get("inplace"))
        if grad and any(node_of(each) for each in self.backend.tensors_in(result) if each is not subject):
            self.listen("forward", None)
        if self._belongs_to_loop(name, subject, args, result, in_place, grad) or reads is None:
            return
        self.count += 1
        results = [*self.backend.tensors_in(subject if name == "__setitem__" else result)]
        collective = name in _COLLECTIVES and not results
        if collective:
            results = [*self.backend.tensors_in(args[:1])]
            reads = reads[len(results) :]
        if not results:
            self.exits.leave(name, reads, result, self.sites.here)
            return
        reads = reads + self.exits.among(name, args, reads, self._operation)
        if not any(value.tracked for value in reads):
            self._bind_results(name, results, subject, in_place)
            return
        if not in_place and len(results) == 1 and result is subject and not is_region:
            return  # such as contiguous(), or dropout in eval mode
        if in_place and reads[0].storage.is_weight and not node_of(results[0]):
            reads[0].storage.note_write(next(self.clock), name, self.sites.here())
            self.listen("write", reads[0].storage.weight)
            return
        op = self._operation(name, reads, self.sites.here())
        self._characterise(op, args, kwargs, is_region)
        how = f"{name}()" if collective else self._why_cut(name, grad)
        for tensor in results:
            shared = in_place or name in _CUTS or private.view_base(tensor) is not None
            value = self._result(
                tensor, op, reads[0].storage if shared and not collective else Storage(), name in _CUTS
            )
            if in_place:
                value.storage.note_write(op.order, name, op.site)
                value.storage.last = value
            if tensor.is_floating_point() and (not value.seen.live or (name in _CUTS and node_of(tensor) is None)):
                self._explain_cut(value, op, how, grad)
        if grad:
            self._tag(op, results, first)
        if is_region and any(value.seen.live for value in op.outputs):
            reached = self._inputs_behind([node_of(each) for each in results], op)
            op.inputs, op.barred = reached, [value for value in reads if not value.seen.live]

    def _belongs_to_loop(self, name: str, subject: Any, args: Any, result: Any, in_place: bool, grad: bool) -> bool:
        if name == "get grad":
            if result is not None:
                self._gradients[result] = True
            self.listen("read", subject, result)
        elif name == "set grad":
            self.listen("clear" if args[1] is None else "read", subject, args[1])
        elif name == "zero_" and self._gradients.get(subject):
            self.listen("clear", None, None)
        elif name == "get data" and self._gradients.get(subject):
            self._gradients[result] = True
        elif name == "_set_grad_enabled":
            if grad and not subject:
                self._no_grad_at = self.sites.here()
        elif name in ("requires_grad_", "set requires_grad") and node_of(subject) is None:
            self._note_flag(subject)
        elif name == "set data" or (in_place and not self.recording):
            if isinstance(subject, Tensor) and (weight := self.census.numbers.get(subject)) is not None:
                self.listen("write", weight)
        else:
            return name[:4] == "set " or (isinstance(subject, Tensor) and bool(self._gradients.get(subject)))
        return True

    def _characterise(self, op: Operation, args: Any, kwargs: Any, is_region: bool) -> None:
        name = op.name.strip("_")
        op.state = "opaque" if is_region else "flat" if op.name in _FLAT or kwargs.get("rounding_mode") else ""
        given = kwargs | ({"dim": args[1]} if "softmax" in name and args[1:] else {})
        op.args = {key: given[key] for key in ("ignore_index", "dim") if type(given.get(key)) is int}
        number = next((each for each in (*args[:2], *kwargs.values()) if isinstance(each, int | float)), None)
        self._note_guard(op, number)
        if name == "getitem" and adds_an_axis(args[1]):
            op.name = "unsqueeze"

    def _why_cut(self, name: str, grad: bool) -> str:
        if name in _CUTS:
            return _CUTS[name]
        if name == "grad":
            return "autograd.grad() without create_graph=True"
        if grad:
            return ""
        return "inference_mode" if torch.is_inference_mode_enabled() else "no_grad"

    def _explain_cut(self, value: Observed, op: Operation, how: str, grad: bool) -> None:
        if not grad and _in_function():
            value.inside = True
            value.checkpointed = self.sites.inside("checkpoint.py")
            value.seen.site = self.sites.outside("checkpoint.py") if value.checkpointed else op.site
        elif how:
            value.seen.stop = how
            value.seen.site = op.site if grad or self._no_grad_at is None else self._no_grad_at
        elif any(each.seen.live for each in op.inputs):
            op.state = op.state or "discrete"

    def _hook(self, tensor: Tensor, value: Observed) -> None:
        if (node := node_of(tensor)) is not None:
            node.metadata[TAG, tensor.output_nr] = value
            if value.numbers:
                node.register_prehook(self._gradient_hook(value, tensor.output_nr))

    def _gradient_hook(self, value: Observed, index: int) -> Callable[[Any], None]:
        def measure(gradients: Any) -> None:
            self.entered = value.producer
            if gradients[index] is not None and self.recording and not private.in_transform():
                value.gradient = self.safely(summary, gradients[index])

        return measure

    def _tag(self, op: Operation, results: list[Tensor], first: int) -> None:
        pending = [node_of(each) for each in results]
        while pending:
            node = pending.pop()
            is_inner = node is not None and not hasattr(node, "variable")
            if is_inner and TAG not in node.metadata and private.sequence_nr(node) >= first:
                node.metadata[TAG] = op
                pending += (following for following, _ in node.next_functions)

    def _inputs_behind(self, nodes: list[Any], op: Operation) -> list[Observed]:
        """The known values and the leaves that autograd connects these nodes to. Those between are `op`'s."""
        found: dict[Observed, None] = {}
        seen = dict.fromkeys(node for node in nodes if node is not None)
        pending = [*seen]
        for node in pending:
            node.metadata.setdefault(TAG, op)
            for following, index in node.next_functions:
                if following is None:
                    continue
                known = following.metadata.get((TAG, index))
                if hasattr(following, "variable"):
                    found[self.read(following.variable)] = None
                elif known is not None and known.producer is not op:
                    found[known] = None
                elif following not in seen:
                    seen[following] = None
                    pending.append(following)
        return [*found]

    def _from_autograd(self, tensor: Tensor, old: Observed | None) -> Observed:
        node = node_of(tensor)
        assert node is not None
        if (known := node.metadata.get((TAG, tensor.output_nr))) is not None:
            return self._bind(tensor, known)
        written = old is not None and old.seen.live
        site = old.producer.site if old and old.producer and not written else self.sites.here()
        op = Operation("write" if written else node_name(node), [], site, None, 0, state="" if written else "opaque")
        op.inputs = self._inputs_behind([node], op)
        if old is not None and old.checkpointed:  # its backward runs that history again
            op.inputs.append(old)
        op.inside, op.order = self.modules[-1][1] if self.modules else None, next(self.clock)
        self.recent.append(op)
        return self._result(tensor, op, old.storage if old else Storage())

    def _bind_results(self, name: str, results: list[Tensor], subject: Any, in_place: bool) -> None:
        for tensor in results:
            if tensor is not subject or in_place:
                old = self.values.get(subject) if in_place and isinstance(subject, Tensor) else None
                value = self._bind_data(tensor, old and old.storage, name * in_place)
                if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
                    self.exits.enter(value, tensor, self._operation)


def _in_function() -> bool:
    """A custom function's forward runs with forward-mode differentiation off as well."""
    return not private.forward_ad_is_on() and not torch.is_inference_mode_enabled()
