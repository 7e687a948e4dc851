"""Every private name of torch that stopgrad uses. Any release may move one, so each is looked up at first use.

One that is missing raises an error that says so, or else has a stand-in and a stated loss. `self_check` looks
at all of them before a capture or a watched run starts.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any

OLDEST, NEWEST = "2.9.0", "2.14.1"  # the releases that `./dev torches` tests

NAMES: list[Private] = []
error: type[Exception] = RuntimeError  # the package puts its own here; the probe runs without the package

Cost = tuple[str, str]  # the check that suffers, and how


class Private:
    """Calling it calls the function at `path`. With an `example`, it reads that attribute of its argument instead."""

    def __init__(
        self,
        path: str,
        example: Callable[[], Any] | None = None,
        instead: Callable[..., Any] | None = None,
        loses: Cost | None = None,
    ) -> None:
        self.path, self._example, self._instead, self.loses = path, example, instead, loses
        NAMES.append(self)

    @cached_property
    def found(self) -> Any:
        """None if this torch lacks it."""
        try:
            if self._example is None:
                return pkgutil.resolve_name(self.path)
            read = attrgetter(self.path.rpartition(".")[2])
            read(self._example())
            return read
        except (ImportError, AttributeError):
            return None

    @property
    def target(self) -> Any:
        if self.found is None and self._instead is None:
            raise _lacking([self])
        return self.found or self._instead

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.target(*args, **kwargs)


def self_check() -> list[Cost]:
    """Raise if a step cannot be captured with this torch. Otherwise return what the capture cannot check."""
    missing = [name for name in NAMES if name.found is None]
    if needed := [name for name in missing if name.loses is None]:
        raise _lacking(needed)
    return [
        (name.loses[0], f"torch {_torch().__version__} has no {name.path}, so {name.loses[1]}")
        for name in missing
        if name.loses
    ]


def _lacking(names: list[Private]) -> Exception:
    return error(
        f"stopgrad needs {', '.join(name.path for name in names)}, which torch {_torch().__version__} does not "
        f"have. It is tested with torch {OLDEST} to {NEWEST}: install one of those, or upgrade stopgrad."
    )


def _torch() -> Any:
    return importlib.import_module("torch")


def _tensor() -> Any:
    return _torch().empty(0, device="cpu")


def _module() -> Any:
    return _torch().nn.Module()


def _overload() -> Any:
    return _torch().ops.aten.add.Tensor


def _node() -> Any:
    with _torch().inference_mode(False), _torch().enable_grad():
        return _tensor().requires_grad_().sin().grad_fn


# Kernels
softmax_grad = Private("torch._softmax_backward_data")
log_softmax_grad = Private("torch._log_softmax_backward_data")
gamma_sample_grad = Private("torch._standard_gamma_grad")
is_zero_tensor = Private("torch.Tensor._is_zerotensor")

# The dispatcher
dispatch_mode = Private("torch.utils._python_dispatch.TorchDispatchMode")
without_dispatch = Private("torch._C._DisableTorchDispatch")
without_function_modes = Private("torch._C.DisableTorchFunction")
without_subclasses = Private("torch._C.DisableTorchFunctionSubclass")
has_kernel = Private("torch._C._dispatch_has_kernel")
has_kernel_for = Private("torch._C._dispatch_has_kernel_for_dispatch_key")
composite_key = Private("torch._C.DispatchKey.CompositeImplicitAutograd")
schema = Private("OpOverload._schema", _overload)
overload_name = Private("OpOverload._overloadname", _overload)
kernel_by_key = Private("OpOverload._op_dk", _overload)

push_mode = Private("torch._C._push_on_torch_function_stack")
pop_mode = Private("torch._C._pop_torch_function_stack")
modes = Private("torch.overrides._get_current_function_mode_stack")

# Tensors and modules
norms = Private("torch._foreach_norm")
has_storage = Private("torch._C._has_storage")
version = Private("Tensor._version", _tensor)
view_base = Private("Tensor._base", _tensor)
tensor_hooks = Private("Tensor._backward_hooks", _tensor)
own_parameters = Private("Module._parameters", _module)
own_buffers = Private("Module._buffers", _module)
own_modules = Private("Module._modules", _module)
backward_hooks = Private("Module._backward_hooks", _module)
backward_pre_hooks = Private("Module._backward_pre_hooks", _module)

# Autograd
function_base = Private("torch.autograd.function._SingleLevelFunction")
grad_switch = Private("torch._C._set_grad_enabled")
forward_ad_is_on = Private("torch._C._is_fwd_grad_enabled")
running_node = Private("torch._C._current_autograd_node")
next_sequence_nr = Private("torch.autograd._get_sequence_nr")
sequence_nr_getter = Private("Node._sequence_nr", _node)
saved_tensor_hooks = Private(
    "torch._C._autograd._top_saved_tensors_default_hooks",
    instead=lambda ignore_tracing: None,
    loses=("overwritten-variable", "a write inside a checkpoint may be reported although autograd allows it"),
)
raw_saved_input = Private(
    "Node._raw_saved_self",
    _node,
    instead=lambda node: None,
    loses=("freed-graph", "it cannot be seen whether a graph has been freed"),
)
_TRANSFORMS = ("gradient-blocked", "a cut inside torch.func's transforms may be missed or misplaced")
in_transform = Private("torch._C._are_functorch_transforms_active", instead=lambda: False, loses=_TRANSFORMS)
is_transformed = Private("torch._C._functorch.is_functorch_wrapped_tensor", instead=lambda t: False, loses=_TRANSFORMS)

COMPILER = "torch._dynamo"
_RAW_SAVED = "_raw_saved_"
_saved_by_type: dict[type, list[str]] = {}


def plain_dispatch_mode() -> Any:
    """The base class for a mode under which nothing is compiled: importing the compiler takes seconds."""
    return type("PlainMode", (dispatch_mode.target,), {"_should_skip_dynamo": classmethod(lambda cls: False)})


def sequence_nr(node: Any) -> int:
    return sequence_nr_getter(node)()


def saved_by(node: Any) -> Iterator[tuple[str, Any]]:
    """The tensors that one of autograd's built-in nodes has saved, by name. For one that is lost, the error."""
    if type(node) not in _saved_by_type:
        _saved_by_type[type(node)] = [name for name in dir(node) if name.startswith(_RAW_SAVED)]
    for name in _saved_by_type[type(node)]:
        try:
            raw = getattr(node, name)
            # What has a hook is still there, and unpacking it could run a checkpoint's whole forward pass.
            if not isinstance(raw, tuple) and getattr(raw, "unpack_hook", None) is None:
                yield name.removeprefix(_RAW_SAVED), getattr(node, name.removeprefix("_raw"))
        except RuntimeError as lost:
            yield name.removeprefix(_RAW_SAVED), lost


def has_freed_tensors(node: Any) -> bool:
    return any(isinstance(each, RuntimeError) and "a second time" in str(each) for _, each in saved_by(node))


def reduced_nothing(node: Any) -> bool:
    """Whether the input of a reduction had no elements."""
    sizes = getattr(node, "_saved_self_sym_sizes", ())
    return getattr(node, "_saved_self_sym_numel", None) == 0 or 0 in sizes


def local_part(tensor: Any) -> Any:
    """This rank's shard of a DTensor, and any other tensor as it is."""
    return getattr(tensor, "_local_tensor", tensor)


def is_compiled(module: Any) -> bool:
    frames = sys.modules.get(f"{COMPILER}.eval_frame")
    return isinstance(module, getattr(frames, "OptimizedModule", ()))
