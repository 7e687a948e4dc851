"""Exports as programs other than a browser draw them, and what they say of the view."""

import io
import json
import os
import re
from xml.etree import ElementTree

import pygraphviz
import pytest
import torch
from PIL import Image, ImageChops

import framework
from framework.cli import main
from framework.resources import samples_folder
from framework.view import render
from framework.view.conversation import Conversation
from tests.view.programs import Chain, layers, sample, structure, toggled


@pytest.fixture(scope="module")
def rasterize():
    try:
        import cairosvg
    except OSError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the cairo library is not installed")
    return lambda root: Image.open(io.BytesIO(cairosvg.svg2png(ElementTree.tostring(root)))).convert("L")


def exported(conversation, format, **request):
    conversation.answer({"ticket": format, "action": "export", "format": format, "mode": "both", **request}, None)
    return conversation.message()["reply"]["file"]


def laid_out(dot):
    graph = json.loads(pygraphviz.AGraph(string=dot).draw(format="json0", prog="dot"))
    return graph, {each["name"]: each for each in graph["objects"] if "pos" in each}


def views(page):
    return json.loads(re.search(r'id="views">(.*?)</script>', page)[1])


@pytest.mark.parametrize("kind", ["label", "name", "title", "headline"])
def test_cairosvg_draws_every_kind_of_text_in_ink(rasterize, kind):
    root = ElementTree.fromstring(render(structure(layers(3, scope="block_{layer}")), "svg", "forward"))
    whole = rasterize(root)
    chosen = root.findall(".//{*}g[@class='heading']/{*}text") if kind == "name" else root.findall(".//{*}text")
    for text in chosen:
        text.text = "" if kind in text.get("class").split() else text.text
    darker = ImageChops.subtract(rasterize(root), whole)
    assert sum(darker.histogram()[100:]) > 50


def test_nothing_runs_off_the_right_of_an_svg(rasterize):
    chain = Chain()
    chain.add("matmul", "hidden", weight="encoder." * 30 + "weight").stop_gradient = True
    chain.add("matmul", weight="head")
    image = rasterize(ElementTree.fromstring(render(structure(chain.finish()), "svg", "forward")))
    darkest, _ = image.crop((image.width - 4, 0, image.width, image.height)).getextrema()
    assert darkest > 240 > image.getextrema()[0]


@pytest.mark.parametrize("format", ["svg", "dot"])
def test_a_still_picture_has_the_finding_its_line_and_the_what_if(format):
    def words(diagnosis):
        text = render(diagnosis, format)
        svg = pygraphviz.AGraph(string=text).draw(format="svg", prog="dot") if format == "dot" else text
        return " ".join(node.text or "" for node in ElementTree.fromstring(svg).findall(".//{*}text"))

    assert "what-if" not in words(sample("harmful_stop.sg"))
    diagnosis = sample("harmful_stop.sg")
    diagnosis = toggled(diagnosis, diagnosis.report.findings[0].fix.stop[0])
    finding, shown = diagnosis.report.findings[0], words(diagnosis)
    for expected in ("harmful_stop.sg", finding.message, finding.place, finding.source.code, "This is a what-if"):
        assert expected in shown


def test_dot_marks_the_blocked_groups_of_an_overview():
    conversation = Conversation(toggled(structure(layers(48)), "out_27"))
    conversation.viewer.overview()
    conversation.viewer.reveal(conversation.viewer.outline.find("g1"))  # the fold of all the blocks
    _, nodes = laid_out(exported(conversation, "dot", mode="forward")["text"])
    labels = [node["label"] for node in nodes.values() if "reached" in node["label"]]
    assert "parameter in a finding" in labels[0] and "parameter in a finding" not in labels[-1]
    assert sum("warning: gradient-blocked" in label and "[stopped]" in label for label in labels) == 1


def test_dot_draws_the_grad_side_as_the_forward_side_with_its_arrows_turned():
    graph, nodes = laid_out(render(sample("chain_rule.sg"), "dot"))
    heights = {name: float(node["pos"].split(",")[1]) for name, node in nodes.items()}
    forward = sorted((name for name in heights if name.startswith("forward")), key=heights.get)
    assert heights[forward[0].replace("forward", "grad")] < heights[forward[-1].replace("forward", "grad")]
    assert any(edge.get("dir") == "back" for edge in graph["edges"])


def test_a_dot_edge_is_labelled_with_what_it_carries():
    program = framework.Program()
    block = program.global_block()
    shapes = {"x": (5,), "a": (2,), "b": (3,), "left": (), "right": (), "loss": ()}
    x, a, b, left, right, loss = (block.create_var(name, "float32", shape) for name, shape in shapes.items())
    block.append_op("split", {"X": x}, {"Out": [a, b]}, {"sections": [2, 3], "axis": 0})
    block.append_op("mean", {"X": a}, {"Out": left})
    block.append_op("mean", {"X": b}, {"Out": right})
    block.append_op("elementwise_add", {"X": left, "Y": right}, {"Out": loss})
    graph, _ = laid_out(render(structure(program), "dot", "forward"))
    assert sorted(edge["label"].strip() for edge in graph["edges"]) == ["[2]", "[3]", "[5]", "scalar", "scalar"]


def test_exports_are_about_the_chosen_finding():
    diagnosis = toggled(toggled(structure(layers(48)), "tanh_3"), "tanh_40")
    conversation, (first, second) = Conversation(diagnosis, "deep.pdmodel"), diagnosis.report.findings
    conversation.follow(diagnosis, focus=1, focus_nonce=1)
    selected = conversation.message()["goal"]["id"]
    svg = exported(conversation, "svg", id=selected)["text"]
    assert svg.index(second.message) < svg.index(first.message)
    file = exported(conversation, "html", id=selected, camera=[1, 2, 0.5])
    assert file["name"] == "deep.html" and "<h1>deep.pdmodel</h1>" in file["text"]
    assert 'data-finding="1" aria-current="true"' in file["text"]
    assert views(file["text"])["start"] == {"id": selected, "variable": None, "select": True, "camera": [1, 2, 0.5]}


def test_a_page_is_named_after_its_file(tmp_path):
    model, x = torch.nn.Linear(2, 1), torch.ones(3, 2)
    program = framework.capture(model, lambda: model(x).mean())
    assert "<h1>test_rendering.py</h1>" in render(framework.diagnose(program), "html")
    framework.save(program, tmp_path / "step.stopgrad")
    for file in (tmp_path / "step.stopgrad", samples_folder() / "range.sg", samples_folder() / "paddle2_dequantize"):
        assert main(["draw", str(file), "-o", str(tmp_path / "out.html")]) == 0
        assert f"<h1>{file.name}</h1>" in (tmp_path / "out.html").read_text(encoding="utf-8")
