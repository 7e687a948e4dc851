"""Cards and groups."""

import pytest

import framework
from framework.view.cards import Group, enclosing
from framework.view.outline import LONGEST_LEVEL
from framework.view.viewer import MOST_BOXES, Viewer
from tests.view.programs import DATA, FILES, Chain, layers, sample, structure


def titles(group):
    return [child.title for child in group.children if isinstance(child, Group)]


def around(viewer, name):
    return [group.title for group in enclosing(viewer.outline.cards.of_name[name][0])][1:]


@pytest.mark.parametrize("file", FILES, ids=lambda file: "/".join(file.parts[-3:]))
def test_every_op_and_variable_has_a_place(file):
    program = framework.load(file)
    viewer = Viewer(structure(program))
    drawn = set(viewer.outline.all)
    assert all(viewer.outline.cards.card_of(node.op) in drawn for node in viewer.diagnosis.analysis.graph.nodes)
    indexed = {name for name, _ in viewer.index()["variables"]}
    assert indexed == {var.name for var in program.list_vars() if var.kind != "other"}
    assert all(viewer.variable(name)["name"] == name for name in indexed)


def test_repeated_layers_are_found_without_scopes():
    viewer = Viewer(structure(layers(240)))
    assert titles(viewer.outline.root) == ["blocks 1–240"]
    assert around(viewer, "tanh_99") == around(viewer, "out_99") == ["blocks 1–240", "blocks 81–100", "block 100"]


def test_copies_of_any_sequence_of_ops_are_layers():
    chain = Chain()
    for layer in range(20):
        chain.add("matmul", weight=f"w{layer}")
        for kind in ("tanh", "square", "relu"):
            chain.add(kind, f"{kind}_{layer}")
    assert around(Viewer(structure(chain.finish())), "square_7") == ["layers 1–20", "layer 8"]


def test_a_module_that_is_nearly_everything_starts_open_beside_the_others():
    program = layers(10, scope="encoder/{layer}")
    for op in program.global_block().ops[-6:]:
        op.scope = "head"
    viewer = Viewer(structure(program))
    assert titles(viewer.outline.root) == ["encoder", "head"]
    assert [group.title for group in viewer.opened] == ["encoder"]
    assert around(viewer, "out_7") == ["encoder", "encoder.7"]


def test_scopes_name_the_groups():
    viewer = Viewer(structure(layers(10, scope="model/blocks/{layer}")))
    assert around(viewer, "out_7") == ["blocks.0 … blocks.9", "blocks.7"]


@pytest.mark.parametrize(
    "weight, title",
    [("encoder.{layer}.fc{part}.weight", "encoder.7"), ("enc_layer_{layer}_fc{part}.w_0", "enc_layer_7")],
)
def test_parameter_names_name_the_groups(weight, title):
    assert around(Viewer(structure(layers(10, weight))), "out_7")[1:] == [title]


def test_no_level_of_a_long_chain_is_long():
    chain = Chain()
    for _ in range(5000):
        chain.add("tanh")
    viewer = Viewer(structure(chain.finish()))
    assert max(len(group.children) for group in viewer.outline.groups.values()) <= LONGEST_LEVEL
    assert viewer.outline.root.ops == 5001


def test_opening_everything_never_lays_out_more_than_fits():
    viewer = Viewer(structure(layers(240)))
    for group in viewer.by_level():
        viewer.reveal(group)
    scene = viewer.placed()[0].scene
    assert len(scene.boxes) <= MOST_BOXES
    assert group in scene.frames


def test_paddle3_constants_are_folded_into_their_reader():
    viewer = Viewer(sample("paddle3_resnet_blocks"))
    constants = [op for op in viewer.report.program.all_ops() if op.type == "pd_op.full_int_array"]
    assert constants
    assert all(op in viewer.outline.cards.of_op[op].constants for op in constants)


@pytest.mark.parametrize("version", ["paddle2", "paddle3"])
def test_a_loop_is_a_nested_block_with_an_edge_back(version):
    (file,) = (DATA / "programs" / version / "flow_while").glob("program.*")
    scene = Viewer(structure(framework.load(file))).placed()[0].scene
    assert "block 1: loop body" in [frame.title for frame in scene.frames]
    assert any(edge.loops_back for edge in scene.edges)


@pytest.mark.parametrize("version", ["paddle2", "paddle3"])
def test_the_branches_of_a_conditional_are_told_apart(version):
    (file,) = (DATA / "programs" / version / "flow_cond").glob("program.*")
    assert titles(Viewer(structure(framework.load(file))).outline.root) == ["block 1: if true", "block 2: if false"]


def test_a_block_that_the_backward_pass_does_not_know_is_drawn():
    chain = Chain()
    chain.add("custom_loop")
    inner = chain.program.create_block()
    chain.block.ops[0].blocks = (inner.idx,)
    op = inner.append_op("tanh", {"X": "x"}, {"Out": inner.create_var("inner", "float32")})
    viewer = Viewer(structure(chain.finish()))
    assert viewer.outline.cards.of_op[op].parent.title == "block 1: inside custom_loop"


@pytest.mark.parametrize("kind", ["create_parameter", "create_var"])
def test_one_op_with_thousands_of_inputs_is_not_a_small_program(kind):
    chain = Chain()
    inputs = [getattr(chain.block, kind)(f"w{number}", "float32", (2, 2)) for number in range(2000)]
    chain.last = chain.block.create_var("total", "float32", (2, 2))
    chain.block.append_op("sum", {"X": inputs}, {"Out": chain.last})
    viewer = Viewer(structure(chain.finish()))
    assert len(viewer.picture()["rects"]) <= LONGEST_LEVEL
    assert viewer.variable("w1999")["state"] == "gets a gradient"
