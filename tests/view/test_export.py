"""SVG, DOT, HTML and notebooks."""

import html
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pygraphviz
import pytest

import framework
from framework.resources import samples_folder
from framework.view import render
from tests.view.programs import FILES, ODD_NAMES, Chain, layers, oddly_named, sample, structure


def texts(svg):
    return [(node.text or "").replace("\xa0", " ") for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def drawn_by_graphviz(dot):
    return pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")


@pytest.mark.parametrize("file", FILES, ids=lambda file: "/".join(file.parts[-3:]))
def test_svg_and_dot_draw_the_loss(file):
    report = structure(framework.load(file)).report
    assert report.loss in texts(render(report, "svg"))
    assert any(text.startswith(report.loss) for text in texts(drawn_by_graphviz(render(report, "dot"))))


def test_odd_names_appear_as_typed():
    report = structure(oddly_named())
    assert {*ODD_NAMES} <= {*texts(render(report, "svg"))}
    in_dot = {text.removesuffix(" [stop_gradient]") for text in texts(drawn_by_graphviz(render(report, "dot")))}
    assert {*ODD_NAMES} <= in_dot
    page = render(report, "html")
    views = json.loads(re.search(r'id="views">(.*?)</script>', page)[1])
    assert {*ODD_NAMES} <= {name for name, _ in views["index"]["variables"]}
    assert "<img" not in page and page.count("</script>") == 2


def test_control_characters_are_spelled_out():
    report = structure(Chain("a\x00\n\ud800").finish())
    assert "a\\x00\\n\\ud800" in texts(render(report, "svg").encode())
    assert render(report, "html").encode() and render(report, "dot").encode()


@pytest.mark.parametrize(
    "mode, sides", [("forward", ["sin"]), ("grad", ["mean_grad"]), ("both", ["mean", "mean_grad"])]
)
def test_the_mode_picks_the_sides(mode, sides):
    found = texts(render(sample("range.sg"), "svg", mode))
    assert {*sides} <= {*found}
    assert ("mean_grad" in found, "mean" in found) == (mode != "forward", mode != "grad")


def test_an_svg_file_has_its_colours_written_in():
    assert "var(" not in render(sample("range.sg"), "svg")


def test_the_page_has_the_findings_and_names_no_address():
    page = render(sample("range.sg"), "html")
    assert "Operator range's GradOpMaker has not been registered." in html.unescape(page)
    assert not re.search(r"https?://", page)


@pytest.mark.parametrize("format", ["svg", "dot", "html"])
def test_an_empty_program_is_drawn(format):
    assert "forward" in render(structure(framework.Program()), format).lower()


def test_an_unknown_format_is_refused():
    with pytest.raises(framework.InvalidArgumentError, match="svg, dot, html"):
        render(sample("range.sg"), "png")


def test_programs_and_reports_display_themselves():
    report = sample("range.sg").report
    for shown in (report, report.program):
        frame = shown._repr_html_()
        assert frame.startswith("<iframe") and "missing-grad-maker" in frame


def test_visitors_can_draw_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert len({*pool.map(lambda _: render(structure(layers(6))), range(8))}) == 1


def test_drawing_imports_neither_torch_nor_streamlit():
    code = (
        "import sys, framework, framework.view\n"
        "framework.view.render(framework.diagnose(framework.load(sys.argv[1])), 'html')\n"
        "assert not {'torch', 'streamlit'} & {*sys.modules}"
    )
    subprocess.run(
        [sys.executable, "-c", code, samples_folder() / "paddle2_dequantize" / "program.pdmodel"], check=True
    )
