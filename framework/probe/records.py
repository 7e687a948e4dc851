"""What the probe reports, as plain data. docs/watch.md describes the file that holds it.

Records refer to one another by number. A `site` is a `Site`'s, and is None where no line is known.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# In place of a gradient's norm.
ABSENT, FROZEN = -1.0, -2.0
BY_HAND = -1  # in place of an optimizer's number
CRASH = "a crash"  # in place of an exception's type


@dataclass
class Line:
    file: str
    line: int
    code: str
    function: str


@dataclass
class Site:
    lines: list[Line]  # the user's own, innermost first
    library: Line | None  # the innermost line of an installed package below them
    via: str  # the function that the user's line called, as "peft.from_pretrained"


@dataclass
class Weight:
    name: str
    shape: list[int]
    dtype: str
    size: int  # the elements on this rank
    model: int | None  # weights of one outermost module share a number
    trainable: bool = False  # at the last look
    made_at: int | None = None
    made_in_forward: bool = False
    frozen_at: int | None = None
    replaced: bool = False  # it was gone while the training went on
    replicated: bool = False  # its model is wrapped for data-parallel training
    sharded: bool = False
    settled: bool = False  # it was loaded from somewhere, or its model is in eval mode
    statistics_move: bool = False  # its layer updates running statistics
    hidden_in: str = ""  # the module that calls its layer without having registered it


@dataclass
class Updater:
    """An optimizer. `peak` is the highest rate that its schedule is declared to reach."""

    type: str
    site: int | None
    weights: list[int] = field(default_factory=list)
    peak: float | None = None
    epsilon: float | None = None
    scheduler: str = ""
    scheduler_site: int | None = None
    scheduler_steps: int = 0


@dataclass
class SeenValue:
    shape: list[int]
    dtype: str
    name: str = ""  # the user's name for an input
    weight: int | None = None
    live: bool = False  # it required a gradient
    stop: str = ""  # the statement that took it out of the graph
    site: int | None = None  # of that statement, or where an input was made
    stats: list[float] | None = None  # norm, low, high
    gradient: list[float] | None = None
    dead: float | None = None  # for a rectifier, the share of its units that are zero on the whole batch
    attribute: bool = False  # a module holds it, as neither a parameter nor a buffer


@dataclass
class SeenOp:
    name: str
    inputs: list[int]
    outputs: list[int]
    site: int | None
    module: str = ""
    state: str = ""  # "flat" if its derivative is zero, "discrete" if it has none, "opaque" if it is a whole region
    barred: list[int] = field(default_factory=list)  # further inputs, which get no gradient
    args: dict[str, int] = field(default_factory=dict)  # ignore_index and dim
    earlier: int | None = None  # the site of a backward call that has been through it, or -1 if that is unknown
    freed: bool = False
    call: int | None = None  # of its module, among the graph's calls


@dataclass
class SeenCall:
    module: str
    caller: int | None  # an earlier one of the graph's calls


@dataclass
class SeenGraph:
    """What one backward call's loss was computed from, and what else was computed from the weights."""

    step: int
    site: int | None
    values: list[SeenValue]
    ops: list[SeenOp]
    loss: int
    bypasses: list[int] = field(default_factory=list)  # where a replicated model was called without its wrapper
    unfollowed: list[int] = field(default_factory=list)  # where a Python number of unknown origin joined the loss
    calls: list[SeenCall] = field(default_factory=list)


@dataclass
class KeptOps:
    """Paddle's ops with their arguments. A tensor is {"value": its number in the graph} or {"array": its key}."""

    graph: SeenGraph
    arguments: list[dict[str, Any] | None]  # of each op by name, if they could be told
    data: dict[int, str]  # the key of a value's array


@dataclass
class KeptLayer:
    """A PyLayer's forward, then its backward. `arguments` are values of the outer graph, and the rest of its own."""

    ops: KeptOps
    forward_ops: int
    arguments: list[int]
    inputs: list[int]
    results: list[int]
    upstream: list[int]
    gradients: list[int | None]


@dataclass
class LaterWrite:
    """Into a value that an op has read or made."""

    op: int
    value: int
    by: int | None
    site: int | None


@dataclass
class KeptStep:
    """A Paddle step on its way to becoming a Program, beside its arrays. No file that users keep holds one."""

    ops: KeptOps
    layers: dict[int, KeptLayer]  # by op
    weights: dict[int, str]  # of the models that the step is about, with the keys of their arrays
    optimized: list[int] | None  # the weights of the optimizers that the call serves
    writes: list[LaterWrite]


@dataclass
class Event:
    """`kind` is forward, backward, grad, step, skip or unscale (by a scaler), clear, read (of a gradient) or write
    (to weights).

    `before` and `after` are gradient norms by weight, for those that have one. For a step, `before` is what it used.
    """

    kind: str
    step: int
    site: int | None
    optimizer: int | None = None
    before: dict[int, float] = field(default_factory=dict)
    after: dict[int, float] = field(default_factory=dict)
    weights: list[int] = field(default_factory=list)
    serves_others: bool = False  # a backward call that also gave a gradient to something that is no weight
    scale: float = 1.0  # what a scaler multiplied its loss by


@dataclass
class Update:
    """One optimizer's step, or for BY_HAND what happened to the other weights between two backward calls."""

    step: int
    optimizer: int
    layout: int  # the list of weights that its arrays follow
    site: int | None
    loss: float | None
    rate: float | None
    size: float = 0.0  # of the whole update, against the weights
    climb: float | None = None  # in a look, for an update by hand: the cosine between it and the gradient


@dataclass
class Snapshot:
    """A checksum of every bit of each weight."""

    step: int
    digests: dict[int, int]


@dataclass
class FirstNan:
    """`where` is loss, gradient or weights. `cause` is data, weights, empty, single, half, masked, domain,
    derivative, update or unknown."""

    step: int
    where: str
    cause: str
    op: str = ""
    site: int | None = None
    evidence: str = ""
    weights: list[int] = field(default_factory=list)
    optimizer: int | None = None


@dataclass
class Failure:
    """An exception. `phase` is backward, step, optimizer (building one), replicas (their wrapper) or script."""

    step: int
    phase: str
    type: str
    message: str
    site: int | None
    graph: int | None = None
    previous: int | None = None  # the site of the backward call before
    op: str = ""  # the forward op whose gradient was being computed
    op_site: int | None = None
    writer: str = ""  # what overwrote a tensor that this op had saved
    writer_site: int | None = None

    @property
    def headline(self) -> str:
        return self.message.strip().partition("\n")[0][:400]

    @staticmethod
    def message_of(error: BaseException) -> str:
        """Paddle may put its C++ stack first."""
        return str(error).rpartition("Error Message Summary:\n----------------------\n")[2][:2000]


@dataclass
class LastWords:
    """Sent before a backward call that may kill the process, and again, empty, once it has not."""

    failure: Failure | None = None
    graph: SeenGraph | None = None


@dataclass
class EvalSpell:
    """Updates that were computed in eval mode, after the `eval()` call at `site`."""

    site: int | None
    layers: list[str]  # the types of those that depend on the mode
    step: int
    steps: int = 0
    evaluated: bool = False  # that call was for an evaluation


@dataclass
class EmptyRead:
    """The user's own line read `.grad`."""

    site: int
    step: int
    of_leaf: bool
    times: int = 0
    ever_there: bool = False


@dataclass
class Untrained:
    """Weights that were made after the last step, were never loaded, and were run."""

    names: list[str]
    made_at: int | None
    run_at: int | None


@dataclass
class Header:
    """Sent again whenever it changes. `ending` is empty while the run goes on.

    It becomes finished, stopped (by --steps or --fail-fast), interrupted, failed or killed.
    """

    command: list[str] = field(default_factory=list)
    rank: int = 0
    ranks: int = 1
    steps: int = 0
    backward_calls: int = 0
    backward_site: int | None = None
    scaler_skips: int = 0
    forward_passes: int = 0  # in train mode and with gradients, of those that were traced
    ending: str = ""
    exit: str = ""  # how a script that did not finish ended, in words
    unchecked: dict[str, str] = field(default_factory=dict)  # reasons, by check
    notes: list[str] = field(default_factory=list)
    dialect: str = "torch"
    folder: str = ""  # the working directory at the start


def as_json(record: Any) -> dict[str, Any]:
    """Without the fields that are at their defaults."""
    defaults = vars(type(record))
    return {key: value for key, value in vars(record).items() if key not in defaults or value is not defaults[key]}
