"""Mathematics to be read: one expression tree, written as text, Markdown, LaTeX, MathML or NumPy.

expressions     the tree
abridgement     long sums cut to their largest terms
simplification  arithmetic without redundant ones, zeros and signs
symbolic        a Python function traced into a formula
derivatives     derivatives as formulas, from the table of operations
matrices        matrix operations and their shapes
precision       how many digits a calculator needs
blocks          what a document is made of: headings, notes and equations
worksheets      a document without its answers, formulas or numbers
writers, latex, mathml, python   one formula in each format
documents       a list of blocks in each format
"""

from autodiff.formulas.abridgement import (
    MAX_TERMS,
    abridge_formula,
    make_long_sum,
    select_largest,
    select_visible_terms,
)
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
    Call,
    Formula,
    Matrix,
    NamedValue,
    Number,
    Symbol,
    Text,
    make_partial,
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
