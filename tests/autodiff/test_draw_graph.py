"""autodiff.draw: what the picture of a scalar graph shows, and what it must not."""

import math
import os
import random
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import graphviz
import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter
from pictures import BLUE, ORANGE, Picture, parse_number

import autodiff
from autodiff import Value, draw
from autodiff.drawing.diagram import ScalarDiagram
from autodiff.drawing.selection import Selection


def make_product():
    a, b = Value(2.0, "a"), Value(-3.0, "b")
    c = a * b
    c.label = "c"
    return a, b, c


def make_chain(length):
    x = y = Value(1.0, "x")
    for _ in range(length):
        y = y + 1
    return x, y


def test_nodes_show_data_and_grad_and_edges_show_local_derivatives():
    *_, c = make_product()
    c.backward()
    picture = Picture(draw(c))
    assert picture.get_lines("node-0") == ["a", "data", "2", "grad", "−3"]
    assert picture.get_lines("node-2") == ["c", " = a · b", "data", "−6", "grad", "1"]
    assert (picture.get_lines("edge-2-0"), picture.get_lines("edge-2-1")) == (["−3"], ["2"])


def test_product_along_path_equals_gradient():
    y = (3 * Value(0.4)).sin().exp()
    picture = Picture(draw(y, digits=12))
    path_product = math.prod(parse_number(*picture.get_lines(edge)) for edge in picture.get_ids("edge-"))
    assert path_product == pytest.approx(3 * math.cos(1.2) * math.exp(math.sin(1.2)))


def test_edge_color_and_width_encode_flow():
    *_, c = make_product()
    (-c).backward()  # so a gets +3, and b gets −2
    picture = Picture(draw(c))
    (to_a, wide), (to_b, narrow) = picture.get_stroke("edge-2-0"), picture.get_stroke("edge-2-1")
    assert (to_a, to_b) == (BLUE, ORANGE) and wide > narrow


def test_stale_leaf_gradient_is_hidden_before_backward():
    a, b, c = make_product()
    c.backward()
    picture = Picture(draw(a + b))
    assert "grad" not in picture.get_lines() and BLUE not in picture.svg and ORANGE not in picture.svg


def test_constant_has_no_node():
    y = 3 * Value(2.0, "x")
    y.backward()
    picture = Picture(draw(y))
    assert " = 3 · x" in picture.get_lines()
    assert picture.get_lines().count("grad") == 2 and len(picture.get_ids("edge-")) == 1


def test_small_gradient_is_not_rounded_to_zero():
    y = 3e-5 * Value(1.0)
    y.backward()
    assert Picture(draw(y)).get_lines("node-0")[-1] == "3e−5"


def test_repeated_operand_has_two_edges_and_nan_derivative_is_labeled():
    x = Value(0.0)
    picture = Picture(draw((x * x).sqrt()))
    assert picture.get_ids("edge-") == {"edge-1-0", "edge-1-1", "edge-2-0"}
    assert picture.get_lines("edge-2-0") == ["undefined"]


@pytest.mark.parametrize("name", autodiff.OPS)
def test_formula_lists_operands_in_order(name):
    op = autodiff.OPS[name]
    operands = [
        Value(1.5 if name == "arccosh" else 0.5, label)
        for label in "PQR"[: 2 if name == "dot" else len(op.slopes)]
    ]
    formula = Picture(draw(op(*operands))).get_lines(f"node-{len(operands)}")[1]
    expected = list("QPR") if name == "where" else [x.label for x in operands]  # Q if P; R otherwise
    assert [c for c in formula if c in "PQR"] == expected


@pytest.mark.parametrize("name", ["sum", "dot", "+", "**", "identity", "where"])
def test_user_operation_with_builtin_name_is_written_as_call(name):
    op = autodiff.define_op(name, lambda a, b: a * b, lambda a, b, out: b, lambda a, b, out: a)
    assert Picture(draw(op(2, Value(3.0, "b")))).get_lines("node-1")[1] == f" = {name}(2, b)"


def test_compound_operand_names_are_parenthesized():
    assert " = −(a + b)" in Picture(draw(-Value(1.0, "a + b"))).get_lines()
    assert " = 1/(a*b)" in Picture(draw(1 / Value(1.0, "a*b"))).get_lines()


def test_unchosen_branch_with_undefined_derivative_carries_zero():
    x = Value(0.0)
    length = (x * x).sqrt()
    y = autodiff.where(length > 0.5, length, 1.0) + x
    y.backward()
    diagram = ScalarDiagram(Selection(y))
    assert sorted(diagram.flows.values()) == [0, 0, 0, 0, 1, 1]
    picture = Picture(draw(y))
    assert picture.get_lines("edge-2-0") == ["undefined"] and picture.get_lines("node-1")[-1] == "0"
    assert "not chosen" in picture.text and picture.svg.count("stroke-dasharray") == 1


@pytest.mark.parametrize(
    "label",
    [
        "Θ^{(1)}_{10}",
        r"a\nb",
        "<b>",
        "x:y",
        '"',
        "</script>",
        r"\N\G\E",
        "a\\",
        "&amp;",
        "&#65;",
        "]]>",
        "a|b",
        "<x>",
    ],
)
def test_label_is_escaped(label):
    picture = Picture(draw(Value(1.0, label).exp()))
    assert picture.get_lines("node-0")[0] == label
    assert picture.get_lines("node-1")[1] == f" = exp({label})"


def test_label_newline_and_control_character():
    assert Picture(draw(Value(1.0, "a\nb\0"))).get_lines("node-0")[:2] == ["a", r"b\x00"]


@given(st.text(max_size=12) | st.text("<>&\\\"'\n []{}N;#", max_size=8))
def test_arbitrary_label_gives_valid_svg(label):
    op = autodiff.define_op(f"f{label}", lambda x: x, lambda x, out: 1.0)
    x = Value(1.5, label)
    picture = Picture(draw(op(x), highlight=x))
    assert picture.get_lines("node-0")[-1] == picture.get_lines("node-1")[-1] == "1.5"


def test_highlight_emphasizes_only_dependent_paths():
    x, other = Value(2.0), Value(3.0)
    y = x.exp() + x * other
    y.backward()
    picture = Picture(draw(y, highlight=x))
    assert {edge for edge in picture.get_ids("edge-") if picture.get_stroke(edge)[0] != BLUE} == {"edge-3-1"}


def test_depth_limits_nodes_and_keeps_ids():
    _, y = make_chain(5)
    picture = Picture(draw(y, depth=2))
    assert picture.get_ids("node-") == {"node-3", "node-4", "node-5"}
    assert "Showing 3 of 6 nodes" in picture.text and picture.get_lines("cut-3") == ["1 input "]


@pytest.mark.parametrize(
    ("direction", "axis", "sign"), [("LR", 1, 1), ("RL", 1, -1), ("TB", 2, 1), ("bt", 2, -1)]
)
def test_direction_orders_forward_pass(direction, axis, sign):
    picture = Picture(draw(make_chain(2)[1], direction=direction))
    assert (
        sign * (picture.get_text_boxes("node-2")[0][axis] - picture.get_text_boxes("node-0")[0][axis]) > 100
    )
    assert not picture.find_overlaps()


def test_edge_label_lies_on_its_edge():
    picture = Picture(draw(autodiff.dot([Value(k) for k in range(6)], [Value(-k) for k in range(6)])))
    for edge in picture.get_ids("edge-"):
        ((_, left, top, right, bottom),) = picture.get_text_boxes(edge)
        assert any(left <= x <= right and top <= y <= bottom for x, y in picture.get_points(edge))
    assert not picture.find_overlaps()


def make_random_dag(count):
    rng, nodes = random.Random(0), [Value(1.0)]
    for _ in range(count - 1):
        nodes.append(autodiff.sum([nodes[-1], *rng.choices(nodes, k=3)]))
    return nodes[-1]


@pytest.mark.parametrize(
    ("build", "total"),
    [
        (lambda: make_chain(99_999)[1], "100,000"),
        (lambda: autodiff.sum(map(Value, range(99_999))), "100,000"),
        (lambda: autodiff.sum([Value(1.0)] * 100_000), "2"),
        (lambda: make_random_dag(100), "100"),
    ],
    ids=["deep", "wide", "one node many times", "random"],
)
def test_large_graph_is_summarised(build, total):
    picture = Picture(draw(build()))
    assert f"of {total} nodes. Left out" in picture.text and picture.get_ids("cut-")
    assert max(picture.width, picture.height) < 2500


def test_distant_highlight_is_visible():
    x, y = make_chain(1000)
    picture = Picture(draw(y, highlight=x))
    assert picture.get_lines("node-0")[0] == "x" and picture.get_ids("paths-left-out")


@pytest.mark.parametrize("options", [{}, {"depth": 2}, {"max_nodes": 10}])
def test_all_uses_of_highlighted_weight_are_visible_and_sum_to_its_gradient(options):
    w, h = Value(0.9, "w"), Value(1.0)
    for _ in range(4):
        h = w * h
        for _ in range(40):
            h = h + 0
    h.backward()
    picture = Picture(draw(h, highlight=w, digits=12, **options))
    total = 0
    for index in (2, 43, 84, 125):
        local_grad, grad = picture.get_lines(f"edge-{index}-0")[0], picture.get_lines(f"node-{index}")[-1]
        total += parse_number(local_grad) * parse_number(grad)
    assert total == pytest.approx(4 * 0.9**3)
    assert "w is used 4 times, and all are shown" in picture.text and not picture.find_overlaps()
    assert len(picture.get_ids("paths-left-out")) == 4
    assert len(picture.get_ids("node-")) <= options.get("max_nodes", 100)


def test_visible_uses_are_limited_and_counted():
    w = Value(1.0, "w")
    picture = Picture(draw(autodiff.sum(w * k for k in range(1000)), highlight=w))
    assert f"w is used 1,000 times, and {len(picture.get_ids('node-')) - 2} are shown" in picture.text
    assert len(picture.get_ids("node-")) < 40


@given(
    st.integers(2, 150), st.integers(0, 149), st.none() | st.integers(0, 3), st.none() | st.integers(1, 20)
)
def test_selection_connects_every_node_to_root(count, highlight_index, depth, max_nodes):
    nodes = autodiff.topological_order(root := make_random_dag(count))
    selection = Selection(root, nodes[highlight_index % count], depth, max_nodes)
    endpoints = [
        *((edge.parent, edge.node) for edge in selection.edges),
        *((node, selection.root) for node in selection.distant_nodes),
    ]
    assert {source for source, _ in endpoints} == set(selection.nodes) - {root}
    assert {target for _, target in endpoints} <= set(selection.nodes)


def test_summary_keeps_largest_derivatives_and_counts_omissions():
    weights = [Value(1.0) for _ in range(500)]
    selection = Selection(z := autodiff.dot(weights, range(500)))
    assert selection.nodes == [*weights[-4:], z] and selection.omitted_parent_counts == {z: 496}


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("δ.dot", b"digraph")]
)
def test_save_format_follows_suffix(tmp_path, name, start):
    draw(make_product()[2]).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_pdf_preserves_unicode(tmp_path):
    draw(Value(1.0, "δ⁽²⁾₁Θ")).save(tmp_path / "a.pdf")
    assert "δ⁽²⁾₁Θ" in subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], encoding="utf-8")


def test_digraph_changes_are_rendered():
    drawing = draw(make_product()[2])
    assert isinstance(drawing.graph, graphviz.Digraph)
    drawing.graph.node("note", "look here")
    drawing.graph.edge("note", "node-0", "why?")
    assert {"look here", "why?"} <= set(Picture(drawing).get_lines())


@pytest.mark.parametrize(
    "attributes",
    [{"splines": value} for value in ("none", "", "line", "polyline", "ortho", "curved")]
    + [{"concentrate": "true"}, {"layout": "neato"}, {"layout": "dot"}, {"rankdir": "TB"}],
    ids=str,
)
def test_graph_attributes_are_accepted(attributes):
    drawing = draw(make_product()[2])
    drawing.graph.attr(**attributes)
    picture = Picture(drawing)
    assert picture.get_lines("node-2")[:2] == ["c", " = a · b"]
    if attributes.get("splines") == "none":
        assert "<path" not in picture.svg


def test_edge_direction_and_clusters_are_rendered():
    drawing = draw(make_product()[2])
    drawing.graph.edge_attr["dir"] = "both"
    with drawing.graph.subgraph(name="cluster_inputs", graph_attr={"label": "the inputs"}) as cluster:
        cluster.node("node-0")
    picture = Picture(drawing)
    assert picture.get_lines("edge-2-0") == ["−3"] and "the inputs" in picture.text


def test_ipython_renders_and_stores_one_image(monkeypatch):
    drawing, formats = draw(make_product()[2]), []
    render = drawing.render
    monkeypatch.setattr(drawing, "render", lambda name: formats.append(name) or render(name))
    bundle, metadata = DisplayFormatter().format(drawing)
    assert set(bundle) == {"text/plain", "image/png"} and formats == ["png"]
    assert metadata["image/png"]["width"] == pytest.approx(Picture(drawing).width * 96 / 72, abs=2)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Fontconfig")
def test_png_uses_bundled_font_and_writes_nothing_to_stderr(tmp_path):
    code = (
        "import re, autodiff, autodiff.drawing.rendering as r; "
        "r._FONT_CONFIGURATION = re.sub('<dir[^{}<]*</dir>', '', r._FONT_CONFIGURATION); "  # no system fonts
        "a, b = (autodiff.draw(autodiff.Value(1.0, letter * 80)).render('png') for letter in 'iW'); "
        "print(int.from_bytes(b[16:20]) - int.from_bytes(a[16:20]))"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    # With no font, all letters are the same box. In DejaVu Sans Bold, W is 1.103 em and i is 0.343 em.
    assert int(process.stdout) == pytest.approx(80 * 24 * (1.103 - 0.343), rel=0.1)
    assert process.stderr == ""


@pytest.mark.parametrize("error", [OSError, AttributeError])
def test_drawing_does_not_need_fontconfig_library(monkeypatch, error):
    monkeypatch.setattr("ctypes.CDLL", Mock(side_effect=error))
    autodiff.drawing.rendering._load_fonts.cache_clear()
    assert draw(Value(1.0)).render("png").startswith(b"\x89PNG")


def test_micrograd_style_traversal_with_prev_and_op():
    x = Value(1.5)
    y = (x * x + 1).relu()
    y.backward()
    graph, stack, visited = graphviz.Digraph(), [y], set()
    while stack:
        if (node := stack.pop()) not in visited:
            visited.add(node)
            graph.node(f"n{id(node)}", f"{node._op or 'leaf'}: {node.data:.2f}, {node.grad:.2f}")
            graph.edges({(f"n{id(parent)}", f"n{id(node)}") for parent in node._prev})
            stack.extend(node._prev)
    picture = Picture(autodiff.Drawing(graph))
    assert set(picture.get_lines()) == {
        "leaf: 1.50, 3.00",
        "*: 2.25, 1.00",
        "+: 3.25, 1.00",
        "relu: 3.25, 1.00",
    }
    assert len(picture.get_ids("edge")) == 3


def test_wide_drawing_scales_to_its_container():
    drawing = draw(make_chain(40)[1])
    picture = Picture(drawing)
    assert "max-width:100%" in picture.root.get("style")
    assert float(picture.root.get("viewBox").split()[2]) == picture.width > 4000
    assert max(right for _, _, _, right, _ in picture.get_text_boxes()) < picture.width


def test_rendering_is_silent_and_needs_no_executable():
    code = "import autodiff, os; autodiff.draw(autodiff.Value(1) * 2).svg(); os.write(2, b'still open')"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, env={"PATH": ""})
    assert (run.returncode, run.stderr) == (0, b"still open")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: draw([c]), TypeError, "got list"),
        (lambda c: draw(SimpleNamespace(data=1.0, grad=0.0)), TypeError, "check_engine"),
        (lambda c: draw(c, highlight=SimpleNamespace(data=1.0, grad=0.0)), TypeError, "check_engine"),
        (lambda c: draw(c, highlight=Value(1)), ValueError, "not computed from it"),
        (lambda c: draw(c, highlight="a"), TypeError, "got str"),
        (lambda c: draw(c, depth=-1), ValueError, "depth must be"),
        (lambda c: draw(c, max_nodes=10_000), ValueError, "from 1 to 400"),
        (lambda c: draw(c, direction="up"), ValueError, "LR, RL, TB, BT"),
        (lambda c: draw(c, digits=0), ValueError, "digits must be an integer from 1 to 17"),
        (lambda c: draw(c).save("a.bmp"), ValueError, r"\.svg, \.png, \.pdf or \.dot"),
    ],
)
def test_invalid_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(make_product()[2])
