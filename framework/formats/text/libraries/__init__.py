"""The names of PyTorch, NumPy, Paddle and Python that a text may use. They are keys of our tables, and no more."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from framework.formats.text.calls import draws, in_place
from framework.formats.text.calls.distributions import Normal
from framework.formats.text.calls.emitting import Fields, optional
from framework.formats.text.calls.modules import Layer
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.formats.text.libraries.library import Table
from framework.formats.text.libraries.numpy_names import GENERATOR, NUMPY, RANDOM_STATE
from framework.formats.text.libraries.paddle_names import PADDLE
from framework.formats.text.libraries.python_names import PYTHON
from framework.formats.text.libraries.torch_names import TORCH
from framework.ir import Variable
from framework.ops.builder import suggestion
from framework.ops.checks import require

_LIBRARIES = {each.name: each for each in (TORCH, NUMPY, PADDLE, PYTHON)}
_FUNCTIONS = {path: (each.name, function) for each in _LIBRARIES.values() for path, function in each.functions.items()}
_CONSTANTS = {path: value for each in _LIBRARIES.values() for path, value in each.constants.items()}
_MODULES = {path.rsplit(".", cut)[0] for path in _FUNCTIONS for cut in range(1, path.count(".") + 1)}
_NO_GRAD = ("torch.no_grad", "torch.inference_mode", "paddle.no_grad")
_OF_LAYERS: Table = {
    "parameters": lambda layer: layer.parameters(),
    "train": lambda layer, mode=True: layer.train(mode),
    "eval": lambda layer: layer.train(False),
    "requires_grad_": lambda layer, requires_grad=True: layer.require_grad(requires_grad),
    "forward": lambda layer, *inputs: layer(*inputs),
    "to": lambda layer, device: layer.to(device),
    "zero_grad": lambda layer: _before_backward(),
}
_OF_NORMALS: Table = {
    "rsample": Normal.rsample,
    "sample": Normal.sample,
    "log_prob": Normal.log_prob,
}
_OF_STREAMS = {"torch": {"manual_seed": draws.Stream.reseed}, "numpy": RANDOM_STATE, "default_rng": GENERATOR}


@dataclass(frozen=True, repr=False)
class Reference:
    """A module or a function, by its full path."""

    path: str

    def __repr__(self) -> str:
        return self.path


@dataclass(frozen=True)
class Method:
    name: str
    library: str
    function: Callable[..., Any]


def imported(path: str) -> Any:
    """A module that is only imported does no harm, so an unknown one is refused where it is used."""
    if path.endswith("*"):
        raise BeyondSubset("`import *` is not part of the text form. Import the names that you use.")
    return _CONSTANTS.get(path, Reference(path))


def without_import(name: str) -> Reference | None:
    """What a name that the text never assigned or imported usually stands for."""
    owner = "paddle" if draft().main_library == "paddle" else "torch"
    path = {"np": "numpy", "nn": f"{owner}.nn", "F": f"{owner}.nn.functional"}.get(name, name)
    return Reference(path) if path in _MODULES or path in _FUNCTIONS else None


def for_bare_name(name: str) -> Reference | None:
    """A name that is no op of ours has no other meaning to keep, so it is Python's or PyTorch's."""
    paths = (name, f"torch.{name}", f"torch.nn.functional.{name}", f"torch.nn.{name}")
    return next((Reference(path) for path in paths if path in _FUNCTIONS), None)


def is_no_grad(value: Any) -> bool:
    return isinstance(value, Reference) and value.path in _NO_GRAD


def library_of(var: Any) -> str:
    require(isinstance(var, Variable), f"Expected a tensor. But received {var!r:.60}.")
    return draft().libraries.get(var, draft().main_library)


def within(library: str, function: Callable[..., Any], *arguments: Any) -> Any:
    outer, draft().library = draft().library, library
    result = function(*arguments)
    draft().library = outer
    return result


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Reference):
        path = f"{owner.path}.{name}"
        if path in _CONSTANTS or path in _FUNCTIONS or path in _MODULES or path in _NO_GRAD:
            return imported(path)
        raise _unknown(
            owner.path, name, [each.rpartition(".")[2] for each in _FUNCTIONS if each.rpartition(".")[0] == owner.path]
        )
    if isinstance(owner, Variable):
        library = _LIBRARIES[library_of(owner)]
        if name in library.properties:
            return within(library.name, library.properties[name], owner)
        require(name not in library.methods, f"{name} is a method. Call it, as in x.{name}().")
        if name == "grad":
            raise BeyondSubset(
                "`.grad` is not part of the text form, which ends at the loss. The graph shows each gradient."
            )
        raise _unknown(f"{library.name} tensor", name, library.properties)
    if isinstance(owner, Fields) and name in owner.fields:
        return owner[owner.fields.index(name)]
    if isinstance(owner, Layer) and name in ("weight", "bias"):
        return optional(owner.weights.get(name))
    raise _unknown(f"{owner!r:.40}", name, ())


def method(owner: Any, name: str) -> Any:
    """What owner.name(...) calls."""
    if isinstance(owner, Reference):
        return attribute(owner, name)
    table: Table = {}
    library, what = "python", f"{owner!r:.40}"
    if isinstance(owner, Variable):
        library = library_of(owner)
        if owner not in draft().libraries and name not in _LIBRARIES[library].methods:
            library = "torch"
        table, what = _LIBRARIES[library].methods, f"{library} tensor"
        if name not in table and in_place.is_method(name) and name[:-1] in table and library != "numpy":
            plain = Method(name, library, partial(table[name[:-1]], owner))
            return Method(name, library, lambda *given, **named: in_place.write(owner, call(plain, [*given], named)))
    elif isinstance(owner, Layer):
        library, table = owner.library, _OF_LAYERS
    elif isinstance(owner, draws.Stream):
        library, table = "torch" if owner.kind == "torch" else "numpy", _OF_STREAMS.get(owner.kind, {})
    elif isinstance(owner, Normal):
        library, table = "torch", _OF_NORMALS
    elif isinstance(owner, list):
        table = {"append": lambda items, item: items.append(item)}
    if name not in table:
        require(not isinstance(owner, Fields), "This is a pair of values and indices. Take its .values first.")
        raise _unknown(what, name, table)
    return Method(name, library, partial(table[name], owner))


def call(callee: Reference | Method | Layer, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if isinstance(callee, Layer):
        callee = Method("layer", callee.library, callee)
    elif isinstance(callee, Reference):
        if callee.path not in _FUNCTIONS:
            raise BeyondSubset(f"{callee.path} is not a function of the text form.")
        callee = Method(callee.path, *_FUNCTIONS[callee.path])
    signature = inspect.signature(callee.function)
    for given, meant in _LIBRARIES[callee.library].synonyms.items():
        if given in keywords and given not in signature.parameters and meant in signature.parameters:
            require(meant not in keywords, f"{callee.name} was given {meant} twice.")
            keywords[meant] = keywords.pop(given)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise BeyondSubset(f"In the text form it is {callee.name}{_plain(signature)}: {error}.") from None
    for each in arguments if callee.library == "numpy" else ():
        is_tracked = (
            isinstance(each, Variable)
            and draft().libraries.get(each) in ("torch", "paddle")
            and draft().needs_gradient(each)
        )
        require(not is_tracked, f"NumPy passes no gradient, so {callee.name} needs x.detach().numpy().")
    library = callee.library if callee.library != "python" else draft().library_among(arguments) or draft().main_library
    return within(library, partial(callee.function, *arguments, **keywords))


def _plain(signature: inspect.Signature) -> inspect.Signature:
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return inspect.Signature(parameters)


def _unknown(owner: str, name: str, known: Any) -> BeyondSubset:
    subject = f"{owner}.{name}" if " " not in owner else f"`.{name}` of {'a ' * owner.endswith('tensor')}{owner}"
    return BeyondSubset(f"{subject} is not part of the text form.{suggestion(name, known)}")


def _before_backward() -> None:
    if draft().loss is not None:
        raise BeyondSubset("zero_grad() after backward() begins another step, and a text program is one step.")
