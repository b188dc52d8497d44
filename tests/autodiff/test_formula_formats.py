"""Markdown, LaTeX and MathML as their real readers parse them."""

import html
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from itertools import batched

import pytest

import autodiff
import nn
from autodiff import Value
from autodiff.explanation import Explanation
from autodiff.formulas.blocks import Given, Note
from autodiff.formulas.expressions import Number, Symbol
from autodiff.narration import GraphNarrator
from nn.notation import NOTATIONS

LABELS = [
    "bill_length",
    "_a_",
    "50%",
    "a#b",
    "$x$",
    "R&D",
    "a<b>c",
    "*a*",
    "[x](y)",
    "{a}",
    "`a`",
    "~a~",
    "a\\b",
]


def explain_every_operation():
    """A definition and a local derivative for each operation of the table, on specially labeled leaves."""
    blocks = []
    for k, op in enumerate(op for op in autodiff.OPS.values() if op.name != "where"):
        count = 2 if op.name in ("sum", "dot", "logsumexp") else len(op.slopes)
        leaves = [
            Value(1.5 if op.name == "arccosh" else 0.5, LABELS[(k + i) % len(LABELS)]) for i in range(count)
        ]
        blocks += GraphNarrator(op(*leaves)).derive_gradient(leaves[0])
    return Explanation(0.0, [], blocks)


def build_documents():
    net = nn.MLP([2, 2, 2], "relu", "softmax", seed=0)
    net.feature_names, net.class_names = ("bill_length", "50%"), ("R&D", "a<b")
    p = nn.backprop(net, [[1, 2], [3, -4]], [[1, 0], [0, 1]], lam=1)
    yield explain_every_operation()
    yield nn.explain(p, answers=False)
    for notation in NOTATIONS:
        yield from (nn.explain(p, lr=0.1, notation=notation), nn.derive_backprop(net, notation=notation))


def test_githubs_markdown_parser_leaves_the_mathematics_unchanged():
    cmarkgfm = pytest.importorskip("cmarkgfm")
    mathematics = re.compile(r"\$\$.+?\$\$|\$[^$]+\$", re.DOTALL)
    for document in build_documents():
        source = document.markdown()
        rendered = html.unescape(cmarkgfm.github_flavored_markdown_to_html(source))
        assert mathematics.findall(rendered) == mathematics.findall(source) != []


def test_mathml_is_well_formed_and_its_matrices_use_standard_css():
    cells = [cell for document in build_documents() for cell in ET.fromstring(document.html()).iter("mtd")]
    assert cells
    assert all("padding:" in cell.get("style") and "-webkit" not in cell.get("style") for cell in cells)


def test_logarithms_are_typeset_with_their_base():
    explanation = autodiff.explain((x := Value(4.0, "x")).log10(), x)
    assert r"{\text{log}}_{10}" in explanation.latex()
    assert "<msub><mrow><mi>log</mi></mrow><mn>10</mn></msub>" in explanation.html()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_operation_compiles_with_amsmath_alone(tmp_path):
    body = explain_every_operation().latex(document=False)
    source = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "ops.tex").write_text(source, encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "ops.tex"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 0 and "U+" not in body, run.stdout


def explain_with_names(*names):
    net = nn.MLP([len(names), 2, 1], "tanh", "sigmoid", seed=0)
    net.feature_names = names
    return nn.explain(nn.backprop(net, [1] * len(names), [1]), notation="nielsen")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("µm", r"\text{µm}"),
        ("°C", r"\text{°C}"),
        ("℃", r"\text{°C}"),
        ("CO₂", r"CO\textsubscript{2}"),
        ("m²/s", r"m\textsuperscript{2}/s"),
        ("k\N{OHM SIGN}", r"k\(\Omega \)"),
        ("e\N{COMBINING ACUTE ACCENT}te", "éte"),
        ("số", r"s\'{\^{o}}"),
        ("장", "(U+C7A5)"),
    ],
)
def test_latex_composes_a_character_or_gives_its_code_point(name, expected):
    assert expected in explain_with_names(name).latex()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_character_compiles(tmp_path):
    codes = [*range(0x20, 0x500), *range(0x1E00, 0x2300), *range(0x3380, 0x33E0), *range(0xFF01, 0xFF60)]
    words = ["".join(chunk) for chunk in batched(filter(str.isprintable, map(chr, codes)), 8, strict=False)]
    blocks = [block for word in words for block in (Note(word), Given(Symbol(word), Number(1.0)))]
    blocks += explain_with_names("µm", "°C").blocks
    Explanation(0.0, [], blocks).save(tmp_path / "names.tex")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "names.tex"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 0, run.stdout
    assert b"Missing character" not in (tmp_path / "names.log").read_bytes()
