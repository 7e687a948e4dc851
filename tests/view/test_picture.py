"""What the canvas is told, and that it agrees with the backward pass."""

from xml.etree import ElementTree

import pytest

import framework
from framework.backward.graph import Graph
from framework.diagnostics.engine import diagnose_graph
from framework.resources import samples_folder
from framework.view import viewer as viewer_module
from framework.view.conversation import Conversation
from framework.view.viewer import Viewer
from tests.view.programs import DATA, FILES, Chain, layers, sample, structure, toggled


def boxes(picture, side="forward"):
    """Each box's classes and texts."""
    root = ElementTree.fromstring(picture["svg"][side])
    return [(box.get("class").split(), [t.text for t in box.iter("text")]) for box in root if box.get("data-id")]


def box(picture, text, side="forward"):
    return next(each for each in boxes(picture, side) if text in each[1])


def ask(conversation, on_toggle=None, **request):
    conversation.answer({"ticket": str(request), **request}, on_toggle)
    return conversation.message()


@pytest.mark.parametrize("file", FILES, ids=lambda file: "/".join(file.parts[-3:]))
def test_the_grad_side_has_the_planned_grad_ops(file):
    viewer = Viewer(structure(framework.load(file)))
    plan = viewer.diagnosis.analysis.plan
    planned = {op.forward for op in (*plan.ops, *(op for block in plan.blocks for op in block.ops)) if op.forward}
    assert {card.op for card in viewer.outline.all if viewer.flows.has_grad_op(card)} == planned
    sums = [op for op in plan.ops if op.type == "sum" and not op.forward]
    if not plan.blocks:
        assert sorted(len(op.inputs["X"]) for op in sums) == sorted(
            count for value in plan.gradients if (count := viewer.flows.partials(value)) > 1
        )


def test_a_missing_grad_maker_is_marked_in_words():
    classes, texts = box(Viewer(sample("range.sg")).picture(), "range")
    assert {"missing", "error"} <= {*classes}
    assert "missing-grad-maker" in texts


def test_only_a_missing_grad_maker_that_raises_is_red():
    diagnosis = sample("range.sg")
    assert "unmet" not in box(Viewer(diagnosis).picture(), "range")[0]
    assert {"missing", "unmet"} <= {*box(Viewer(toggled(diagnosis, "positions")).picture(), "range")[0]}
    assert "missing" not in box(Viewer(sample("wrong_shape.sg")).picture(), "squared_l2_distance_grad")[0]


def test_a_toggle_restyles_without_a_new_layout(monkeypatch):
    viewer = Viewer(diagnosis := sample("accumulation.sg"))
    before = viewer.picture()
    assert "sum of 2" in box(before, "w@GRAD", "grad")[1]
    monkeypatch.setattr(viewer_module, "lay_out", None)
    assert viewer.show(toggled(diagnosis, "penalty"))
    after = viewer.picture()
    assert after["rects"] == before["rects"]
    assert "sum of 2" not in box(after, "w@GRAD", "grad")[1]
    assert "absent" in box(after, "square", "grad")[0]


def test_a_big_program_opens_on_its_first_finding_or_the_overview():
    diagnosis = structure(layers(48))
    assert Conversation(diagnosis).viewer.opened == []
    message = Conversation(toggled(diagnosis, "tanh_27")).message()
    assert message["picture"]["details"][message["goal"]["id"]]["outputs"][0]["name"] == "tanh_27"


def test_a_focus_lights_the_path_and_flies_only_when_asked():
    conversation = Conversation(diagnosis := sample("blocked.sg"))
    conversation.follow(diagnosis, focus=0, focus_nonce=1)
    first = conversation.message()
    assert "lit" in box(first["picture"], "hidden")[0]
    source = first["picture"]["details"][first["goal"]["id"]]["source"]
    assert source["lines"][source["line"] - source["first"]].strip() == diagnosis.report.diagnostics[0].source.code
    conversation.follow(diagnosis, focus=0, focus_nonce=1)
    assert conversation.message()["goal"] == first["goal"]
    conversation.follow(diagnosis, focus=0, focus_nonce=2)
    assert conversation.message()["goal"] != first["goal"]


def test_hidden_gradients_are_not_sent():
    viewer = Viewer(diagnose_graph(Graph(framework.load(samples_folder() / "accumulation.sg"))))
    assert "= 8" in box(viewer.picture(), "w@GRAD", "grad")[1]
    viewer.hidden_gradients = True
    assert "= ?" in box(viewer.picture(), "w@GRAD", "grad")[1]
    assert viewer.variable("w")["gradient"] == "?"


def test_a_training_programs_own_ops_are_on_the_grad_side():
    viewer = Viewer(structure(framework.load(DATA / "formats" / "paddle2_adam")))
    viewer.open_while_room(viewer.by_level())
    picture = viewer.picture()
    assert "stored" in box(picture, "adam", "grad")[0]
    assert not any("stored" in classes for classes, _ in boxes(picture))
    kinds = {(picture["details"][a]["title"], picture["details"][b[0]]["title"]) for a, b in picture["twins"].items()}
    assert {("matmul_v2", "matmul_v2_grad"), ("matmul_v2_grad", "matmul_v2")} <= kinds


def test_a_request_that_comes_twice_toggles_once():
    conversation, names = Conversation(sample("range.sg")), []
    for _ in range(2):
        ask(conversation, names.append, action="toggle", variable="positions")
    assert names == ["positions"]


@pytest.mark.parametrize(
    "request_",
    [{"action": "toggle", "variable": "gone"}, {"action": "open", "id": "g99"}, {"action": "export", "format": "png"}],
)
def test_a_request_about_nothing_changes_nothing(request_):
    conversation = Conversation(sample("range.sg"))
    before = conversation.message()["picture"]
    assert ask(conversation, **request_)["picture"] == before


def test_a_variable_that_no_op_touches_can_be_visited():
    chain = Chain()
    chain.block.create_var("spare", "float32")
    message = ask(Conversation(structure(chain.finish())), action="visit", variable="spare")
    assert message["picture"]["variable"]["name"] == "spare"
