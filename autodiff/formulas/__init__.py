"""Mathematics to be read: one expression tree, written as text, Markdown, LaTeX, MathML or NumPy.

expressions   the tree, and long sums cut to their largest terms
symbolic      a Python function traced into a formula, and its derivative
matrices      shapes and transposes, and NumPy source
blocks        what a document is made of: headings, notes and equations
precision     how many digits a calculator needs
worksheets    a document without its answers, formulas or numbers
writers, latex, mathml   one formula in each format
documents     a list of blocks in each format
"""

from autodiff.formulas.blocks import (
    Block,
    Caption,
    Equality,
    Equation,
    Given,
    Heading,
    Identity,
    Note,
    Section,
    Summary,
    Title,
    make_glossary,
)
from autodiff.formulas.expressions import (
    MAX_TERMS,
    Call,
    Formula,
    Matrix,
    NamedValue,
    Number,
    Symbol,
    Text,
    abridge_formula,
    make_long_sum,
    make_partial,
    select_largest,
    select_visible_terms,
    substitute_parts,
)
from autodiff.formulas.precision import find_sufficient_digits

__all__ = [
    "MAX_TERMS",
    "Block",
    "Call",
    "Caption",
    "Equality",
    "Equation",
    "Formula",
    "Given",
    "Heading",
    "Identity",
    "Matrix",
    "NamedValue",
    "Note",
    "Number",
    "Section",
    "Summary",
    "Symbol",
    "Text",
    "Title",
    "abridge_formula",
    "find_sufficient_digits",
    "make_glossary",
    "make_long_sum",
    "make_partial",
    "select_largest",
    "select_visible_terms",
    "substitute_parts",
]  # fmt: skip
