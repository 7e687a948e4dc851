"""What can be drawn of a program: a card for each op and feed. No flag changes any of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from framework.backward.control import FlowNode
from framework.backward.graph import Graph
from framework.backward.values import Body, Node, Value
from framework.ir import GradState, Operator, Variable
from framework.ops.describe import describe

SMALL = 40  # up to this many ops and inputs, every parameter has a card of its own and every group starts open
SMALLEST_GROUP = 3  # ops
LONGEST_LEAF = 6  # ops that one of torch's own layers, such as a dropout, may be captured as
MOST_ROWS = 4
MOST_FEEDS = 5  # at the top; the others are drawn beside their readers
CONSTANTS = frozenset({"fill_constant", "assign_value", "pd_op.full", "pd_op.full_int_array", "pd_op.assign_value_"})


@dataclass(eq=False, slots=True, repr=False)
class Card:
    """An op with its outputs, or, with no `op`, one variable that comes from outside."""

    op: Operator | None
    outputs: list[Value]
    inputs: Sequence[Value] = ()
    nodes: Sequence[Node] = ()
    state: GradState = GradState.HAS_GRAD_MAKER
    stored: bool = False  # one of a training program's own grad or optimizer ops
    shown: Sequence[Value] = ()  # the outputs that have a row
    parameters: tuple[Value, ...] = ()  # those that have no card of their own, as rows
    constants: tuple[Operator, ...] = ()  # the constant ops folded into it
    weight: str = ""  # the name of the first parameter that it is or reads
    parent: Group | None = None
    start: int = 0  # its place among all cards

    @property
    def id(self) -> str:
        return f"c{self.start}"


@dataclass(eq=False, slots=True, repr=False)
class Group:
    """Cards that follow one another, so closing a group never makes a cycle."""

    title: str
    children: list[Card | Group]
    owner: Operator | None = None  # the op whose sub-block this is
    stored: bool = False
    parent: Group | None = None
    id: str = ""
    start: int = 0
    end: int = 0
    ops: int = 0
    name: str = ""  # of the module or block, without the number of its call; a mere run of ops has none
    call: int = 0  # counted from 1, if it is called more than once
    folds: bool = False  # it stands for a run of like siblings


Item = Card | Group


def is_named(item: Item) -> bool:
    return isinstance(item, Group) and bool(item.name)


def has_weights(item: Item) -> bool:
    """Whether it is a module that has some."""
    return is_named(item) and any(card.weight for card in cards_in(item))


def cards_in(item: Item) -> Iterator[Card]:
    pending = [item]
    while pending:
        item = pending.pop()
        if isinstance(item, Card):
            yield item
        else:
            pending += reversed(item.children)


def enclosing(item: Item) -> list[Group]:
    """The groups around an item, outermost first."""
    groups = []
    while item.parent is not None:
        item = item.parent
        groups.append(item)
    return groups[::-1]


class Cards:
    """`items` are the cards in running order, with a group for each sub-block. `kept` is what the loss is made of."""

    def __init__(self, graph: Graph, loss: Value | None, kept: Set[Value]) -> None:
        self.graph, self.loss, self._kept = graph, loss, kept
        self.of_op: dict[Operator, Card] = {}
        self.of_value: dict[Value, Card] = {}
        self._outer: dict[Value, Value] = {}  # a sub-block's view of a value -> the value outside
        self._carried: dict[Value, Value] = {}  # a loop's state -> what its body leaves for the next pass
        self._stored: dict[str, list[Item]] = {"backward": [], "optimize": []}
        self._seen_blocks = {0}
        self.held: set[Value] = set()  # weights and other state that have no card, and so no edges
        items = self._body(graph.top)
        forward = [card for card in self.of_op.values() if not card.stored]
        self.readers: dict[Value, list[Card]] = {}
        for card in forward:
            for value in map(self.origin, card.inputs) if self._outer else card.inputs:
                if (readers := self.readers.get(value)) is None:
                    self.readers[value] = [card]
                elif readers[-1] is not card:
                    readers.append(card)
        leaves = [value for value in self.readers if value not in self.of_value]
        # A run's graph shares its page with the timeline, and has less room.
        self.small = max(len(leaves), len(forward)) <= SMALL and graph.program.run is None
        feeds = [value for value in leaves if not (value.var.is_parameter or value.var.persistable)]
        self._statistics = {*filter(_is_statistic, feeds)} if not self.small else set()
        feeds = [value for value in feeds if value not in self._statistics]
        if len(feeds) > MOST_FEEDS:
            feeds = [*dict.fromkeys([feeds[0], *filter(self._is_shared, feeds)])][:MOST_FEEDS]
        self.feeds: list[Item] = [self._leaf(value) for value in feeds]
        self.items = self._with_leaves(items)
        self.unread: list[Item] = [
            self._leaf(v) for v in graph.leaves.values() if v not in self.of_value and (v.var.is_parameter or v is loss)
        ]
        titles = {"backward": "the program's own grad ops", "optimize": "the program's own optimizer"}
        self.stored = [Group(titles[role], ops, stored=True) for role, ops in self._stored.items() if ops]

    def origin(self, value: Value) -> Value:
        while value in self._outer:
            value = self._outer[value]
        return value

    def writers(self, value: Value) -> list[Value]:
        """Where a value that an op reads comes from: in a loop, also from the pass before."""
        return [self.origin(value), self._carried[value]] if value in self._carried else [self.origin(value)]

    @cached_property
    def of_name(self) -> dict[str, tuple[Card, Value]]:
        """For each variable, the card that first writes it, or else first reads it."""
        found: dict[str, tuple[Card, Value]] = {}
        for value, card in self.of_value.items():
            if value.producer is None or value.name not in found:
                found[value.name] = card, value
        for card in self.of_op.values():
            for value in card.inputs:
                found.setdefault(value.name, (card, value))
        return found

    def card_of(self, op: Operator) -> Card | None:
        """Ops that only name a value, such as feed and fetch, are found at that value."""
        if op in self.of_op:
            return self.of_op[op]
        names = (*op.output_names, *op.input_names)
        return next((self.of_name[name][0] for name in names if name in self.of_name), None)

    def _body(self, body: Body) -> list[Item]:
        self._seen_blocks.add(body.block.idx)
        items: list[Item] = []
        for step in body.nodes:
            if isinstance(step, FlowNode):
                card, blocks = self._flow(step)
            elif step.implied:
                card = self.of_op[step.op]
                card.nodes = [*card.nodes, step]
                self.of_value.update(dict.fromkeys(step.outputs, card))
                continue
            else:
                card = Card(step.op, step.outputs, step.inputs, [step], step.info.gradient)
                blocks = self._plain_blocks(step.op, body.current) if step.op.blocks else []
            self._register(card)
            if step.op.role != "forward" and not step.op.block.idx and self._kept.isdisjoint(card.outputs):
                self._stored[step.op.role] += [*blocks, card]
                for item in (*blocks, card):
                    for each in cards_in(item):
                        each.stored, each.shown = True, each.outputs[:MOST_ROWS]
            else:
                items += blocks
                items.append(card)
        return items

    def _register(self, card: Card) -> Card:
        if card.op:
            self.of_op[card.op] = card
        for value in card.outputs:
            self.of_value[value] = card
        return card

    def _flow(self, step: FlowNode) -> tuple[Card, list[Item]]:
        blocks: list[Item] = []
        for number, body in enumerate(step.bodies):
            for state, value in body.entry.items():
                self._outer[value] = step.initial[state]
                if step.flow.loop and state in body.results:
                    self._carried[value] = body.results[state]
            what = "loop body" if step.flow.loop else "if false" if number or _is_else(step) else "if true"
            if children := self._body(body):
                blocks.append(Group(f"block {body.block.idx}: {what}", children, step.op))
        merges = [value.producer for value in step.final.values() if value.producer]
        inputs = [*dict.fromkeys(value for merge in merges for value in merge.data)]
        return Card(step.op, [*step.final.values()], inputs, merges), blocks

    def _plain_blocks(self, owner: Operator, outside: dict[str, Value]) -> list[Item]:
        """Sub-blocks that the backward pass does not look into, such as a `recurrent` op's."""
        groups: list[Item] = []
        for index in owner.blocks:
            if index in self._seen_blocks:
                continue
            self._seen_blocks.add(index)
            block, children, inside = self.graph.program.blocks[index], list[Item](), dict[str, Value]()
            for op in block.ops:
                reads = [value for name in op.input_names if (value := inside.get(name) or outside.get(name))]
                writes = {name: Value(block.find_var(name) or Variable(block, name)) for name in op.output_names}
                children += self._plain_blocks(op, outside | inside) if op.blocks else []
                children.append(self._register(Card(op, [*writes.values()], reads, state=describe(op).gradient)))
                inside |= writes
            if children:
                groups.append(Group(f"block {index}: inside {owner.type}", children, owner))
        return groups

    def _with_leaves(self, items: list[Item]) -> list[Item]:
        """Fold constants and parameters into their readers, and give the other leaves a card before their first."""
        result: list[Item] = []
        for item in items:
            if isinstance(item, Group):
                item.children = self._with_leaves(item.children)
                result += [item] if item.children else []
            elif not self._folded(item):
                for read in item.inputs:
                    value = self.origin(read) if self._outer else read
                    if value.var.is_parameter and not item.weight:
                        item.weight = value.name
                    if value in self.of_value and value not in self.held:
                        continue
                    if self.small or not (value.var.persistable or value in self._statistics):
                        leaf = self._leaf(value)
                        (self.feeds if value.var.persistable and self._is_shared(value) else result).append(leaf)
                    else:
                        self.of_value.setdefault(value, item)
                        self.held.add(value)
                        if value.var.is_parameter and value not in item.parameters:
                            item.parameters += tuple({value for node in item.nodes if read in node.grad_inputs})
                item.shown = item.outputs if len(item.outputs) == 1 else self._shown(item)
                result.append(item)
        return result

    def _shown(self, card: Card) -> list[Value]:
        used = [v for v in card.outputs if (v in self.readers or v is self.loss) and v.var.kind != "other"]
        return used[:MOST_ROWS] or ([v for node in card.nodes for v in node.grad_outputs] or card.outputs)[:1]

    def _is_shared(self, value: Value) -> bool:
        """What several modules read belongs inside none of them."""
        places = {(card.op.scope, card.op.call) for card in self.readers.get(value, ()) if card.op}
        return len(places) > 1

    def _folded(self, card: Card) -> bool:
        op = card.op
        if op is None or op.type not in CONSTANTS or card.inputs or len(card.outputs) != 1:
            return False
        readers = self.readers.get(card.outputs[0], [])
        noise = not self.small or self.graph.program.dialect.attrs_are_ops
        if not noise or len(readers) != 1 or card.state is GradState.MISSING or card.outputs[0] is self.loss:
            return False
        readers[0].constants += (op,)
        self.of_op[op] = self.of_value[card.outputs[0]] = readers[0]
        return True

    def _leaf(self, value: Value) -> Card:
        return self._register(Card(None, [value], shown=[value], weight=value.name * value.var.is_parameter))


def _is_statistic(value: Value) -> bool:
    """A watched run does not tell a batch norm's running statistics from its inputs."""
    return len(value.var.shape or ()) == 1 and {node.info.kind for node in value.consumers} == {"batch_norm"}


def _is_else(step: FlowNode) -> bool:
    """Before Paddle 3, the branch for false is a conditional of its own, on the negation of the other's condition."""
    negation = step.initial[step.flow.condition].producer
    if len(step.bodies) > 1 or negation is None or negation.op.type != "logical_not":
        return False
    earlier = step.op.block.ops[: step.op.index]
    conditions = (op.inputs.get("Cond", ()) for op in earlier if op.type == step.op.type)
    return any(name in negation.op.input_names for names in conditions for name in names)
