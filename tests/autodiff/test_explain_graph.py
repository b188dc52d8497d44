"""autodiff.explain: the chain rule at one node of any graph, in every format."""

import math
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
from calculator import parse_results, verify_lines
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
from autodiff import Value
from autodiff.formulas.documents import write_text
from autodiff.narration import GraphNarrator

SPECIAL_LABELS = [
    "Θ^{(1)}_{10}",
    "a\\nb",
    "<b>",
    'x:y "q"',
    "</script>",
    "50% $&#~`*[x](y)|",
    "\\input{x}",
    "é中--",
]


def set_label(node, label):
    node.label = label
    return node


def build_special_label_graph():
    leaves = [Value(1.5 + k, label) for k, label in enumerate(SPECIAL_LABELS)]
    return set_label(autodiff.dot(leaves[:4], leaves[4:]).sqrt() / leaves[0] * 1e-7, "my_loss"), leaves[0]


def test_there_is_a_term_for_each_use_and_they_sum_to_the_gradient():
    a, b = Value(2.0, "a"), Value(-3.0, "b")
    c, d = set_label(a * b, "c"), set_label(a * a, "d")
    explanation = autodiff.explain(set_label(c * d, "L"), a)  # L = a³b
    assert explanation.value == 3 * 2**2 * -3
    assert [(term.user, term.value) for term in explanation.terms] == [(c, -12), (d, -12), (d, -12)]
    assert "∂c/∂a = b = −3" in str(explanation)
    assert "= 4 × (−3) + (−6) × 2 + (−6) × 2" in str(explanation)


def test_no_grad_is_read_or_changed():
    x = Value(3.0)
    square = x * x
    cube = square * x
    assert autodiff.explain(cube, x).value == 27
    assert not any(node.has_grad for node in (x, square, cube))
    cube.backward()
    cube.backward()
    square.grad = 99.0
    assert autodiff.explain(cube, x).value == 27
    assert (x.grad, square.grad) == (54, 99)


@pytest.mark.parametrize("op", [op for name, op in autodiff.OPS.items() if name != "where"], ids=repr)
@settings(max_examples=8)
@given(st.lists(st.floats(0.2, 3), min_size=4, max_size=4, unique=True))
def test_every_operation_matches_a_calculator_and_its_central_difference(op, numbers):
    numbers = numbers if op.name in ("sum", "dot", "logsumexp") else numbers[: len(op.slopes)]
    if op.name in ("arcsin", "arccos", "arctanh", "tan"):
        numbers = [numbers[0] / 4]
    elif op.name == "arccosh":
        numbers = [numbers[0] + 1]
    leaves = [Value(x) for x in numbers]
    root = op(*leaves).sin()
    for k, leaf in enumerate(leaves):
        explanation = autodiff.explain(root, leaf)
        assert verify_lines(explanation) >= 1
        up, down = (math.sin(op(*numbers[:k], numbers[k] + h, *numbers[k + 1 :])) for h in (1e-7, -1e-7))
        if op.name not in ("maximum", "minimum") or abs(numbers[0] - numbers[1]) > 1e-6:
            assert explanation.value == pytest.approx((up - down) / 2e-7, abs=1e-5)


@pytest.mark.parametrize(
    ("f", "line"),
    [
        (autodiff.tanh, "∂y/∂x = 1 − y² = "),
        (autodiff.sigmoid, "∂y/∂x = y · (1 − y) = "),
        (lambda x: x**3, "∂y/∂x = 3 · x² = 3 × (−2)² = 12"),
        (lambda x: 1 / x, "∂y/∂x = −y/x = −(−0.5)/(−2) = −0.25"),
        (autodiff.relu, "∂y/∂x = {1 if x > 0; 0 otherwise} = {1 if −2 > 0; 0 otherwise} = 0"),
        (autodiff.define_op("cube", lambda x: x**3, lambda x, out: 3 * x * x), "∂y/∂x = 3 · x² = "),
        (
            autodiff.define_op("erf", math.erf, lambda x, out: 2 * math.exp(-x * x) / math.pi**0.5),
            "∂y/∂x = 0.02067",
        ),
    ],
)
def test_a_local_derivative_is_written_as_one_would_write_it(f, line):
    x = Value(-2.0, "x")
    assert line in str(autodiff.explain(set_label(f(x), "y"), x))


def test_a_long_sum_shows_its_largest_terms_and_the_total_of_the_rest():
    x = Value(1.0, "x")
    explanation = autodiff.explain(autodiff.sum(x * k for k in range(1, 1001)), x)
    assert len(explanation.terms) == 1000 and explanation.value == 500500
    assert "(997 more terms)" in str(explanation) and "1 × 1000 + 497503" in str(explanation)
    assert len(str(explanation).splitlines()) < 20


def test_a_deep_chain_is_explained_without_recursion():
    x = total = Value(1.0)
    for _ in range(20_000):
        total = total + x
    assert autodiff.explain(total, x).value == 20_001


def test_numbers_that_cancel_get_more_digits():
    x = Value(0.99997123456, "x")
    assert "1 − 0.99997123 = 2.877e−5" in str(autodiff.explain(1 - x, x))


def test_explain_root_and_unreachable_node():
    y = Value(2.0) * 3
    assert [term.value for term in autodiff.explain(y, y).terms] == [1]
    unreachable = autodiff.explain(y, Value(1.0, "s"))
    assert (unreachable.value, unreachable.terms) == (0, []) and "does not depend on s" in str(unreachable)


def test_data_changed_after_the_forward_pass_does_not_alter_the_answer():
    a, b = Value(2.0, "a"), Value(3.0, "b")
    c = set_label(a * b, "c")
    b.data = 10.0
    assert parse_results(autodiff.explain(c, a)) == {"c": "6", "∂c/∂a": "3"}


def test_an_infinite_gradient_is_an_error_that_names_the_operation():
    x = Value(0.0)
    root = (x * 2).sqrt() + 1
    with pytest.raises(ArithmeticError, match=r"sqrt\(0\)"):
        autodiff.explain(root, x)
    assert "undefined" in write_text(GraphNarrator(root).derive_gradient(x), 4)


def test_no_two_nodes_share_a_name():
    nodes = [Value(1.0, "x"), Value(2.0, "x"), Value(3.0, "v₁"), Value(4.0)]
    narrator = GraphNarrator(root := autodiff.sum(nodes))
    assert (
        write_text(narrator.narrate_forward(root).blocks, 4)
        == "v₃ = x #1 + x #2 + v₁ + v₂ = 1 + 2 + 3 + 4 = 10"
    )
    assert narrator.format_name(nodes[3]) == "v₂"


def test_labels_stay_text():
    explanation = autodiff.explain(*build_special_label_graph())
    page = ET.fromstring(explanation.html())
    for label in SPECIAL_LABELS:
        assert label in str(explanation)
        assert label in [element.text for element in page.iter("mi")]
    assert not any(tag in explanation.markdown() for tag in ("<b>", "</script>", "[x](y)", "\\input"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_with_special_labels_compiles(tmp_path):
    autodiff.explain(*build_special_label_graph()).save(tmp_path / "labels.tex")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "labels.tex"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 0, run.stdout


def test_the_suffix_chooses_the_format(tmp_path):
    explanation = autodiff.explain((x := Value(2.0, "θ")).exp(), x)
    starts = {"e.TXT": "θ is used", "e.md": "$\\theta$", "e.tex": "\\documentclass", "e.html": "<!doctype"}
    for name, start in starts.items():
        explanation.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)
    with pytest.raises(ValueError, match=r"\.txt, \.md, \.tex, \.html"):
        explanation.save(tmp_path / "e.docx")


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="node is a float"):
        autodiff.explain(Value(1.0), 1.0)
    with pytest.raises(ValueError, match="digits"):
        autodiff.explain(x := Value(1.0), x, digits=0)


def test_explaining_loads_no_heavy_library():
    program = """
import sys, autodiff
x = autodiff.Value(1); str(autodiff.explain(x * x, x))
assert "numpy" not in sys.modules
import nn
p = nn.backprop(nn.MLP([2, 2, 1]), [1, 2], [1]); str(nn.explain(p)); nn.check_numbers(p, J=9)
assert not {"numba", "scipy", "matplotlib", "graphviz"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_direct_use_by_the_root_is_not_named_like_the_whole_derivative():
    x = Value(3.0, "x")
    y = x**2 * x
    y.label = "y"
    results = parse_results(autodiff.explain(y, x))
    assert (results["direct ∂y/∂x"], results["∂y/∂x"]) == ("9", "27")


@pytest.mark.parametrize("name", [*autodiff.OPS, "∂", "=", "Σ", "new"])
def test_a_user_operation_is_not_mistaken_for_its_namesake(name):
    cube = autodiff.define_op(name, lambda x: x**3, lambda x, out: 3 * x * x)
    x = Value(2.0, "x")
    text = str(autodiff.explain(set_label(cube(x), "y"), x))
    assert f"y = {name}(x) = {name}(2) = 8\n∂y/∂x = 3 · x² = 3 × 2² = 12" in text
    assert text.endswith(f"Here {name} is an operation made with define_op.")


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: autodiff.maximum(x, 2), 2, "otherwise} = 0.5\nThe two sides of y are tied"),
        (
            lambda x: autodiff.minimum(x, 2),
            2.00001,
            "0 if 2.00001 > 2; 0.5 otherwise} = 0",
        ),
        (abs, 0, "otherwise} = 0\ny has a corner"),
        (
            lambda x: autodiff.where(x > 5, x, 1.0),
            2,
            "∂y/∂x = 0\ny is a where, whose condition did not choose x",
        ),
        (autodiff.log2, 4, "∂y/∂x = 1/(log(2) · x) = 1/(log(2) × 4) = 0.3607"),
        (lambda x: autodiff.arctan2(x, 4), 3, "∂y/∂x = 4/hypot(x, 4)² = 4/hypot(3, 4)² = 0.16"),
    ],
)
def test_ties_branches_and_constants_are_stated(f, x, expected):
    x = Value(x, "x")
    assert expected in str(autodiff.explain(set_label(f(x), "y"), x))


@pytest.mark.parametrize(
    "f", [lambda x: autodiff.where(x > 1, x.sqrt(), 1.0) + 3 * x, lambda x: (x - 1).relu().sqrt() + 3 * x]
)
def test_an_unchosen_branch_with_an_infinite_derivative_adds_nothing(f):
    x = Value(0.0, "x")
    root = f(x)
    explanation = autodiff.explain(root, x)
    assert [term.value for term in explanation.terms] == [0, 3]
    assert "was not chosen" in str(explanation) and verify_lines(explanation) >= 2


def test_the_backward_narration_adds_one_edge_at_a_time():
    x = Value(3.0, "x")
    y = set_label(x * x, "y")
    narrator = GraphNarrator(y)
    steps = list(narrator.narrate_backward([x, y], narrator.chain.get_uses(x)))
    assert [step.total for step in steps] == [3, 6]
    assert write_text(steps[1].section.blocks[-1:], 4) == "∂y/∂x = earlier terms + (∂y/∂x)₂ = 3 + 3 = 6"
    first, omitted = narrator.narrate_backward([x, y], narrator.chain.get_uses(x)[:1])
    assert (first.total, omitted.total, omitted.use) == (3, 6, None)


def test_another_engines_value_is_referred_to_check_engine():
    foreign = type("Value", (), {"data": 1.0, "grad": 0.0})()
    with pytest.raises(TypeError, match=r"check_engine\(Value\)"):
        autodiff.explain(foreign, foreign)
