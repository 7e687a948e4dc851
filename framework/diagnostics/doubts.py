"""Which findings about an inference export are the model's fault, and which follow from how we had to judge it.

An export has no loss and no data, is in eval mode, and may be quantised. What only those explain becomes a note.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from framework.backward.reach import Reach, ancestors, walk
from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import NO_GRADIENT, Diagnostic
from framework.diagnostics.heads import heads_of
from framework.diagnostics.rule import rules
from framework.ir import EnforceNotMet, words
from framework.measure.replay import Replay
from framework.measure.training_step import has_batch_statistics
from framework.ops.meaning import Meaning
from framework.ops.pylayer import lacks_backward
from framework.runtime.random_values import generator_for

_OTHER_RANGES = ((0.0, 1.0), (0.0, 255.0))  # what a model may expect in place of normal values
_QUANTISED = "This export is quantised for inference. To train it, go back to the model from before it was converted."
_BY_CUTS = (*NO_GRADIENT, "zero-gradient", "missing-grad-maker")
_BY_NUMBERS = ("nan-gradient", "dead-gradient", "exploding-gradient", "vanishing-gradient")


def in_better_mode(analysis: Analysis, replay: Replay) -> Replay:
    """Running statistics that fit neither the weights nor the feeds normalise nothing, and training never uses them."""
    if not any(map(has_batch_statistics, analysis.program.all_ops())):
        return replay
    if (codes := {each.code for each in _by_numbers(analysis, replay)}) and not _is_ruined(analysis, replay):
        with suppress(EnforceNotMet):
            training = replay.along(analysis.reach, batch_statistics=True)
            if {each.code for each in _by_numbers(analysis, training)} < codes:
                return training
    return replay


def _is_ruined(analysis: Analysis, replay: Replay) -> bool:
    """The file holds a NaN or a negative variance. That is its own fault, whatever the feeds and the mode."""
    inputs = replay.step.run.inputs
    stored = {value.name for value in analysis.ancestors if value.var.persistable and value.is_float} & inputs.keys()
    norms = (node for node in analysis.graph.nodes if node.info.means(Meaning.NORMALISES_BATCH))
    slots = (values for node in norms for slot, values in node.reads.items() if slot.lower() == "variance")
    variances = {value.name for values in slots for value in values if value}
    return any(inputs[name].isnan().any() or (name in variances and (inputs[name] < 0).any()) for name in stored)


def with_doubts(analysis: Analysis, found: list[Diagnostic]) -> list[Diagnostic]:
    """Doubtful findings become notes that say why: one for each code and doubt."""
    doubts = _Doubts(analysis)
    if doubts.guessed:
        names = words.listing([value.name for value in analysis.learners if value in doubts.guessed])
        _leave_open(analysis, f"the file lacks the backward of a PyLayer, so the gradient of {names} is a guess")
    groups: dict[Hashable, list[Diagnostic]] = {}
    for number, finding in enumerate(found):
        doubt = doubts.about(finding)
        groups.setdefault((finding.code, doubt) if doubt else number, []).append(finding)
        if doubt == _QUANTISED:
            _leave_open(analysis, "no gradient passes the quantisation ops")
        elif doubt and finding.code in _BY_NUMBERS:
            _leave_open(analysis, "our stand-ins cannot decide what its note reports", [finding.code])
    return [_note(group, key[1]) if isinstance(key, tuple) else group[0] for key, group in groups.items()]


def _leave_open(analysis: Analysis, reason: str, codes: Iterable[str] = _BY_NUMBERS) -> None:
    """A check that we cannot trust is listed as not made, so that a note never passes for an all-clear."""
    listed = {each.check for each in analysis.skipped}
    for code in (code for code in codes if code not in listed):
        analysis.skip(code, reason)


def _note(group: list[Diagnostic], doubt: str) -> Diagnostic:
    first = group[0]
    names = [*dict.fromkeys(name for each in group for name in each.parameters)]
    more = names[len(first.parameters) :]
    detail = first.detail + (f"; it is the same for {words.listing(more)}" if more else "")
    code = "non-differentiable" if doubt == _QUANTISED and first.code in NO_GRADIENT else first.code
    return replace(first, code=code, severity="note", detail=detail, help=doubt, parameters=names, fix=None)


def _by_numbers(analysis: Analysis, replay: Replay) -> list[Diagnostic]:
    trial = analysis.with_flags([], [])
    trial.numbers, trial.rerun, trial.is_trial = replay.measurements, replay, True
    return [] if trial.reach.missing else [each for code in _BY_NUMBERS for each in rules()[code][1](trial)]


class _Doubts:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    def about(self, finding: Diagnostic) -> str:
        """Why it may be no fault of the model, or nothing."""
        if finding.severity != "note" and finding.code in _BY_NUMBERS:
            return self._about_numbers(finding)
        if finding.severity == "note" or finding.code not in _BY_CUTS or not self.analysis.is_export:
            return ""
        return _QUANTISED if self._is_quantisation(finding) else self._about_structure(finding)

    @cached_property
    def guessed(self) -> set[Value]:
        """The parameters whose gradient comes through a PyLayer without its backward."""
        analysis = self.analysis
        nodes = (node for node in analysis.graph.nodes if node.op.blocks and lacks_backward(node.op))
        inputs = [value for node in nodes for value in node.grad_inputs if value in analysis.reach.active]
        return (
            Reach(analysis.graph, inputs, analysis.stopped).reached.intersection(analysis.learners) if inputs else set()
        )

    def _nodes(self, finding: Diagnostic) -> list[Node]:
        place = finding.op and (finding.op.block, finding.op.index)
        return [node for node in self.analysis.graph.nodes if (node.op.block.idx, node.op.index) == place]

    def _is_quantisation(self, finding: Diagnostic) -> bool:
        nodes = [node for node in self._nodes(finding) if node.info.means(Meaning.QUANTISES)]
        if finding.code == "missing-grad-maker":
            return bool(nodes) and not self.analysis.program.without_grad_maker
        return any(group.cut.quantises and group.names == finding.parameters for group in self.analysis.cut_off)

    def _about_structure(self, finding: Diagnostic) -> str:
        analysis, graph = self.analysis, self.analysis.graph
        if finding.code == "missing-grad-maker":
            is_harmless = finding.fix and not (finding.fix.loses or finding.fix.weakens)
            is_ours = is_harmless and not analysis.program.without_grad_maker
            return "Only our stand-in loss asks for this gradient, and no parameter needs it." if is_ours else ""
        if analysis.loss is None or analysis.loss.heads or not finding.parameters:
            return ""
        heads = heads_of(graph, [*map(graph.value, analysis.program.fetches)])
        others = [head for head in heads if analysis.loss.value not in ancestors([head])]
        learning = {value.name for value in Reach(graph, others, analysis.stopped).reached}
        return "They learn from another output of this export." if learning.issuperset(finding.parameters) else ""

    def _about_numbers(self, finding: Diagnostic) -> str:
        analysis, replay = self.analysis, self.analysis.rerun
        names = {*finding.parameters}
        is_forward = finding.code == "nan-gradient" and any(
            not each.backward for each in (analysis.numbers.non_finite if analysis.numbers else ())
        )
        if names and not is_forward and names <= {value.name for value in self.guessed}:
            return "The file lacks the backward of a PyLayer on the way, so this gradient is our guess."
        if not analysis.is_export or not isinstance(replay, Replay):
            return ""
        if finding.code == "dead-gradient" and any(map(self._saturates_at_the_end, self._nodes(finding))):
            return "A loss that takes the scores before this op has a gradient there; only our stand-in has none."
        made_up = [*map(analysis.graph.value, replay.made_up)]
        if not made_up or (finding.code == "nan-gradient" and _is_ruined(analysis, replay)):
            return ""
        ask = (
            "Give the weights and real inputs" if any(each.var.persistable for each in made_up) else "Give real inputs"
        )
        if self._only_scale_is_guessed(made_up) and all(
            any(each.code == finding.code and (not names or names & {*each.parameters}) for each in found)
            for found in self._on_other_feeds
        ):
            return ""
        return f"This may follow only from our random values. {ask} to find out."

    def _saturates_at_the_end(self, node: Node) -> bool:
        if not node.info.means(Meaning.SQUASHES, Meaning.SOFTMAX):
            return False
        if node.info.means(Meaning.SOFTMAX) and (self.analysis.shape_of(node.outputs[0]) or ())[-1:] == (1,):
            return False
        after = walk(node.outputs, lambda value: (each for reader in value.consumers for each in reader.outputs))
        readers = (reader for value in after for reader in value.consumers)
        return not any(each.var.is_parameter for reader in readers for each in reader.grad_inputs)

    def _only_scale_is_guessed(self, made_up: list[Value]) -> bool:
        """Tokens, thresholds and quantisation scales answer to what the data means, which no random draw has."""
        if any(value.var.persistable or not value.is_float for value in made_up):
            return False

        def results(value: Value) -> Iterator[Value]:
            return (each for node in value.consumers if value in node.data for each in node.outputs)

        nodes = {value.producer for value in walk(made_up, results) & self.analysis.ancestors if value.producer}
        return not any(
            node.info.means(Meaning.QUANTISES, Meaning.DECODES, Meaning.CHOOSES, Meaning.COMPARES) for node in nodes
        )

    @cached_property
    def _on_other_feeds(self) -> list[list[Diagnostic]]:
        """The findings of each further run; none for one that fails."""
        analysis, replay = self.analysis, self.analysis.rerun
        assert isinstance(replay, Replay)
        shapes = {name: tuple(replay.step.run.inputs[name].shape) for name in replay.made_up}
        found = []
        for low, high in _OTHER_RANGES:
            feed = {name: generator_for(name).uniform(low, high, shape) for name, shape in shapes.items()}
            try:
                found.append(_by_numbers(analysis, replay.along(analysis.reach, feed, batch_statistics=True)))
            except EnforceNotMet:
                found.append([])
        return found
